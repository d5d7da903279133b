//! Everything that is particular to Linux and glibc.

mod files;
mod modules;
mod process;

pub use files::*;
pub use modules::*;
pub use process::*;
