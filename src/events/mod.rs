//! The bus that carries events to handlers, and the handlers that show them.

mod bus;
pub mod console;
pub mod trace;

pub use bus::{Events, HandlerId, Hold};
