use super::common::{assert_close, assert_says, parse_csv};
use super::leanburn;

const TRAIN: &str = "\
dataset,network,batch_size,optimizer,learning_rate,run,target_metric,target_epoch
café,net,32,sgd,0.1,1,0.25,3
café,net,32,sgd,0.1,1,0.5,10
café,net,32,sgd,0.1,2,0.25,4
café,net,32,sgd,0.1,2,0.5,11
café,net,64,sgd,0.1,1,0.25,4
café,net,64,sgd,0.1,1,0.5,12
café,net,1024,sgd,0.1,1,0.25,60
café,net,1024,sgd,0.1,1,0.5,nan
café,net,2048,sgd,0.1,1,0.5,1
other,net,32,sgd,0.1,1,0.5,1
";
const POWER: &str = "\
dataset,network,batch_size,optimizer,power_limit,time_per_epoch,average_power
café,net,32,sgd,100,1200.5,95.5
café,net,32,sgd,250,1000,200
café,net,64,sgd,100,700,98.25
café,net,64,sgd,250,500,220
café,net,1024,sgd,100,600,99
café,net,1024,sgd,250,400,240
";

fn replay(
    train: impl AsRef<[u8]>,
    power: impl AsRef<[u8]>,
    flags: &[&str],
) -> (i32, String, String) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("train.csv"), train).unwrap();
    std::fs::write(dir.path().join("power.csv"), power).unwrap();
    let defaults = [
        "--dataset=café",
        "--target=0.5",
        "--batch-size=32",
        "--recurrences=6",
        "--seeds=2",
        "--format=csv",
    ];
    let is_kept = |default: &&str| {
        flags.iter().all(|flag| flag.split('=').next() != default.split('=').next())
    };
    let files = ["replay", "--train-trace=train.csv", "--power-trace=power.csv"];
    let arguments: Vec<&str> = files
        .into_iter()
        .chain(defaults.into_iter().filter(is_kept))
        .chain(flags.iter().copied())
        .collect();
    leanburn(&dir, &arguments)
}

#[test]
fn runs_and_probes_are_charged_by_the_rules() {
    let (_, text, _) = replay(TRAIN, POWER, &[]);
    assert!(
        text.starts_with(
            "seed,recurrence,batch_size,power_limit_w,epochs,reached,time_s,energy_j\n"
        )
    );
    let rows = parse_csv(&text);
    let figures = |index: usize| {
        ["batch_size", "power_limit_w", "epochs", "reached", "time_s", "energy_j"]
            .map(|column| rows[index].text(column))
    };
    assert_eq!(figures(0), ["32", "250", "0", "false", "2", "400"]);
    let at_64: Vec<_> = rows
        .iter()
        .filter(|row| {
            row.text("seed") == "0" && row.whole("batch_size") == 64 && row.whole("epochs") > 0
        })
        .collect();
    assert_close(at_64[0].number("time_s"), 600.0 + 11.0 * 500.0, 1e-12);
    assert_close(at_64[1].number("energy_j"), 12.0 * 500.0 * 220.0, 1e-12);
    assert_eq!(rows.iter().filter(|row| row.text("reached") == "true").count(), 12);
    assert!(rows.iter().all(|row| row.whole("batch_size") != 2048), "it has no power rows");

    for row in parse_csv(&replay(TRAIN, POWER, &["--policy=fixed"]).1) {
        assert_eq!(
            (row.number("time_s"), row.number("power_limit_w")),
            (1000.0 * row.number("epochs"), 250.0)
        );
    }
}

#[test]
fn what_a_run_has_not_shown_yet_cannot_change_what_is_done() {
    // Size 1024 is stopped long before either of these, or never tried.
    let outputs = ["nan", "99"].map(|epoch| {
        replay(TRAIN.replace("0.5,nan", &format!("0.5,{epoch}")), POWER, &["--policy=zeus"]).1
    });
    assert!(outputs[0] == outputs[1] && outputs[0].contains(",1024,"));
    let [never, late] = ["nan", "99"].map(|epoch| {
        replay(TRAIN.replace("0.5,12", &format!("0.5,{epoch}")), POWER, &["--no-probes"]).1
    });
    assert!(
        never == late
            && parse_csv(&never)
                .iter()
                .any(|row| row.whole("batch_size") == 64 && row.whole("epochs") > 0)
    );
}

#[test]
fn power_rows_of_another_network_are_left_out() {
    assert_eq!(
        replay(TRAIN, format!("{POWER}café,huge,64,sgd,250,9000,240\n"), &[]),
        replay(TRAIN, POWER, &[])
    );
}

#[test]
fn a_falling_metric_is_recognised() {
    let falling = TRAIN.replace("0.25", "0.75");
    assert_eq!(replay(falling, POWER, &[]), replay(TRAIN, POWER, &[]));
}

