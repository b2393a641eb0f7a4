//! One connection, on a thread of its own. A server that hangs then costs the training only a
//! timeout, and the client's runtime never meets one that the user's program has.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use postgres::Client;
use postgres::error::SqlState;
use postgres::types::{ToSql, Type};

use super::address::Address;
use crate::history::sql::Cell;
use crate::types::error::with_causes;

type Task = Box<dyn FnOnce(Result<&mut Client, &postgres::Error>) + Send>;

/// Dropping it closes the connection, which rolls back an open transaction.
pub struct Link(Sender<Task>);

pub enum Fault {
    Silent,
    /// It is down, full, or on its way up or down.
    Away(String),
    Failed(String),
}

impl Fault {
    fn of(error: &postgres::Error) -> Fault {
        let cause =
            std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
        // TLS tells of a bad certificate as invalid data.
        let is_unreachable = cause.is_some_and(|cause| cause.kind() != io::ErrorKind::InvalidData);
        let is_passing = error.code().is_some_and(|code| {
            code.code().starts_with("57P") || *code == SqlState::TOO_MANY_CONNECTIONS
        });
        let kind = if is_unreachable || is_passing || error.is_closed() {
            Fault::Away
        } else {
            Fault::Failed
        };
        let of_tls = cause.and_then(|cause| cause.get_ref()?.downcast_ref::<rustls::Error>());
        match of_tls {
            Some(rustls::Error::InvalidCertificate(_)) => {
                kind(format!("{}. {}", with_causes(error), super::tls::CERTIFICATE_REMEDY))
            }
            _ => kind(with_causes(error)),
        }
    }
}

impl Link {
    pub fn open(address: &Address) -> Link {
        let (sender, tasks) = mpsc::channel::<Task>();
        let Address { config, tls, .. } = address.clone();
        // With no thread the channel is closed, which the first call reports.
        let _ = std::thread::Builder::new().name("leanburn-store".into()).spawn(move || {
            let mut client = config.connect(tls);
            tasks.into_iter().for_each(|task| task(client.as_mut().map_err(|error| &*error)));
        });
        Link(sender)
    }

    pub fn call<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce(&mut Client) -> Result<T, postgres::Error> + Send + 'static,
    ) -> Result<T, Fault> {
        let (sender, answer) = mpsc::channel();
        let task: Task = Box::new(move |client| {
            let client = client.map_err(Fault::of);
            let _ = sender
                .send(client.and_then(|client| work(client).map_err(|error| Fault::of(&error))));
        });
        self.0.send(task).map_err(|_| Fault::Failed("no thread could be started for it".into()))?;
        answer.recv_timeout(patience).map_err(|_| Fault::Silent)?
    }
}

/// The names of the columns, and the rows.
pub fn query(
    client: &mut Client,
    sql: &str,
    values: &[Cell],
) -> Result<(Vec<String>, Vec<Vec<Cell>>), postgres::Error> {
    let values: Vec<(&(dyn ToSql + Sync), Type)> = values
        .iter()
        .map(|cell| -> (&(dyn ToSql + Sync), Type) {
            match cell {
                Cell::Whole(number) => (number, Type::INT8),
                Cell::Real(number) => (number, Type::FLOAT8),
                Cell::Text(text) => (text, Type::TEXT),
            }
        })
        .collect();
    let rows = client.query_typed(&sql.replace('?', "$"), &values)?;
    let columns = rows
        .first()
        .map_or(&[][..], |row| row.columns())
        .iter()
        .map(|column| column.name().to_owned())
        .collect();
    let cells = |row: postgres::Row| {
        let cell = |(place, column): (usize, &postgres::Column)| match *column.type_() {
            Type::INT8 => row.try_get(place).map(Cell::Whole),
            Type::FLOAT8 => row.try_get(place).map(Cell::Real),
            Type::TEXT => row.try_get(place).map(Cell::Text),
            _ => Ok(Cell::Text(None)),
        };
        row.columns().iter().enumerate().map(cell).collect()
    };
    Ok((columns, rows.into_iter().map(cells).collect::<Result<_, _>>()?))
}
