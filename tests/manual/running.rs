//! Runs the `console` and `python` blocks, in a folder that is laid out as a clone.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use rayon::prelude::*;

use super::common::postgres::Postgres;
use super::common::site::{Runs, Site};
use super::{ROOT, blocks, pages, read};

const PROGRAM: &str = env!("CARGO_BIN_EXE_leanburn");

/// `cargo run` starts the example that `cargo test` has built, and `sudo` starts nothing.
fn clone() -> Site {
    let site = Site::new();
    for name in ["examples", "datasets", "LICENSE-APACHE"] {
        symlink(Path::new(ROOT).join(name), site.path(name)).unwrap();
    }
    let built = Path::new(PROGRAM).with_file_name("examples");
    let cargo = format!(
        "[ \"$1 $2 $3 $5\" = 'run --release --example --' ] || exit 9\n\
         example=$4; shift 5; exec '{}'/$example \"$@\"",
        built.display()
    );
    let torch = std::env::var("TORCH_PYTHON").map(|python| format!("exec '{python}' \"$@\""));
    let programs = [("cargo", Some(cargo)), ("sudo", Some("cat".into())), ("python3", torch.ok())];
    for (name, script) in programs.into_iter().filter_map(|(name, script)| Some((name, script?))) {
        let path = format!("bin/{name}");
        site.write(&path, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(site.path(&path), fs::Permissions::from_mode(0o755)).unwrap();
    }
    symlink(PROGRAM, site.path("bin/leanburn")).unwrap();
    site
}

fn shell(site: &Site, script: &str) -> Command {
    let mut command = site.program("bash");
    let path = format!("{}:{}", site.path("bin").display(), std::env::var("PATH").unwrap());
    command.args(["-eo", "pipefail", "-c", &format!("exec 2>&1\n{script}")]).env("PATH", path);
    command.env_remove("LEANBURN_DIR");
    command.env("PYTHONPATH", format!("{ROOT}/python")).env("PYTHONDONTWRITEBYTECODE", "1");
    command.env("CUDA_VISIBLE_DEVICES", "").env("OMP_NUM_THREADS", "1").env("HF_HUB_OFFLINE", "1");
    command
}

/// The words before the first figure or colon. The rest differs from one machine to the next.
fn label(line: &str) -> String {
    let start = line.split(|letter: char| letter.is_ascii_digit() || letter == ':').next().unwrap();
    let words = start.split_whitespace().filter(|word| word.contains(char::is_alphabetic));
    words.collect::<Vec<_>>().join(" ")
}

fn run_commands(page: &Path) {
    let consoles = blocks(page).into_iter().filter(|block| block.0 == "console");
    let text: String = consoles.map(|block| block.1.replace("\\\n", "")).collect();
    let (site, mut exports) = (clone(), String::new());
    let server = text.contains("postgresql:").then(Postgres::start);
    if text.contains("sft.py") {
        // A folder of that name stands in for the hub's model.
        let stand_in = "mkdir HuggingFaceTB; mv tiny HuggingFaceTB/SmolLM2-135M";
        shell(&site, &format!("python3 '{ROOT}/tests/scripts/tiny_model.py'; {stand_in}")).ok();
    }
    for entry in format!("\n{text}").split("\n$ ").skip(1) {
        let (line, shown) = entry.split_once('\n').unwrap_or((entry, ""));
        let mut command = shell(&site, &format!("{exports}{line}"));
        let output = command.envs(server.iter().flat_map(Postgres::variables)).ok().output;
        let labels: Vec<_> = output.lines().map(label).collect();
        let missing = shown.lines().map(label).find(|one| !one.is_empty() && !labels.contains(one));
        assert_eq!(missing, None, "`{line}` in {page:?} printed:\n{output}");
        if line.starts_with("export ") {
            exports += &format!("{line}\n");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL, Slurm and PyTorch"]
fn every_command_works_and_prints_the_lines_that_are_shown() {
    pages()
        .par_iter()
        .filter(|page| read(page).contains("```console"))
        .for_each(|page| run_commands(page));
}

#[test]
#[ignore = "needs PyTorch"]
fn every_python_block_trains_under_the_tuner() {
    let all = pages().into_iter().flat_map(|page| blocks(&page));
    let (launched, alone): (Vec<_>, Vec<_>) = all
        .filter_map(|(language, text)| (language == "python").then_some(text))
        .partition(|text| text.contains("leanburn.connect()"));
    for (launcher, texts) in
        [("leanburn run --batch-size 8 --max-epochs 2 --", launched), ("", alone)]
    {
        let site = clone();
        site.write("blocks.json", serde_json::to_string(&texts).unwrap());
        let script =
            format!("{launcher} python3 '{ROOT}/tests/scripts/manual_blocks.py' blocks.json");
        let output = shell(&site, &script).ok().output;
        assert_eq!(output.matches(", completed after ").count(), texts.len(), "{output}");
    }
}
