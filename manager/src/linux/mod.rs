//! Everything that is particular to Linux and glibc.

mod files;
mod fork;
pub mod loaded;
mod modules;
mod process;
mod unloading;

pub use files::*;
pub use fork::on_fork;
pub use modules::*;
pub use process::*;
