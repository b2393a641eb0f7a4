//! The command line: flags that your own trainer can share with the examples.

pub(crate) mod command;
mod doctor;
mod flags;
mod history;
mod measure;
mod replay;
mod restore;
mod self_test;

pub use flags::Flags;
