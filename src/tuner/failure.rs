//! How the user's code ended, in the state machine's terms.

use crate::decisions::training::Exit;
use crate::types::error::{BoxError, panic_text, with_causes};
use crate::types::record::RunRecord;
use crate::types::warning::{Warning, WarningKind};

/// What the user's code returned, or its panic.
pub type Attempt<T> = std::thread::Result<Result<T, BoxError>>;

/// The message of its error or panic.
pub fn cause_of<T>(attempt: &Attempt<T>) -> Option<String> {
    match attempt {
        Ok(Ok(_)) => None,
        Ok(Err(error)) => Some(with_causes(&**error)),
        Err(panic) => Some(panic_text(&**panic).to_owned()),
    }
}

/// burn has no type for running out of memory, so its message is all there is to go by.
pub fn exit_of<T>(attempt: &Attempt<T>) -> Exit {
    const SIGNS: [&str; 5] = [
        "out of device memory",
        "can't allocate buffer",
        "out of memory",
        "out_of_memory",
        "resource_exhausted",
    ];
    match cause_of(attempt).map(|cause| cause.to_lowercase()) {
        None => Exit::Returned,
        Some(cause) if SIGNS.iter().any(|sign| cause.contains(sign)) => Exit::OutOfMemory,
        Some(_) => Exit::Failed,
    }
}

pub fn fallback_warning<T>(run: &RunRecord, attempt: &Attempt<T>) -> Warning {
    let message = format!(
        "run {} failed at batch size {}, which the tuner chose, so the model is trained at \
         another. The cause: {}",
        run.number,
        run.batch_size,
        cause_of(attempt).unwrap_or_default()
    );
    Warning::new(WarningKind::SizeFailed, message)
}
