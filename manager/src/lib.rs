//! Persistent OpenCL contexts, a program cache and a buffer pool.
//!
//! Start at `Manager`, which hands out [opencl3](https://docs.rs/opencl3) objects.

mod backing;
mod config;
mod contexts;
mod devices;
mod disk;
mod driver;
mod error;
mod hooks;
mod info;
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
mod slow_binaries;

pub use config::Config;
pub use devices::{DeviceInfo, DeviceKind, devices};
pub use disk::{CacheStats, DiskCache, EntryInfo, Removed};
pub use error::{Error, Result};
pub use hooks::HookId;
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
    pub use crate::contexts::{Details, Handles, Persistent, on_context_error};
    pub use crate::driver::{Handle, Reference, Table};
    pub use crate::hooks::Hooks;
    pub use crate::key::Input;
    pub mod info {
        pub use crate::info::*;
    }
    pub use crate::backing::{Recorder, Usage};
    pub use crate::loader::{loader, open_loader};
    pub use crate::observer::Silent;
    pub use crate::policy::Policy;
    pub use crate::programs::{Built, Origin, Request};
}

/// Locks a mutex. Every critical section leaves its data whole, so poison means nothing here.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
