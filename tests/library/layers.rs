//! The rules of `CONTRIBUTING.md` on what each folder of `src` may use.

use std::collections::BTreeMap;
use std::path::Path;

/// A folder may import from its own row and from those before it.
const ROWS: [&[&str]; 9] = [
    &["types"],
    &["decisions"],
    &["os"],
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
            assert!(name != "decisions" || !text.contains(outside), "decisions uses {outside}");
        }
    }
}

/// Adds each file under `path` to `uses`, with the modules that its `use` lines name.
fn collect_uses(
    path: &Path,
    module: Vec<String>,
    uses: &mut BTreeMap<Vec<String>, Vec<Vec<String>>>,
) {
    if path.is_dir() {
        for entry in path.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let name = Some(entry.file_stem().unwrap().to_str().unwrap().to_owned());
            let inner = module.iter().cloned().chain(name.filter(|name| name != "mod"));
            collect_uses(&entry, inner.collect(), uses);
        }
        return;
    }
    let resolved = |path: String| {
        path.split("::").fold(module.clone(), |at, part| match part.trim() {
            "crate" => Vec::new(),
            "super" => at[..at.len() - 1].to_vec(),
            name => [at, vec![name.to_owned()]].concat(),
        })
    };
    let text = source(path);
    let lines = text.split("\nuse ").skip(1).map(|rest| rest.split(';').next().unwrap());
    let paths = lines
        .filter(|line| line.starts_with("crate") || line.starts_with("super"))
        .flat_map(|line| {
            let (stem, names) = line.split_once('{').unwrap_or(("", line));
            names.trim_end_matches('}').split(',').map(move |name| format!("{stem}{name}"))
        });
    let named = paths.map(resolved).collect();
    uses.insert(module, named);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut uses = BTreeMap::new();
    collect_uses(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), &mut uses);
    let file_of = |path: &Vec<String>| {
        (1..=path.len()).rev().map(|end| path[..end].to_vec()).find(|one| uses.contains_key(one))
    };
    let mut left: BTreeMap<_, Vec<_>> = uses
        .iter()
        .map(|(module, named)| (module, named.iter().filter_map(file_of).collect()))
        .collect();
    assert!(left.values().flatten().count() > 500, "the imports were not found");
    while let Some(&leaf) = left
        .iter()
        .find(|(module, used)| used.iter().all(|one| one == **module || !left.contains_key(one)))
        .map(|one| one.0)
    {
        left.remove(leaf);
    }
    assert!(left.is_empty(), "these are in a circle, or import one: {:?}", left.keys());
}
