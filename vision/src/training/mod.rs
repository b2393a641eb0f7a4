//! The training step, its settings and checkpoints, and validation.

pub mod checkpoints;
pub mod inference;
pub mod loss_scale;
pub mod recipe;
pub mod settings;
pub mod trainee;
