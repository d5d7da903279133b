//! Kernels: what their arguments are set to, and which come from a cached program.

use std::collections::BTreeMap;
use std::sync::Arc;

use clmem_ledger::{Kind, Known, Ledger};
use clmem_runtime::sync::{Locked, holds_a_lock};
use clmem_runtime::trace::{Line, Numeric};

use super::programs::CachedProgram;
use crate::cl::Kernel;

const SHARDS: usize = 16;

#[derive(Clone, Default)]
pub struct KernelInfo {
    /// `None` for a kernel that was made before clmem attached.
    pub serial: Option<u64>,
    /// For each argument that is an object, its handle and what the ledger knew of it when it was set.
    pub objects: BTreeMap<u32, (u64, Known)>,
    pub description: Option<Description>,
}

/// A kernel as a trace shows it. It is kept as JSON, so that a launch only has to copy it.
#[derive(Clone)]
pub struct Description {
    /// The members of `launch` that never change.
    pub json: Line,
    pub static_local_bytes: u64,
    pub arguments: Vec<TracedArgument>,
}

#[derive(Clone)]
pub struct TracedArgument {
    pub parameter: Option<Declaration>,
    /// A JSON object without its closing brace. What comes before `value_at` never changes.
    pub json: Line,
    pub value_at: usize,
    pub local_bytes: usize,
}

/// An argument as the kernel's source declares it.
#[derive(Clone)]
pub struct Declaration {
    pub name: String,
    pub type_name: String,
    /// `global`, `local`, `constant` or `private`.
    pub space: &'static str,
    pub numeric: Option<Numeric>,
}

/// A kernel's cached program, and the number of references to the kernel. They are counted here because the driver's
/// count includes queued commands, and the ledger's stops after an internal fault.
type Cached = (Arc<CachedProgram>, u32);

#[derive(Default)]
pub struct Kernels {
    shards: [Locked<foldhash::HashMap<Kernel, KernelInfo>>; SHARDS],
    /// This has a lock of its own, because it has to stay right for a call from a signal handler too.
    cached: Locked<foldhash::HashMap<Kernel, Cached>>,
}

impl Kernels {
    fn shard(&self, kernel: Kernel) -> &Locked<foldhash::HashMap<Kernel, KernelInfo>> {
        &self.shards[(kernel.raw() >> 6) as usize % SHARDS]
    }

    /// `work` runs under a lock.
    #[inline]
    pub fn with<T>(&self, ledger: &Ledger, kernel: Kernel, work: impl FnOnce(&mut KernelInfo) -> T) -> T {
        let serial = ledger.lookup(Kind::Kernel, kernel.key()).map(|known| known.serial);
        self.shard(kernel).with(|kernels| {
            let info = kernels.entry(kernel).or_default();
            // The address may have belonged to an earlier kernel.
            if info.serial != serial {
                *info = KernelInfo { serial, ..KernelInfo::default() };
            }
            work(info)
        })
    }

    /// A copy of the values in `KernelInfo::objects`, which can be gone through without the lock.
    pub fn object_arguments(&self, ledger: &Ledger, kernel: Kernel) -> Vec<(u64, Known)> {
        self.with(ledger, kernel, |info| info.objects.values().copied().collect())
    }

    /// A clone starts with the arguments of its original.
    pub fn copy(&self, ledger: &Ledger, original: Kernel, clone: Kernel) {
        if !holds_a_lock() {
            let copy = self.with(ledger, original, |info| info.clone());
            self.with(ledger, clone, |info| *info = KernelInfo { serial: info.serial, ..copy });
        }
    }

    /// Call it before the last release, after which the address may be another kernel's. If a signal handler has
    /// interrupted clmem, the entry stays until then.
    pub fn forget(&self, kernel: Kernel) {
        if !holds_a_lock() {
            self.shard(kernel).with(|kernels| kernels.remove(&kernel));
        }
    }

    pub fn cached_program(&self, kernel: Kernel) -> Option<Arc<CachedProgram>> {
        self.cached.with(|kernels| Some(kernels.get(&kernel)?.0.clone()))
    }

    /// Enters a new kernel of a cached program, with one reference.
    pub fn add_cached(&self, kernel: Kernel, program: Arc<CachedProgram>) {
        // A stale entry is dropped after the lock, because that may call the driver.
        let _stale = self.cached.with(|kernels| kernels.insert(kernel, (program, 1)));
    }

    pub fn retain_cached(&self, kernel: Kernel) {
        self.cached.with(|kernels| {
            if let Some((_, references)) = kernels.get_mut(&kernel) {
                *references += 1;
            }
        });
    }

    /// If that was the last reference to a kernel of a cached program, this forgets the kernel and returns the program.
    pub fn release_cached(&self, kernel: Kernel) -> Option<Arc<CachedProgram>> {
        self.cached.with(|kernels| {
            let (_, references) = kernels.get_mut(&kernel)?;
            *references -= 1;
            if *references == 0 { Some(kernels.remove(&kernel)?.0) } else { None }
        })
    }
}
