//! Timers, energy meters and power limits, real and simulated, behind one trait.

pub mod counter;
pub mod energy_log;
pub mod helper;
pub mod host;
mod interface;
pub mod monitor;
pub mod node_reports;
mod nodes;
pub mod nvidia;
mod open;
pub mod rapl;
mod request;
pub mod selection;
pub mod simulated;
pub mod training_device;

pub use interface::{Device, Meter, NotSet, Work};
pub use open::{CONTROL_VARIABLE, allowed_control, cpu_meter, open};
pub use request::{Request, Subject, Warn};
