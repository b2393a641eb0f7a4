//! The command line: flags that your own trainer can share with the examples.

mod flags;

pub use flags::Flags;
