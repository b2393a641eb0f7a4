//! Each parser on its seeds for the fuzzer, and on all that the fuzzer has found.

#[path = "../common/mod.rs"]
mod common;
mod targets;

#[test]
fn each_input_is_accepted_or_refused_as_its_name_says() {
    for (name, parser) in targets::PARSERS {
        let folder = format!("{}/tests/parsers/inputs/{name}", env!("CARGO_MANIFEST_DIR"));
        let paths: Vec<_> =
            std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(paths.len() >= 2);
        for path in paths {
            println!("{}", path.display());
            let is_good = path.file_name().unwrap().to_string_lossy().starts_with("accepted");
            assert_eq!(parser(&std::fs::read(&path).unwrap()), is_good);
        }
    }
}
