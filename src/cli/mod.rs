//! The command line: flags that your own trainer can share with the examples.

pub(crate) mod command;
mod doctor;
mod export;
mod flags;
mod helper;
mod history;
mod measure;
mod node;
mod output;
mod replay;
mod report;
mod restore;
mod results;
mod run;
mod self_test;
mod submit;

pub use flags::Flags;
