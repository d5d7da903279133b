//! The maps that have not been unmapped, and the user events that have not been set.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use clmem_ledger::{Ledger, Member, Opening};
use clmem_runtime::sync::lock_briefly;

const FORGOTTEN: &str =
    "some maps or user events were not followed to their end, because a thread was paused inside clmem";

/// An entry of an `Open` table.
pub trait Entry {
    /// Takes back what the ledger counts as open for this entry.
    fn withdraw(&self, ledger: &Ledger);
}

/// The open maps of one address. Memory may stay mapped for good, so they count as open only if there are several.
#[derive(Default)]
pub struct OpenMaps(Vec<Opening>);

impl OpenMaps {
    pub fn all(&self) -> &[Opening] {
        &self.0
    }

    pub fn push(&mut self, ledger: &Ledger, map: Opening) {
        self.0.push(map);
        self.count_latest(ledger, 1);
    }

    pub fn pop(&mut self, ledger: &Ledger) {
        self.count_latest(ledger, -1);
        self.0.pop();
    }

    /// The first map is counted together with the second.
    fn count_latest(&self, ledger: &Ledger, change: i64) {
        let counted = match &self.0[..] {
            [] | [_] => &[],
            both @ [_, _] => both,
            [.., latest] => std::slice::from_ref(latest),
        };
        counted.iter().for_each(|&map| ledger.count_opening(map, change, 0));
    }
}

impl Entry for OpenMaps {
    fn withdraw(&self, ledger: &Ledger) {
        self.0.iter().filter(|_| self.0.len() > 1).for_each(|&map| ledger.count_opening(map, -1, 0));
    }
}

pub struct UserEvent {
    pub member: Member,
    /// This is set while a call waits for the event.
    pub opening: Option<Opening>,
    /// The calls that wait for it, and the different queues of those that are commands.
    pub waiters: u64,
    pub queues: Vec<u64>,
    pub is_released: bool,
}

impl UserEvent {
    /// Notes that nothing waits for the event any longer.
    pub fn settle(&mut self, ledger: &Ledger) {
        if let Some(opening) = self.opening.take() {
            ledger.count_opening(opening, -i64::from(!self.is_released), -i64::from(self.is_released));
        }
        (self.waiters, self.queues) = (0, Vec::new());
    }
}

impl Entry for UserEvent {
    fn withdraw(&self, ledger: &Ledger) {
        self.opening.filter(|_| !self.is_released).inspect(|&it| ledger.count_opening(it, -1, 0));
    }
}

/// A table that is usually empty, which a call can tell without its lock.
pub struct Open<K, V> {
    has_any: AtomicBool,
    /// A call has gone on without the lock, so an entry may be there although it has ended.
    has_missed_a_call: AtomicBool,
    entries: Mutex<BTreeMap<K, V>>,
}

/// A key is the memory object, or 0 for SVM, and the mapped address.
pub type Maps = Open<(u64, u64), OpenMaps>;
pub type UserEvents = Open<u64, UserEvent>;

impl<K, V> Default for Open<K, V> {
    fn default() -> Self {
        Open { has_any: AtomicBool::new(false), has_missed_a_call: AtomicBool::new(false), entries: Mutex::default() }
    }
}

impl<K, V: Entry> Open<K, V> {
    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.has_any.load(SeqCst)
    }

    /// `work` runs under a lock. If a paused thread holds that, `work` is skipped, and the table then starts afresh.
    /// That can lose a finding, but gives no false one.
    pub fn with<T>(&self, ledger: &Ledger, work: impl FnOnce(&mut BTreeMap<K, V>) -> T) -> Option<T> {
        let is_stuck = self.has_missed_a_call.load(SeqCst);
        let Some(mut entries) = (if is_stuck { self.entries.try_lock().ok() } else { lock_briefly(&self.entries) })
        else {
            self.has_missed_a_call.store(true, SeqCst);
            return None;
        };
        self.forget_if_stale(ledger, &mut entries);
        let result = work(&mut entries);
        self.forget_if_stale(ledger, &mut entries);
        self.has_any.store(!entries.is_empty(), SeqCst);
        Some(result)
    }

    fn forget_if_stale(&self, ledger: &Ledger, entries: &mut BTreeMap<K, V>) {
        if self.has_missed_a_call.load(SeqCst) && self.has_missed_a_call.swap(false, SeqCst) {
            std::mem::take(entries).values().for_each(|entry| entry.withdraw(ledger));
            ledger.add_note(FORGOTTEN);
        }
    }
}
