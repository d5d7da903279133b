//! Persistent OpenCL contexts, a program cache and a buffer pool.
//!
//! Start at `Manager`, which hands out [opencl3](https://docs.rs/opencl3) objects.

// A map of the crate. A file imports only from its own line and the lines below it.
//
//   safe.rs        the public `Manager`, in opencl3's types
//   purge.rs       `Policy`'s methods that release what is kept
//   backing.rs     `Policy`'s methods that give cached builds to an unmodified application
//   policy.rs      `Policy`, the manager over raw handles; start reading here
//   pool/          the buffer pool
//   contexts/      the persistent contexts
//   programs/      the program cache: memory, then disk, then the compiler
//   disk/          the cache's files
//   key/           what identifies a build: source, headers, options, device and environment
//   selector.rs    from text such as "gpu:1" to one of the devices that devices.rs lists
//   loader.rs      the table of the system's OpenCL functions
//   config.rs, observer.rs, miss.rs, error.rs
//
// Lock order. A thread holds at most one mutex at a time, and none while it calls the driver, the observer or a hook,
// because those may call back into the manager. Dropping an `Owned` or a `Counted` makes such a call, so they are
// moved out and dropped after the guard. Slow work that threads share, such as creating a context or building a
// program, runs inside a `OnceCell` of that one object. That work may take a mutex, but no thread waits for a cell
// while it holds one.

mod backing;
mod config;
mod contexts;
mod devices;
mod disk;
mod error;
mod key;
mod loader;
mod miss;
mod observer;
mod policy;
mod pool;
mod programs;
mod purge;
#[cfg(feature = "opencl3")]
mod safe;
mod selector;

pub use clmem_runtime::purge_hooks::HookId;
pub use config::Config;
pub use devices::{DeviceInfo, DeviceKind, devices};
pub use disk::{CacheStats, DiskCache, EntryInfo, Removed};
pub use error::{Error, Result};
pub use observer::Observer;
pub use purge::{Pinned, Purge, Purged};
#[cfg(feature = "opencl3")]
pub use {
    opencl3,
    safe::{Manager, Session, SharedProgram},
};

/// The manager over raw handles, for clmem's own layer and C ABI. It may change in any release.
#[doc(hidden)]
pub mod raw {
    pub use crate::contexts::{Details, Persistent, on_context_error};
    pub use crate::key::ProgramCode;
    pub use crate::loader::{loader, open_loader};
    pub use crate::observer::Silent;
    pub use crate::policy::{Handles, Policy};
    pub use crate::pool::{BufferShape, BufferUsers, Readiness, Released, Taken};
    pub use crate::programs::{BuildOrigin, BuildRecorder, Built, ProgramRequest, ProgramSharing};
    pub use clmem_opencl::{DispatchTable, Handle, Owned, Queue};
}

/// Locks a mutex. Poisoning is ignored, because no code here can panic while its data is half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
