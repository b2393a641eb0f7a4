//! Plain values shared by every other layer. Nothing here touches the outside world.

pub mod error;
pub mod event;
pub mod job;
pub mod record;
pub mod recording;
pub mod settings;
pub mod target;
pub mod text;
pub mod units;
