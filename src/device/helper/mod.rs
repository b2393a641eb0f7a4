//! The client's side of `leanburn helper`, which sets limits and reads RAPL for users without root.

pub mod client;
pub mod limiter;
#[doc(hidden)]
pub mod protocol;
pub mod rapl;
