//! Fuzzes the parser that `PARSER` names. CONTRIBUTING.md has the command.
#![no_main]

#[path = "../../tests/parsers/targets.rs"]
mod targets;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let wanted = std::env::var("PARSER").unwrap_or_default();
    let found = targets::PARSERS.into_iter().find(|(name, _)| *name == wanted);
    found.expect("PARSER must name a folder of tests/parsers/inputs").1(input);
});
