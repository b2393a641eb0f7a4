//! What libpq takes from the environment and the home folder, where the URL is silent.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::types::error::{Error, Result, with_causes};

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

/// The options that leanburn cannot honour, each with its variable and the values that ask for nothing. To pass over
/// one would give less safety than was asked for. A service file may ask for any of them.
const UNSUPPORTED: [(&str, &str, &[&str]); 12] = [
    ("service", "PGSERVICE", &[]),
    ("sslcert", "PGSSLCERT", &[]),
    ("sslkey", "PGSSLKEY", &[]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow", "disable"]),
    ("sslcrl", "PGSSLCRL", &[]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("sslsni", "PGSSLSNI", &["1"]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("requiressl", "PGREQUIRESSL", &["0"]),
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
];

/// Takes those options out of a URL's, and refuses by name any that it or a variable asks for.
pub fn refuse_unsupported(options: &mut BTreeMap<Cow<str>, Cow<str>>) -> Result<()> {
    for (option, name, harmless) in UNSUPPORTED {
        let in_url = options.remove(option).map(|value| (option, value.into_owned()));
        let asked = in_url.or_else(|| Some((name, variable(name)?)));
        if let Some((name, _)) =
            asked.filter(|(_, value)| !harmless.iter().any(|one| one.eq_ignore_ascii_case(value)))
        {
            return Err(Error::input(format!(
                "{name} is set, and leanburn cannot do what it asks. Leave it out for this program, and give the \
                 server, sslmode and any sslrootcert in the URL."
            )));
        }
    }
    Ok(())
}

/// Names the option whose value the client library has refused, if a variable may have given it.
pub fn bad_value(error: &postgres::Error) -> Option<Error> {
    let cause = with_causes(error);
    let (option, name) =
        OPTIONS.iter().find(|(option, _)| cause.contains(&format!("`{option}`")))?;
    Some(Error::input(format!(
        "{name}, or {option} in the URL, has an unknown value. Give one that psql takes."
    )))
}

/// Refuses the list of revoked certificates that libpq would read by default.
pub fn refuse_revocations() -> Result<()> {
    match std::env::home_dir()
        .map(|home| home.join(".postgresql/root.crl"))
        .filter(|path| path.is_file())
    {
        Some(path) => Err(Error::input(format!(
            "{} lists revoked certificates, and leanburn cannot check for them. Give this program another HOME.",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// The client library's word for a `target_session_attrs`. A primary is a server that can be written to.
pub fn session_kind(asked: &str) -> &str {
    match asked {
        "primary" => "read-write",
        "standby" => "read-only",
        "prefer-standby" => "any",
        known => known,
    }
}

/// Where the local server's socket is, for a URL that names no host.
pub fn default_host() -> String {
    let debians = "/var/run/postgresql";
    if Path::new(debians).is_dir() { debians } else { "/tmp" }.to_owned()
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
