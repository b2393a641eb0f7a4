//! Stands in for a history whose address cannot be used, so that a training can go on without it.

use std::time::Duration;

use super::sql::{Access, Cell, Database, Row};
use crate::types::error::{Error, Result};

/// Fails at each use, with this cause and remedy.
pub struct Unusable(pub String);

impl Unusable {
    fn fail(&self) -> Result<()> {
        Err(Error::storage(format!("cannot use the history: {}", self.0)))
    }
}

impl Database for Unusable {
    fn name(&self) -> &str {
        "its server"
    }

    fn each(&self, _: &str, _: &[Cell], _: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        self.fail()
    }

    fn set_patience(&self, _: Duration) {}

    fn begin(&self, _: &str) -> Result<()> {
        self.fail()
    }

    fn end(&self, _: bool) -> Result<()> {
        self.fail()
    }

    fn prepare(&self, _: Access) -> Result<()> {
        self.fail()
    }
}
