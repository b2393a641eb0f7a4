//! The rules of `docs/architecture.md` on what each folder of `src` may use.

use std::path::Path;

/// A folder may import from its own row and from those before it.
const ROWS: [&[&str]; 8] = [
    &["file_lock", "lock", "patience", "types", "suspension", "whole_file"],
    &["tuning"],
    &["device"],
    &["history"],
    &["results"],
    &["report", "events", "pipeline"],
    &["tuner"],
    &["burn", "launcher", "helper", "replay", "cli", "lib", "main"],
];

/// Without comments and tests.
fn source(path: &Path) -> String {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| source(&entry.unwrap().path())).collect();
    }
    let is_code =
        path.extension().is_some_and(|ending| ending == "rs") && !path.ends_with("tests.rs");
    let text = if is_code { std::fs::read_to_string(path).unwrap() } else { String::new() };
    let lines = text.split("#[cfg(test)]").next().unwrap().split_inclusive('\n');
    lines.filter(|line| !line.trim_start().starts_with("//")).collect()
}

#[test]
fn imports_run_one_way_and_the_core_touches_nothing() {
    let row_of = |name: &str| ROWS.iter().position(|row| row.contains(&name));
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let (name, text) = (path.file_stem().unwrap().to_str().unwrap(), source(&path));
        let row = row_of(name).unwrap_or_else(|| panic!("{name} has no row"));
        for rest in text.split("crate::").skip(1) {
            let used = rest
                .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                .next()
                .unwrap();
            assert!(row_of(used).unwrap_or(ROWS.len() - 1) <= row, "{name} imports {used}");
        }
        for outside in
            ["std::time", "std::fs", "std::io", "std::thread", "std::env", "jiff", "format!"]
        {
            assert!(name != "tuning" || !text.contains(outside), "tuning uses {outside}");
        }
    }
}
