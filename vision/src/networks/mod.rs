//! Image classifiers.

pub mod batch_norm;
pub mod cpu;
pub mod layers;
pub mod network;
pub mod quicknet;
pub mod resnet;
pub mod shufflenet;