#[test]
fn traces_read_the_same_however_they_were_saved() {
    fn each_line(text: &str, change: impl Fn(Vec<&str>) -> String) -> Vec<u8> {
        text.lines().map(|line| change(line.split(',').collect()) + "\n").collect::<String>().into()
    }
    let ways: [fn(&str) -> Vec<u8>; 13] = [
        |text| each_line(text, |cells| format!("#1,{}", cells.join(","))),
        |text| text.replace(',', ";").replace('.', ",").replace("1200,5", "1.200,5").into(),
        |text| text.replace(',', "\t").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.chars().map(|letter| letter as u8).collect(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.to_uppercase().replace('_', " ").into(),
        |text| format!("sep=,\nMy traces, 2026\n\n{}", text.replace('\n', "\n,,,\n\n")).into(),
        |text| {
            text.replace("nan", "")
                .replace(",32,", ",32.0,")
                .replace(",1024,", ",\"1,024\",")
                .into()
        },
        |text| {
            each_line(text, |cells| {
                cells.into_iter().rev().collect::<Vec<_>>().join(" , ") + ",extra"
            })
        },
        |text| each_line(text, |cells| format!("\"{}\"", cells.join("\",\"").replace('.', ","))),
        |text| text.lines().take(1).chain(text.lines().rev()).collect::<Vec<_>>().join("\n").into(),
        |text| text.replace(",0.1,2,", ",0.1,1,").into(),
    ];
    let clean = replay(TRAIN, POWER, &[]);
    assert_eq!(clean.0, 0);
    for (index, save) in ways.into_iter().enumerate() {
        assert_eq!(replay(save(TRAIN), save(POWER), &[]), clean, "way {index}");
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    let cases = [
        (TRAIN.replace("0.5,12", "0.5,soon"), POWER.into(), ["train.csv, line 7", "\"soon\""]),
        (format!("\n\n{}", TRAIN.replace("\ncafé,net,64", "\n\ncafé,net,6.5")), POWER.into(), ["line 9", "whole number"]),
        (TRAIN.replace("target_epoch", "when"), POWER.into(), ["line 1", "lacks target_epoch"]),
        (TRAIN.replace("0.5,10", "0,5,10"), POWER.into(), ["line 3", "9 cells under 8 columns"]),
        (TRAIN.replace(",0.5,11", ",0.5"), POWER.into(), ["line 5", "ends before the column target_epoch"]),
        (TRAIN.into(), POWER.replace("700", "-700"), ["power.csv, line 4", "above 0"]),
        (TRAIN.into(), "dataset;batch_size;optimizer;power_limit;time_per_epoch;average_power\ncafé;32;sgd;250;1.200;99".into(), ["line 2", "thousands mark"]),
        (TRAIN.into(), POWER.replace("sgd", "adam"), ["power.csv has no row", "same task"]),
        (TRAIN.replace("net,64,sgd,0.1,1,0.25", "\"net,64,sgd,0.1,1,0.25"), POWER.into(), ["line 6", "a quote opens"]),
(String::new(), POWER.into(), ["train.csv is empty", "target_epoch"]),
    ];
    for (train, power, says) in cases {
        let (code, text, errors) = replay(train, power, &[]);
        assert_says(errors, &says);
        assert_eq!((code, text.as_str()), (2, ""));
    }
    assert_says(replay(TRAIN, POWER, &["--dataset=cafe"]).2, &["one of: café, other"]);
    assert_says(replay(TRAIN, POWER, &["--target=0.6"]).2, &["one of: 0.25, 0.5"]);
    assert_says(replay(TRAIN, POWER, &["--batch-size=48"]).2, &["48 is not among [32, 64, 1024]"]);
}

#[test]
fn a_file_over_the_limit_is_refused_unread() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::File::create(dir.path().join("huge.csv")).unwrap().set_len(1 << 36).unwrap();
    assert_says(
        leanburn(&dir, &["replay", "--train-trace=huge.csv", "--power-trace=huge.csv"]).2,
        &["over 256 MB"],
    );
}

#[test]
fn a_target_out_of_reach_has_an_exit_code_of_its_own() {
    let (code, _, errors) = replay(TRAIN, POWER, &["--max-epochs=5"]);
    assert_says(errors, &["batch size 64: out_of_epochs"]);
    assert_eq!(code, 3);
    assert_says(
        replay(TRAIN, POWER, &["--batch-size=1024", "--format=table"]).1,
        &["never reaches", "zeus", "the best is 64"],
    );
}

#[test]
fn with_no_traces_it_compares_the_policies_on_a_simulated_one() {
    let (code, text, _) = leanburn(".", &["replay", "--seeds=2"]);
    let waste = |policy| {
        text.lines()
            .find_map(|line| {
                line.strip_prefix(policy)?.split_whitespace().next()?.parse::<f64>().ok()
            })
            .unwrap()
    };
    assert!(
        code == 0
            && text.contains("SIMULATED")
            && waste("leanburn") < waste("zeus").min(waste("fixed"))
    );
}

#[test]
fn a_line_or_a_task_over_the_limit_is_refused() {
    let rows = "café,net,32,sgd,0.1,1,0.5,10\n".repeat(100_000);
    for (more, says) in [("x".repeat(70_000), "line of over 64 KB"), (rows, "over 100000 rows")] {
        assert_says(replay(format!("{TRAIN}{more}"), POWER, &[]).2, &[says]);
    }
}
