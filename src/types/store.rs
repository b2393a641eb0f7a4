//! Where a job's history is kept.

use std::fmt;

pub const VARIABLE: &str = "LEANBURN_STORE";
pub const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];

/// Where a job's history is kept, for [`Job::store`](crate::Job::store).
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Store {
    /// The PostgreSQL server that `LEANBURN_STORE` names. If it names none, the SQLite file.
    #[default]
    Auto,
    /// The SQLite file `history.db` in the results folder.
    Sqlite,
    /// The PostgreSQL server at this URL. A server needs the feature `postgres`, which `cli` includes.
    Postgres(String),
}

impl Store {
    /// The server's URL, or `None` if the history is a file.
    pub(crate) fn url(&self) -> Option<String> {
        match self {
            Store::Auto => Some(std::env::var_os(VARIABLE)?.to_string_lossy().into_owned())
                .filter(|url| !url.trim().is_empty()),
            Store::Sqlite => None,
            Store::Postgres(url) => Some(url.clone()),
        }
    }

    /// Where the user has given that URL.
    pub(crate) fn origin(&self) -> &'static str {
        if matches!(self, Store::Auto) { VARIABLE } else { "`Store::Postgres`" }
    }
}

pub fn has_scheme(url: &str) -> bool {
    SCHEMES.iter().any(|scheme| url.trim().starts_with(scheme))
}

/// The URL is left out, since it may hold a password.
impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Store::Auto => "Auto",
            Store::Sqlite => "Sqlite",
            Store::Postgres(_) => "Postgres(..)",
        })
    }
}
