//! The small models and the data of the examples that are no image trainers.

// Each example uses only some of it.
#![allow(dead_code)]

pub mod fashion_mnist;
pub mod language_model;
pub mod silent;
pub mod small_cnn;
