//! What libpq takes from the environment and the home folder, where the URL is silent.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::types::error::{Error, Result};

/// The URL's options, with the variables that stand in for them.
pub const OPTIONS: [(&str, &str); 7] = [
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("hostaddr", "PGHOSTADDR"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// To pass over one of these would give less safety than was asked for.
pub fn refuse_unsupported() -> Result<()> {
    let any =
        ["PGSSLCRL", "PGSSLCRLDIR", "PGREQUIREAUTH", "PGREQUIREPEER"].map(|name| (name, None));
    let some = [
        ("PGGSSENCMODE", "require"),
        ("PGREQUIRESSL", "1"),
        ("PGSSLMINPROTOCOLVERSION", "TLSv1.3"),
    ];
    let is_asked = |(name, only): &(&str, Option<&str>)| {
        variable(name).is_some_and(|value| only.is_none_or(|only| only == value))
    };
    any.into_iter().chain(some.map(|(name, value)| (name, Some(value)))).find(is_asked).map_or(
        Ok(()),
        |(name, _)| {
            Err(Error::input(format!(
                "{name} is set, and leanburn cannot do what it asks. Unset it for this program."
            )))
        },
    )
}

pub fn default_roots() -> Option<String> {
    let path = std::env::home_dir()?.join(".postgresql/root.crt");
    path.is_file().then(|| path.display().to_string())
}

/// `wanted` is the host, the port, the database and the user. As in libpq, a file that others can read
/// is passed over.
pub fn stored_password(wanted: [&str; 4]) -> Option<String> {
    let path = variable("PGPASSFILE")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".pgpass")))?;
    path.metadata().ok().filter(|file| file.is_file() && file.permissions().mode() & 0o077 == 0)?;
    password_in(&String::from_utf8_lossy(&std::fs::read(path).ok()?), wanted)
}

fn password_in(text: &str, wanted: [&str; 4]) -> Option<String> {
    let mut entries = text
        .trim_start_matches('\u{feff}')
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(fields);
    let matches = |entry: &Vec<String>| {
        entry.len() > 4
            && entry.iter().zip(wanted).all(|(field, value)| field == "*" || field == value)
    };
    entries.find(matches).map(|mut entry| entry.swap_remove(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut letters) = (Vec::new(), String::new(), line.chars());
    while let Some(letter) = letters.next() {
        match letter {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(letters.next().unwrap_or(letter)),
            _ => field.push(letter),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let text = "#db:*:*:*:no\ndb:1:*:*:no\nshort\r\ndb:*:runs:me:a\\:b\\\\\r\n*:*:*:*:any\n";
        let password = |user| super::password_in(text, ["db", "5432", "runs", user]);
        assert_eq!([password("me"), password("you")], [Some("a:b\\".into()), Some("any".into())]);
    }
}
