//! Readers of CIFAR and of image folders, their augmentation, and the stages that feed a device.

pub(crate) mod buffers;
pub mod cifar;
pub mod cifar_files;
pub mod download;
pub mod feed;
pub(crate) mod image_file;
pub mod image_folder;
pub mod images;
