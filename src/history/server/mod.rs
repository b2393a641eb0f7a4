//! The history on a PostgreSQL server, which many machines may share.

mod address;
mod libpq;
mod link;
mod tls;

use std::cell::RefCell;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use address::Address;
pub use address::shows_a_password;
use link::{Fault, Link};
use postgres::error::SqlState;
use postgres::{Client, GenericClient};

use super::migration::{self, LATEST};
use super::sql::{Access, Cell, Database, HEARD_NOW, PATIENCE, Row};
use crate::os::suspension::Deferred;
use crate::types::error::{Error, Result};
use crate::types::store::VARIABLE;

/// After a timeout, only a more patient caller waits for the server again this soon.
const REST_AFTER_SILENCE: Duration = Duration::from_secs(30);
/// Even a server that is well takes a while to connect to.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(60);

pub struct Server {
    address: Address,
    state: RefCell<State>,
}

struct State {
    /// `None` until it is needed, and after any fault.
    link: Option<Link>,
    is_in_transaction: bool,
    patience: Duration,
    /// When, and after how long a wait.
    fell_silent: Option<(Instant, Duration)>,
}

impl Server {
    /// `origin` tells the user where the URL comes from.
    pub fn at(url: &str, origin: &str) -> Result<Server> {
        Address::parse(url.trim(), origin).map(Server::new)
    }

    fn new(address: Address) -> Server {
        let state =
            State { link: None, is_in_transaction: false, patience: PATIENCE, fell_silent: None };
        Server { address, state: RefCell::new(state) }
    }

    fn call<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Client) -> Result<T, postgres::Error> + Clone + Send + 'static,
    ) -> Result<T> {
        let state = &mut *self.state.borrow_mut();
        let is_resting = state.fell_silent.is_some_and(|(at, waited)| {
            state.patience <= waited && at.elapsed() < REST_AFTER_SILENCE
        });
        let answer = match state.link.as_ref().map(|link| link.call(state.patience, work.clone())) {
            // A connection may have broken while it lay idle. Nothing is lost with it.
            None | Some(Err(Fault::Failed(_) | Fault::Away(_)))
                if !state.is_in_transaction && !is_resting =>
            {
                state.link.insert(Link::open(&self.address)).call(state.patience, move |client| {
                    // A machine that freezes with the job's lock must not hold up the others.
                    client.batch_execute(
                        "SET search_path = leanburn; SET idle_in_transaction_session_timeout = \
                         '20s'",
                    )?;
                    work(client)
                })
            }
            answer => answer.unwrap_or(Err(Fault::Away("the connection was lost".into()))),
        };
        answer.map_err(|fault| {
            state.link = None;
            let may_pass = !matches!(fault, Fault::Failed(_));
            let cause = match fault {
                Fault::Failed(cause) | Fault::Away(cause) => cause.replace('\n', " "),
                Fault::Silent => {
                    state.fell_silent = Some((Instant::now(), state.patience));
                    format!("no answer in {} s", state.patience.as_secs())
                }
            };
            let error = if may_pass { Error::outage } else { Error::storage };
            error(format!(
                "cannot use the history at {}: {cause}. Check the server, {VARIABLE}, and \
                 PGPASSWORD or a ~/.pgpass that only you can read.",
                self.address.name
            ))
        })
    }
}

impl Database for Server {
    fn is_server(&self) -> bool {
        true
    }

