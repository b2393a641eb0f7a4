//! The placeholders in a command, as apart from the braces of a shell, of Hydra, of a template and of Python.

use std::ffi::{OsStr, OsString};
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

pub const BATCH_SIZE: &str = "{batch_size}";
pub const LOCAL_BATCH_SIZE: &str = "{local_batch_size}";
pub const LEARNING_RATE: &str = "{learning_rate}";
pub const SEED: &str = "{seed}";

/// Another language's braces come first, so the last group has only a name that stands by itself.
static BRACES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let variable_or_template = r"\$\{[\w-]+\}|\{\{[^{}]*\}\}";
    let f_string = r#"(?:^|[^\w-])(?i:r?fr?)(?:(?s:""".*?"""|'''.*?''')|\\?"[^"]*"|'[^']*')"#;
    let formatted = r#"(?:"[^"]*"|'[^']*')\.format(?:_map)?\("#;
    Regex::new(&format!(r"{variable_or_template}|{f_string}|{formatted}|(\{{[\w-]+\}})")).ok()
});

/// Whether an argument of the command has this placeholder.
pub fn has(command: &[OsString], placeholder: &str) -> bool {
    command
        .iter()
        .skip(1)
        .any(|argument| fill(argument, &[(placeholder, String::new())]) != *argument)
}

/// An argument that is not UTF-8 is a file's name, and stays as it is.
pub fn fill(argument: &OsStr, values: &[(&str, String)]) -> OsString {
    let value = |found: &Captures| {
        let name = found.get(1).map(|name| name.as_str());
        let value = values.iter().find(|value| Some(value.0) == name);
        value.map_or(found[0].to_owned(), |value| value.1.clone())
    };
    match argument.to_str().zip(BRACES.as_ref()) {
        Some((text, braces)) => braces.replace_all(text, value).into_owned().into(),
        None => argument.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_placeholder_that_stands_by_itself_is_filled() {
        let filled = |text: &str| fill(text.as_ref(), &[(SEED, "7".into())]);
        for theirs in [
            "for seed in 1 2; do echo ${seed}; done",
            r#"x={1:f'{seed}'}; F"{seed}"; f"""{seed}""""#,
            "hydra.run.dir=out/${seed}",
            "{{seed}} {{ seed }} {epoch}",
            r#"print(f"run {seed}", rf'{seed}')"#,
            r#"python -c "print(f\"{seed}\")""#,
            r#"print("{seed}".format(seed=1))"#,
        ] {
            assert_eq!(filled(theirs), theirs);
        }
        for ours in [
            "{seed}",
            "out/${name}-{seed}/{epoch}",
            r#"{"a":{"seed":{seed}}}"#,
            "${SEED:-{seed}}",
            "tar -f'{seed}.tar'",
            "train(seed={seed}, name=f'a')",
        ] {
            assert_eq!(filled(ours), *ours.replace(SEED, "7"));
        }
    }
}
