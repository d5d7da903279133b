//! The maps that have not been unmapped, and the user events that have not been set.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clmem_ledger::{Member, Obligation};

use crate::sync::{Locked, holds_a_lock};

pub struct UserEvent {
    pub member: Member,
    /// This is set once a call waits for the event.
    pub obligation: Option<Obligation>,
    pub is_released: bool,
}

/// A table that is usually empty, which a call can tell without its lock.
pub struct Open<K, V> {
    has_any: AtomicBool,
    entries: Locked<BTreeMap<K, V>>,
}

/// A key is the memory object, or 0 for SVM, and the mapped address. One address can be mapped several times.
pub type Maps = Open<(u64, u64), Vec<Obligation>>;
pub type UserEvents = Open<u64, UserEvent>;

impl<K, V> Default for Open<K, V> {
    fn default() -> Self {
        Open { has_any: AtomicBool::new(false), entries: Locked::new(BTreeMap::new()) }
    }
}

impl<K, V> Open<K, V> {
    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// `work` runs under a lock. It is skipped if a signal handler has interrupted clmem.
    pub fn with<T>(&self, work: impl FnOnce(&mut BTreeMap<K, V>) -> T) -> Option<T> {
        let work = |entries: &mut BTreeMap<K, V>| {
            let result = work(entries);
            self.has_any.store(!entries.is_empty(), Relaxed);
            result
        };
        (!holds_a_lock()).then(|| self.entries.with(work))
    }
}