    fn keep_alive(&self, run_id: &str) -> Option<Sender<()>> {
        let (address, run_id) = (self.address.clone(), run_id.to_owned());
        let (sender, dropped) = mpsc::channel();
        let _ = std::thread::Builder::new().name("leanburn-heartbeat".into()).spawn(move || {
            while dropped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                // The next save tells the user if the server is away.
                let _ = Server::new(address.clone()).run(HEARD_NOW, &[run_id.as_str().into()]);
            }
        });
        Some(sender)
    }

    fn name(&self) -> &str {
        &self.address.name
    }

    fn each(
        &self,
        sql: &str,
        values: &[Cell],
        take: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let (statement, values) = (sql.to_owned(), values.to_vec());
        let (columns, rows) = self.call(move |client| link::query(client, &statement, &values))?;
        rows.iter()
            .try_for_each(|cells| take(Row { origin: self.name(), columns: &columns, cells }))
    }

    fn end(&self, commits: bool) -> Result<()> {
        let ended = self.run(if commits { "COMMIT" } else { "ROLLBACK" }, &[]);
        self.state.borrow_mut().is_in_transaction = false;
        ended
    }

    fn prepare(&self, access: Access) -> Result<()> {
        let _no_suspension = Deferred::new();
        match self.call(move |client| set_up(client, access))? {
            Ok(..=LATEST) => Ok(()),
            Ok(format) => Err(migration::too_new(self.name(), format)),
            Err(NotOwner(format)) => Err(Error::storage(format!(
                "the history at {} has format {format}, and only the owner of its tables can bring \
                 it to format {LATEST}. It was left as it is. Have the owner run any job with this \
                 leanburn once.",
                self.name()
            ))),
        }
    }

    fn set_patience(&self, patience: Duration) {
        self.state.borrow_mut().patience = patience.max(LEAST_PATIENCE);
    }

    fn begin(&self, job: &str) -> Result<()> {
        let job = [job.into()];
        self.call(move |client| {
            client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED")?;
            link::query(
                client,
                "SELECT pg_advisory_xact_lock(hashtext('leanburn'), hashtext(?1))",
                &job,
            )
        })?;
        self.state.borrow_mut().is_in_transaction = true;
        Ok(())
    }
}

/// Gives whoever may use the table of epochs the same rights to that of logs, which came later.
const SHARE_NEW_TABLES: &str = "DO $$ DECLARE right_to RECORD; BEGIN
    FOR right_to IN SELECT (aclexplode(relacl)).* FROM pg_class WHERE oid = 'epochs'::regclass LOOP
        EXECUTE format('GRANT %s ON logs TO %s', right_to.privilege_type,
            CASE right_to.grantee WHEN 0 THEN 'PUBLIC' ELSE right_to.grantee::regrole::text END);
    END LOOP; END $$;";

/// Only the tables' owner may migrate them, so they stay at this format.
struct NotOwner(i64);

/// Makes or migrates the tables as needed, and returns their format.
fn set_up(client: &mut Client, access: Access) -> Result<Result<i64, NotOwner>, postgres::Error> {
    let is_ready = |format| format >= if access == Access::Write { LATEST } else { 1 };
    // Most starts find nothing to do, and must not queue for the lock.
    let format = format_of(client)?;
    if is_ready(format) {
        return Ok(Ok(format));
    }
    let mut transaction = client.transaction()?;
    transaction.batch_execute(
"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('leanburn'))",
)?;
    let format = format_of(&mut transaction)?;
    if is_ready(format) {
        return Ok(Ok(format));
    }
    // An administrator may have made the schema, for a user who may not.
    if transaction.query("SELECT FROM pg_namespace WHERE nspname = 'leanburn'", &[])?.is_empty() {
        transaction.batch_execute("CREATE SCHEMA leanburn")?;
    }
    let own_tables = match format {
        0 => {
            "CREATE TABLE heartbeats (id TEXT PRIMARY KEY, heard_at TIMESTAMPTZ NOT NULL);
              CREATE TABLE format (version BIGINT NOT NULL); INSERT INTO format VALUES (0);"
        }
        // All at once, or a job that is saving could hold one table and wait for another.
        _ => "LOCK runs, epochs, windows, settings;",
    };
    let script = migration::script(format)
        .replace(" STRICT, WITHOUT ROWID", "")
        .replace(" INTEGER", " BIGINT")
        .replace(" REAL", " DOUBLE PRECISION");
    match transaction.batch_execute(&format!(
        "{own_tables} {script} {SHARE_NEW_TABLES} UPDATE format SET version = {LATEST}"
    )) {
        Err(error) if format > 0 && error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            Ok(Err(NotOwner(format)))
        }
        outcome => outcome.and_then(|()| transaction.commit()).map(|()| Ok(LATEST)),
    }
}

/// 0 if there are no tables yet.
fn format_of(client: &mut impl GenericClient) -> Result<i64, postgres::Error> {
    let query = "SELECT FROM pg_tables WHERE schemaname = 'leanburn' AND tablename = 'format'";
    if client.query(query, &[])?.is_empty() {
        return Ok(0);
    }
    client.query_one("SELECT version FROM format", &[])?.try_get(0)
}
