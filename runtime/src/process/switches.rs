//! The options that can change while the process runs.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

const NO_LIMIT: u64 = u64::MAX;

#[derive(Default)]
pub struct Switches {
    is_stopped: AtomicBool,
    /// The most bytes that a device may hold, or `NO_LIMIT`.
    limit: AtomicU64,
    reuse: AtomicU32,
    /// Every part of reuse that has ever been on.
    has_reused: AtomicU32,
}

impl Switches {
    pub(super) fn new(limit: Option<u64>) -> Switches {
        Switches { limit: AtomicU64::new(limit.unwrap_or(NO_LIMIT)), ..Switches::default() }
    }

    pub(super) fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
    }

    /// Calls are no longer counted after an internal fault, nor in the child of a fork, which has its own `Process`.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(SeqCst)
    }

    #[inline]
    pub fn limit(&self) -> Option<u64> {
        Some(self.limit.load(SeqCst)).filter(|&limit| limit != NO_LIMIT)
    }

    pub(super) fn set_limit(&self, limit: Option<u64>) {
        self.limit.store(limit.unwrap_or(NO_LIMIT), SeqCst);
    }

    /// Returns the previous setting.
    pub(super) fn set_reuse(&self, what: u32) -> u32 {
        self.has_reused.fetch_or(what, SeqCst);
        self.reuse.swap(what, SeqCst)
    }

    /// The setting of reuse, unless that has never been switched on.
    #[inline(always)]
    pub fn reuse_setting(&self) -> Option<u32> {
        self.has_reused(u32::MAX).then(|| self.reuse.load(Relaxed))
    }

    #[inline(always)]
    pub fn has_reused(&self, what: u32) -> bool {
        self.has_reused.load(Relaxed) & what != 0
    }

    /// Whether new requests for this are answered from what the manager keeps. After an internal fault none are.
    pub fn reuses(&self, what: u32) -> bool {
        self.reuse.load(Relaxed) & what != 0 && !self.is_stopped()
    }
}
