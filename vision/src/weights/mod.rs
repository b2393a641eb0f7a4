//! Model files, in burn's format and in torch's.

pub mod model_file;
mod torch_weights;
