//! Everything in this crate that is particular to Linux, glibc and ELF.

mod dlsym;
mod heap;
mod imports;
mod library;
mod memory;
mod modules;
mod shrinking;
mod stderr;
mod supervisor;
mod system;
mod trace_file;

pub use clmem_manager::raw::{Uncancellable, keep_for_good, on_fork};
pub use dlsym::{dlsym_hook, real_dlsym};
pub use heap::{Heap, RESERVE_BYTES, has_room_for, sparse_table};
pub use imports::{Import, rebind_imports};
pub use library::Library;
pub use memory::{Claim, SharedMemory};
pub use modules::{Module, Role, loads_so_far};
pub use shrinking::keep_vendor_list_whole;
pub use stderr::{remember_stderr, stderr_has_room, write_stderr};
pub use supervisor::send_report_to_supervisor;
pub use system::*;
pub use trace_file::*;
