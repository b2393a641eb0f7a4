//! The README and the pages under `docs` are run, and held to the product.

#[path = "../common/mod.rs"]
mod common;
mod running;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use common::site::{Runs, Site};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const BESIDE_THE_CODE: [&str; 4] = [
    "src/decisions/batch_size",
    "src/decisions/experiment",
    "src/device/nvidia",
    "src/device/simulated",
];

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn files(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = Path::new(ROOT).join(folder).read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

fn pages() -> Vec<PathBuf> {
    let all = files("docs")
        .chain(files("docs/guides"))
        .chain(files(""))
        .chain(BESIDE_THE_CODE.into_iter().flat_map(files));
    all.filter(|path| path.extension().is_some_and(|ending| ending == "md")).collect()
}

/// Each fenced block's language and text.
fn blocks(page: &Path) -> Vec<(String, String)> {
    let block = |text: &str| text.split_once('\n').map(|(a, b)| (a.into(), b.into())).unwrap();
    read(page).split("```").skip(1).step_by(2).map(block).collect()
}

/// `console` and `python` blocks are run as they stand, and `text` is for formulas.
#[test]
fn every_other_block_is_an_excerpt_of_a_file_that_ci_runs() {
    let trimmed = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let sources =
        ["examples", "examples/pytorch", "tests/burn", "tests/stores"].into_iter().flat_map(files);
    let code: String = sources.map(|path| trimmed(&read(path))).collect();
    let scripts = read(".ci/run") + &read(".ci/check-install");
    for page in pages() {
        for (language, text) in blocks(&page) {
            let is_run = match language.as_str() {
                "console" | "python" | "text" => true,
                "sh" => text
                    .lines()
                    .all(|line| scripts.contains(line.split('#').next().unwrap().trim())),
                _ => code.contains(&trimmed(&text)),
            };
            assert!(is_run, "nothing runs this block of {}:\n{text}", page.display());
        }
    }
}

#[test]
fn every_command_and_flag_is_in_the_reference() {
    let (site, reference) = (Site::new(), read("docs/commands.md"));
    let flags = |text: &str| -> BTreeSet<String> {
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
        words.filter(|word| word.starts_with("--") && word.len() > 2).map(String::from).collect()
    };
    let help = site.leanburn("--help").ok().output;
    let listed =
        help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for command in commands.filter(|command| !["", "help"].contains(command)) {
        assert!(reference.contains(&format!("`{command}")), "{command} is missing");
        let help = site.leanburn(&format!("{command} -h")).ok().output;
        let options = flags(help.split("Example").next().unwrap());
        let missing = Vec::from_iter(options.difference(&flags(&reference)).cloned());
        assert!(missing.is_empty(), "{command} has {missing:?}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let kept =
            heading.chars().filter(|&letter| letter.is_alphanumeric() || " -".contains(letter));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    for page in pages() {
        for rest in read(&page).split("](").skip(1).filter(|rest| !rest.starts_with("http")) {
            let link = rest.split(')').next().unwrap();
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}
