use std::fs;

use super::common::site::{Runs, Site};
use super::common::{assert_close, assert_says};

const FILES: [&str; 3] = ["runs", "epochs", "windows"];
pub const HEADER: &str =
    "run,batch_size,power_limit_w,epochs,outcome,time_s,energy_j,cost,energy_source";
pub const PAGE: &str = "results/job/report.html";

/// A job with probes, a failed run and several models.
pub fn trained() -> Site {
    let site = Site::new();
    let job =
        leanburn::Job::new("job").target(leanburn::Target::at_least(1.0)).start_at(16).eta(0.9);
    let tuner = leanburn::Tuner::open(site.path("results"), job)
        .unwrap()
        .gpu(leanburn::SimulatedGpu::v100());
    let mut tuner = tuner.quiet().probe_with(|_| Ok(|| Ok(())));
    for recurrence in 0..8 {
        let trained = tuner.train(|run| {
            let size = run.batch_size();
            while let Some(epoch) = run.next_epoch()? {
                epoch.batches(0..25_600 / size).for_each(drop);
                let progress = epoch.number() as f64 / (3 + size / 32) as f64;
                epoch.report(progress)?;
                if recurrence == 3 {
                    return Err("a fault of the user's".into());
                }
            }
            Ok(())
        });
        assert_eq!(trained.is_ok(), recurrence != 3);
    }
    tuner.write_report().unwrap();
    site
}

/// The exact joules and seconds behind a line of the page's figures.
pub fn figures(page: &str, label: &str) -> [f64; 2] {
    let line = page.lines().find(|line| line.contains(&format!("<th>{label}"))).unwrap();
    [1, 3].map(|place| line.split('"').nth(place).unwrap().parse().unwrap())
}

fn copy_of(site: &Site, change: impl Fn(String) -> Vec<u8>) -> Site {
    let copy = Site::new();
    FILES
        .map(|name| format!("results/job/{name}.csv"))
        .iter()
        .for_each(|path| copy.write(path, change(site.read(path))));
    copy
}

