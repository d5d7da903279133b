//! The program's buffers that will go to the pool when it releases them. The table is empty without `--reuse=buffers`.

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clmem_manager::raw::BufferShape;
use clmem_runtime::sync::{Locked, holds_a_lock};
use foldhash::HashMap;

use crate::cl::Mem;

#[derive(Clone, Copy)]
pub struct Loan {
    pub shape: BufferShape,
    /// What its context's `FollowedContext::epoch` was when it was made.
    pub epoch: u64,
    /// It came from the pool.
    pub is_recycled: bool,
    pub open_maps: u32,
}

#[derive(Default)]
pub struct Loans {
    has_had_any: AtomicBool,
    by_handle: Locked<HashMap<u64, Loan>>,
}

impl Loans {
    /// Returns the loan that had this handle, if its end went unseen.
    pub fn add(&self, buffer: Mem, loan: Loan) -> Option<Loan> {
        self.has_had_any.store(true, Relaxed);
        self.by_handle.with(|all| all.insert(buffer.raw(), loan))
    }

    /// Removes a loan if `is_over`, which runs under the lock so that the buffer cannot be lent again meanwhile.
    pub fn remove_if(&self, buffer: Mem, is_over: impl FnOnce() -> bool) -> Option<Loan> {
        self.by_handle.with(|all| match all.entry(buffer.raw()) {
            Entry::Occupied(entry) if is_over() => Some(entry.remove()),
            _ => None,
        })
    }

    pub fn with<T>(&self, buffer: Mem, work: impl FnOnce(&mut Loan) -> T) -> Option<T> {
        self.by_handle.with(|all| all.get_mut(&buffer.raw()).map(work))
    }

    pub fn has(&self, buffer: Mem) -> bool {
        self.has_had_any.load(Relaxed) && !holds_a_lock() && self.with(buffer, |_| ()).is_some()
    }
}
