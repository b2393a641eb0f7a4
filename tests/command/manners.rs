//! What a command is expected to do, whichever it is.

use super::common::assert_says;
use super::common::site::{Runs, Site};

const COMMANDS: [&str; 10] = [
    "doctor",
    "measure",
    "run",
    "submit",
    "report",
    "history",
    "export",
    "replay",
    "restore",
    "completions",
];

#[test]
fn each_command_has_help_with_an_example_and_is_completed() {
    let site = Site::new();
    for command in COMMANDS {
        assert_says(
            site.leanburn(&format!("{command} --help")).ok().output,
            &["Example", &format!("leanburn {command}")],
        );
        assert_eq!(site.leanburn(&format!("{command} --eta")).ran().code, 2);
    }
    for shell in ["bash", "zsh", "fish"] {
        assert_says(site.leanburn(&format!("completions {shell}")).ok().output, &COMMANDS);
    }
}

#[test]
fn a_pipe_gets_no_colour_or_bar_and_may_be_closed() {
    let site = Site::new();
    let ran = site.toy("--batch-size 64 --max-epochs 2").ok();
    assert!(!(ran.errors + &site.leanburn("--help").ok().output).contains(['\u{1b}', '\r']));
    let commands = [
        "--help",
        "completions bash",
        "report",
        "history",
        "export",
        "replay --seeds 1 --format csv",
        "submit --recurrences 1 --dry-run -- true",
        "run --gpu none -- true",
        "measure --gpu none --output - -- true",
    ];
    for words in commands {
        let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
        let status = site
            .leanburn(words)
            .stdout(closed.try_clone().unwrap())
            .stderr(closed)
            .status()
            .unwrap();
        assert_eq!(status.code(), Some(0), "{words}");
    }
}

#[test]
fn a_target_not_reached_has_a_code_of_its_own() {
    let site = Site::new();
    assert_eq!(
        site.toy("--target 9 --batch-size 64 --batch-sizes 64 --max-epochs 2").ran().code,
        3
    );
    assert_eq!(site.toy("--target 9 --batch-size 0").ran().code, 2);
}

#[test]
fn output_that_is_lost_is_a_fault() {
    for words in [
        "completions bash",
        "replay --seeds 1 --format csv",
        "measure --gpu none --output - -- true",
    ] {
        let ran =
            Site::new().leanburn(words).stdout(std::fs::File::create("/dev/full").unwrap()).ran();
        assert!(ran.code == 1 && ran.errors.contains("cannot write the output"), "{ran:?}");
    }
}

#[test]
fn a_flag_that_would_do_nothing_is_told_of() {
    let site = Site::new();
    assert_says(site.toy("--batch-sizes 32,64 --max-epochs 1").ok().errors, &["Add --target"]);
    assert_says(site.toy("--learning-rate 0.1").ran().errors, &["only fills in {learning_rate}"]);
    assert_says(site.leanburn("completions bash").ok().output, &["tune observe off"]);
}
