//! The training step, its settings and checkpoints, and validation.

#[doc(hidden)]
pub mod checkpoints;
pub mod inference;
#[doc(hidden)]
pub mod loss_scale;
pub mod recipe;
pub mod settings;
pub mod trainee;
