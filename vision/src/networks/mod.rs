//! Image classifiers.

#[doc(hidden)]
pub mod batch_norm;
#[doc(hidden)]
pub mod cpu;
pub mod layers;
pub mod network;
pub mod quicknet;
pub mod resnet;
pub mod shufflenet;
