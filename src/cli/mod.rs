//! The command line: flags that your own trainer can share with the examples.

pub(crate) mod command;
mod doctor;
mod flags;
mod measure;
mod restore;
mod self_test;

pub use flags::Flags;
