//! Plain values that every other folder shares. Nothing here touches the outside world.

pub mod budget;
pub mod column;
pub mod error;
pub mod event;
pub mod flag_names;
pub mod framework;
pub mod goal;
pub mod job;
pub mod metric;
pub mod options;
pub mod reading;
pub mod reason;
pub mod record;
pub mod recording;
pub mod refusal;
pub mod setting;
pub mod store;
pub mod tables;
pub mod target;
pub mod tasks;
pub mod text;
pub mod units;
pub mod warning;
