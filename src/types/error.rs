//! The crate's one error type.

use std::fmt;

use super::flag_names::for_user;

/// Any error. A training closure returns this, so `?` works on whatever it calls.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong and what to do about it. If the training closure failed, its error is the
/// [`source`](std::error::Error::source).
#[derive(thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: Kind,
    message: String,
    #[source]
    cause: Option<BoxError>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Input,
    Storage,
    /// A fault of the storage that may pass by itself.
    Outage,
    Device,
    NotReached,
    Training,
}

impl Error {
    /// The job, a flag or a file was refused.
    pub fn is_invalid_input(&self) -> bool {
        self.kind == Kind::Input
    }

    /// The results folder or the history cannot be used.
    pub fn is_storage(&self) -> bool {
        matches!(self.kind, Kind::Storage | Kind::Outage)
    }

    /// A GPU that was asked for cannot be used.
    pub fn is_device(&self) -> bool {
        self.kind == Kind::Device
    }

    /// No batch size reached the target.
    pub fn is_target_not_reached(&self) -> bool {
        self.kind == Kind::NotReached
    }

    /// The error that the training closure returned, if that is what ended the training.
    pub fn training_error(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.cause.as_deref()
    }

    pub(crate) fn input(message: impl Into<String>) -> Error {
        Error::new(Kind::Input, message)
    }

    pub(crate) fn storage(message: impl Into<String>) -> Error {
        Error::new(Kind::Storage, message)
    }

    pub(crate) fn outage(message: impl Into<String>) -> Error {
        Error::new(Kind::Outage, message)
    }

    pub(crate) fn is_outage(&self) -> bool {
        self.kind == Kind::Outage
    }

    pub(crate) fn device(message: impl Into<String>) -> Error {
        Error::new(Kind::Device, message)
    }

    pub(crate) fn not_reached(message: impl Into<String>) -> Error {
        Error::new(Kind::NotReached, message)
    }

    /// Wraps the closure's error, unless it is one of ours on its way back out.
    pub(crate) fn training(cause: BoxError) -> Error {
        match cause.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(cause) => Error {
                kind: Kind::Training,
                message: format!("training failed: {}", with_causes(&*cause)),
                cause: Some(cause),
            },
        }
    }

    fn new(kind: Kind, message: impl Into<String>) -> Error {
        Error { kind, message: for_user(message.into()), cause: None }
    }
}

/// `main` prints a returned error with `Debug`, so that shows the message too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// An error's text, followed by that of each error beneath it.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let mut texts = Vec::from_iter(chain.map(ToString::to_string));
    // Many errors repeat their source's text.
    texts.dedup_by(|cause, error| error.ends_with(cause.as_str()));
    texts.join(": ")
}

/// The text that a panic was raised with.
pub fn panic_text(payload: &(dyn std::any::Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("a panic")
}
