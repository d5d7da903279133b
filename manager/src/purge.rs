//! Releases what the manager keeps, and reports what was freed and which contexts are still held by others.

use crate::contexts::Persistent;
use crate::error::check_not_forked;
use crate::observer::ObservedSpan;
use crate::policy::Policy;
use crate::{Error, Removed, Result};
use clmem_opencl::Context;
use serde::Serialize;
use std::ffi::c_void;
use std::sync::Arc;

/// What to purge. Combine with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Purge(u32);

impl Purge {
    /// Built programs in memory. It also calls the hooks.
    pub const KERNELS: Self = Self(1);
    /// Buffers that wait in the pool.
    pub const POOL: Self = Self(2);
    /// Contexts and queues, with their kernels and pool, which would keep them alive.
    pub const CONTEXTS: Self = Self(4);
    /// Entries of the disk cache.
    pub const DISK: Self = Self(8);
    pub const ALL: Self = Self(15);

    /// From the C ABI's `CLMEM_PURGE_*` bits.
    pub fn from_bits(bits: u32) -> Result<Self> {
        if bits & !Self::ALL.0 != 0 {
            let message = format!("cannot purge {bits}: add up KERNELS (1), POOL (2), CONTEXTS (4) and DISK (8)");
            return Err(Error::Invalid(message));
        }
        Ok(Self(bits))
    }

    pub const fn bits(self) -> u32 {
        self.0
    }

    /// Whether the two have anything in common.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl std::ops::BitOr for Purge {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a purge let go of, and what it could not free.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Purged {
    pub programs: u64,
    pub buffers: u64,
    pub buffer_bytes: u64,
    /// Contexts that the manager let go of. Those in `pinned` still exist.
    pub contexts: u64,
    /// Those of `contexts` that no longer exist.
    pub freed_contexts: u64,
    pub disk: Removed,
    /// Hooks that were called.
    pub hooks: u64,
    /// Bytes that callers have acquired from the pool and still hold.
    pub in_use_bytes: u64,
    /// Contexts that this purge or an earlier one let go of, and that something else keeps alive.
    pub pinned: Vec<Pinned>,
}

/// A context that still exists after a purge, because something else holds it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pinned {
    /// The address of its handle.
    pub context: usize,
    pub device: String,
    /// Bytes that callers have acquired from its pool and still hold.
    pub in_use_bytes: u64,
}

impl Policy {
    /// Purges everything, or what belongs to one context, which may be any pointer.
    pub fn purge(&self, what: Purge, context: Option<*mut c_void>) -> Result<Purged> {
        check_not_forked()?;
        let _span = ObservedSpan::begin(self.observer, "purge", 0);
        let info = context.map(|context| self.contexts.find(context)).transpose()?.map(|found| found.0);
        let only = info.as_ref().map(|info| info.context);
        let kernels = what.intersects(Purge::KERNELS | Purge::CONTEXTS);
        let mut purged = Purged::default();
        // The hooks run first, because other libraries' caches may be what keeps a context alive.
        if kernels {
            purged.hooks = self.hooks.call(only.map_or(std::ptr::null_mut(), Context::pointer));
        }
        if what.intersects(Purge::DISK) && only.is_none() {
            // The file of counts is about to be deleted, so the counts that have not reached it are discarded too.
            self.programs.writer.counts.take();
        } else if kernels || what.intersects(Purge::DISK) {
            self.programs.writer.flush();
        }
        let held = self.contexts.held(only);
        if kernels {
            purged.programs = held.iter().map(|kept| kept.programs.clear() as u64).sum();
        }
        let retire = |kept: &_| what.intersects(Purge::CONTEXTS) && self.contexts.retire(kept);
        let retired: Vec<_> = held.into_iter().filter(retire).collect();
        purged.contexts = retired.len() as u64;
        if what.intersects(Purge::POOL | Purge::CONTEXTS) {
            (purged.buffers, purged.buffer_bytes) = self.pool.drain(only);
        }
        // The programs and idle buffers are gone by now, so a context that survives its release is held by others.
        let mut pinned = self.contexts.pinned();
        for kept in retired {
            let info = kept.info.clone();
            if kept.release(self.own, || self.pool.lent_bytes(Some(info.context)) > 0) {
                pinned.retain(|other| !Arc::ptr_eq(other, &info));
                pinned.push(info);
            } else {
                purged.freed_contexts += 1;
            }
        }
        if what.intersects(Purge::DISK)
            && let Some(disk) = self.disk()
        {
            purged.disk = info.map_or_else(|| disk.purge(), |one| disk.purge_target(&one.target));
        }
        pinned.retain(|old| old.exists() && only.is_none_or(|only| only == old.context));
        purged.in_use_bytes = self.pool.lent_bytes(only);
        purged.pinned.extend(pinned.iter().map(|old| Pinned {
            context: old.context.raw() as usize,
            device: old.target.info.name.clone(),
            in_use_bytes: self.pool.lent_bytes(Some(old.context)),
        }));
        Ok(purged)
    }

    /// Lets go of one context. Unlike a purge, this calls no hook and waits for nothing.
    pub fn give_up(&self, kept: Arc<Persistent>) {
        if self.contexts.retire(&kept) {
            let info = kept.info.clone();
            self.pool.drain(Some(info.context));
            drop(kept);
            // If the context is gone now, note that, so that the list of retired contexts can forget it.
            info.check_exists();
        }
    }

    /// Writes the counts and releases everything. The next request starts afresh.
    pub fn shutdown(&self) -> Result<Purged> {
        self.purge(Purge::CONTEXTS, None)
    }
}
