//! Where a job's history is kept.

use std::fmt;

/// Where a job's history is kept, for [`Job::store`](crate::Job::store).
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Store {
    /// The PostgreSQL server that `LEANBURN_STORE` names. If it names none, the SQLite file.
    #[default]
    Auto,
    /// The SQLite file `history.db` in the results folder.
    Sqlite,
    /// The PostgreSQL server at this URL.
    Postgres(String),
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