fn rewritten(text: &str, separator: u8, change: impl Fn(usize, &str) -> Option<String>) -> String {
    let mut writer = csv::WriterBuilder::new()
        .delimiter(separator)
        .terminator(csv::Terminator::CRLF)
        .from_writer(Vec::new());
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).records() {
        writer
            .write_record(
                row.unwrap().iter().enumerate().filter_map(|(place, cell)| change(place, cell)),
            )
            .unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

#[test]
fn the_totals_are_the_sums_of_the_rows() {
    let site = trained();
    let (page, runs, epochs) = (site.read(PAGE), site.table("runs"), site.table("epochs"));
    for (place, column) in ["energy_j", "time_s"].into_iter().enumerate() {
        let sum = |column_of: &str, value: &str| {
            runs.iter()
                .filter(|run| run.text(column_of).contains(value))
                .map(|run| run.number(column))
                .sum::<f64>()
        };
        let of_epochs: f64 = epochs.iter().map(|epoch| epoch.number(column)).sum();
        assert_close(figures(&page, "Spent in total")[place], sum("kind", ""), 1e-12);
        assert_close(
            figures(&page, "Spent in total")[place],
            of_epochs + sum("kind", "probe"),
            1e-9,
        );
        assert_close(figures(&page, "of which probes")[place], sum("kind", "probe"), 1e-12);
        assert!(figures(&page, "of which runs with no model")[place] >= sum("outcome", "failed"));
        let at_start = runs.iter().filter(|run| run.whole("batch_size") == 16);
        let own_failures: f64 = at_start
            .filter(|run| run.text("outcome") == "failed")
            .map(|run| run.number(column))
            .sum();
        assert_close(
            figures(&page, "All models, not tuned")[place],
            7.0 * figures(&page, "One model, not tuned")[place] + own_failures,
            // Each model is held against the readings of its own time, which have noise.
            0.03,
        );
    }
    let output = site.leanburn("report --price 1000 --carbon-intensity 3600").ok().output;
    let joules = figures(&page, "Spent in total")[0];
    let (money, grams) =
        (format!("{:.2} in money", joules / 3600.0), format!("{:.0} g of CO", joules / 1000.0));
    assert_says(
        output,
        &[
            "SIMULATED",
            "in place of batch size 16 at 250 W",
            "over 7 models",
            "sizes tried, this one has the lowest expected cost (eta = 0.9)",
            &money,
            &grams,
        ],
    );
}

#[test]
fn the_files_alone_give_the_same_page_however_a_spreadsheet_saved_them() {
    let site = trained();
    let expected = site.leanburn("report").ok().output;
    let plain = copy_of(&site, String::into_bytes);
    assert_eq!(plain.leanburn("report").ok().output, expected);
    assert!(plain.read(PAGE) == site.read(PAGE) && !plain.path("results/history.db").exists());
    assert_eq!(plain.leanburn("report --dir results/job").ok().output, expected);

    let german = copy_of(&site, |text| {
        let cell = |_, cell: &str| {
            Some(if cell.ends_with('Z') {
                "25.12.2026 07:15".into()
            } else if cell.parse::<f64>().is_ok() {
                cell.replace('.', ",")
            } else {
                cell.into()
            })
        };
        format!("\u{feff}Results;;\r\n;;\r\n{}\r\n;;;\r\n", rewritten(&text, b';', cell))
            .into_bytes()
    });
    assert_eq!(german.leanburn("report").ok().output, expected);
    let sorted_twice = copy_of(&site, |text| {
        let (header, rows) = text.split_once('\n').unwrap();
        format!("{header}\n{}\n{text}", rows.lines().rev().collect::<Vec<_>>().join("\n"))
            .into_bytes()
    });
    assert_eq!(sorted_twice.leanburn("report").ok().output, expected);
}

#[test]
fn the_first_columns_are_enough() {
    let site = Site::new();
    site.toy("--target 1 --batch-size 32 --recurrences 9 --eta 0.8").ok();
    let cut = copy_of(&site, |text| {
        let kept = if text.starts_with("run,batch") {
            9
        } else if text.starts_with("run,epoch,steps") {
            6
        } else {
            8
        };
        rewritten(&text, b',', |place, cell| (place < kept).then(|| cell.into())).into_bytes()
    });
    assert_says(
        cut.leanburn("report").ok().output,
        &["in place of batch size 32 at 250 W", "Tuning has saved"],
    );
    assert_says(cut.read(PAGE), &["this job: 0.8"]);
    for label in ["Spent in total", "One model, not tuned", "One model, tuned"] {
        assert_close(figures(&cut.read(PAGE), label)[0], figures(&site.read(PAGE), label)[0], 0.1);
    }
    assert_eq!(cut.read(PAGE).matches("<svg").count(), 6);
}

#[test]
fn an_unclear_file_is_refused_with_its_line() {
    let site = Site::new();
    for (rows, cause) in [
        (
            "1,64,200,3,reached,10,2000,2250,counter\n1,64,200,3,reached,11,2000,2250,counter",
            "line 3: it has the same numbers as line 2",
        ),
        ("1,64,200,3,done,10,2000,2250,counter", "line 2: \"done\" is not an outcome"),
        ("1,64,200,3,reached,-10,2000,2250,counter", "line 2: time_s is -10"),
        ("1,64,200,3,reached,10,2 kJ,2250,counter", "line 2: energy_j is \"2 kJ\""),
        ("1,64,200,3,reached,10", "line 2: it ends before"),
    ] {
        site.write("results/job/runs.csv", format!("{HEADER}\n{rows}\n"));
        let ran = site.leanburn("report").ran();
        assert_eq!(ran.code, 2);
        assert_says(ran.errors, &["runs.csv", cause]);
    }
    site.write(
        "results/job/runs.csv",
        format!("{}\n1;64;200;3;reached;10;2.000;2.250;counter", HEADER.replace(',', ";")),
    );
    assert_says(site.leanburn("report").ran().errors, &["line 2", "a decimal or a thousands mark"]);
}

#[test]
fn it_says_when_tuning_should_pay() {
    let site = Site::new();
    let rows = "1,64,200,10,reached,100,20000,20000,counter\n2,512,200,40,stopped_early,175,35000,35000,counter\n3,128,200,10,reached,50,10000,10000,counter\n4,64,200,10,reached,100,20000,20000,counter";
    site.write("results/job/runs.csv", format!("{HEADER}\n{rows}\n"));
    // 85 kJ against 60 kJ, and each further model saves 10 kJ.
    let output = site.leanburn("report").ok().output;
    assert_says(
        &output,
        &[
            "Chosen: batch size 128",
            "50% less energy",
            "has not paid yet",
            "25 kJ",
            "after about 3 more models",
        ],
    );
    assert!(!output.contains("SIMULATED"));
}

#[test]
fn another_eta_is_foretold_from_the_stored_windows() {
    let limit_at = |eta: &str| {
        let site = Site::new();
        site.toy(&format!(
            "--batch-size 128 --batch-sizes 128 --policy sweep --max-epochs 4 --eta {eta}"
        ))
        .ok();
        (site.table("runs")[0].number("power_limit_w"), site.read(PAGE))
    };
    let etas = ["0", "0.25", "0.75", "1"];
    let runs = etas.map(limit_at);
    assert!(runs[0].0 == 250.0 && runs[2].0 <= 125.0 && runs[3].0 <= runs[2].0);
    for (page, other) in [(0, 2), (0, 3), (3, 0), (3, 1)].map(|(own, other)| (&runs[own].1, other))
    {
        let (eta, limit) = (etas[other], runs[other].0);
        assert_says(page, &[&format!("<tr><td>{eta}</td><td>128</td><td>{limit} W</td>")]);
    }
}

#[test]
fn it_says_what_a_limit_was_chosen_by() {
    let site = Site::new();
    let source = "import leanburn\nfor epoch in leanburn.connect().epochs(): list(epoch.batches(range(5000)))";
    site.python("--max-slowdown 1.2 --max-epochs 1 --batch-size 128", source).ok();
    let limit = site.table("runs")[0].number("power_limit_w");
    let chosen =
        format!("Chosen: batch size 128 at {limit} W, in place of batch size 128 at 250 W");
    let says = [&*chosen, "the lowest energy within a slowdown of 20%"];
    let sizeless = Site::new();
    sizeless.python("--max-epochs 1", source).ok();
    assert_says(sizeless.leanburn("report").ok().output, &["Chosen: a limit of"]);
    assert_says(site.leanburn("report").ok().output, &says);
    assert_says(copy_of(&site, String::into_bytes).leanburn("report").ok().output, &says);
}

#[test]
fn few_or_no_results_give_a_sensible_report() {
    let check = |site: &Site, says: &[&str]| {
        let all = site.leanburn("report").ok().output + &site.read(PAGE);
        assert_says(&all, says);
        assert!(
            ["NaN", "inf ", "inf%", "inf<", "None"].iter().all(|word| !all.contains(word)),
            "{all}"
        );
    };
    let site = Site::new();
    assert_eq!(site.leanburn("report").ran().code, 2);
    drop(
        leanburn::Tuner::open(site.path("results"), leanburn::Job::new("job").start_at(8)).unwrap(),
    );
    check(&site, &["No run has ended yet"]);
    site.launcher("").arg("false").ran();
    check(&site, &["No run has given a model", "1 failed"]);
    site.toy("--batch-size 64 --max-epochs 1").ok();
    check(&site, &["Chosen: batch size 64", "over 1 model"]);

    let site = Site::new();
    site.leanburn("run --job job --gpu none --batch-size 64 --max-epochs 2 -- python3")
        .arg(super::common::site::TOY)
        .ok();
    check(&site, &["No energy readings", "nothing is saved or lost"]);
    assert!(!site.read(PAGE).contains(" J<"));
}

#[test]
fn warnings_come_with_their_remedies() {
    let site = Site::new();
    site.write(
        "results/job/runs.csv",
        format!("{HEADER},warnings\n1,64,200,1,reached,10,2000,2000,counter,no_permission\n"),
    );
    site.write(
        "results/job/epochs.csv",
        "run,epoch,steps,time_s,energy_j,metric,data_wait_s\n1,1,99,10,2000,1,6\n",
    );
    let windows = "run,epoch,first_step,warmup_steps,profile_steps,power_limit_w,time_s,energy_j,disturbance\n1,1,5,1,1,200,0.1,20,throttled\n";
    site.write("results/job/windows.csv", windows);
    let remedies = ["Run as root", "Add loader workers", "Check its cooling", "longer windows"];
    assert_says(site.leanburn("report").ok().output, &remedies);
    assert_says(site.read(PAGE), &remedies);
}

#[test]
fn names_stay_text_everywhere() {
    let (site, job, gpu) =
        (Site::new(), "=1+1 <script>'\"; DROP TABLE runs,数据", "@<img src=x>\n\u{1b}[2J\"',");
    let mut tuner = leanburn::Tuner::open(
        site.path("results"),
        leanburn::Job::new(job).start_at(64).max_epochs(1),
    )
    .unwrap()
    .gpu(leanburn::SimulatedGpu::v100())
    .quiet();
    let trained = tuner.train(|run| {
        run.next_epoch()?.unwrap().batches(0..500).for_each(drop);
        Ok(())
    });
    trained.unwrap();
    drop(tuner);
    rusqlite::Connection::open(site.path("results/history.db"))
        .unwrap()
        .execute("UPDATE runs SET hardware = ?1, reason = ?1", [gpu])
        .unwrap();
    site.leanburn("export --output sent").ok();
    site.leanburn("export --output sent --format trace").ok();
    let cell = |file: &str, column: &str| {
        super::common::parse_csv(&site.read(file))[0].text(column).to_owned()
    };
    assert_eq!(
        [cell("sent/runs.csv", "hardware"), cell("sent/train_trace.csv", "dataset")],
        [format!("'{gpu}"), format!("'{job}")]
    );

    let stored = site.leanburn("report").ok().output;
    let sent = site.leanburn("report --dir sent --job").arg(job).ok().output;
    assert_eq!(stored.lines().next(), sent.lines().next());
    assert!(stored.contains(job) && !stored.contains('\u{1b}'));
    let page = fs::read_to_string(site.path("results").join(job).join("report.html")).unwrap();
    assert!(
        page.contains("&lt;script&gt;")
            && page.contains("数据")
            && !page.contains("<script")
            && !page.contains("<img")
    );
}
