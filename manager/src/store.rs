//! Writes built programs and counts to the disk cache, on the caller's thread and during the caller's own call.

use crate::disk::{DiskCache, Entry, Tally};
use crate::key::Key;
use crate::lock;
use crate::observer::{Observer, Span};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How often, at most, hits make a running process add its counts to the folder's.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);
/// A trim reads the whole folder, so only the first store and then one in this many does it.
const STORES_PER_TRIM: u64 = 16;

pub(crate) struct Store {
    pub disk: Option<DiskCache>,
    pub tally: Tally,
    observer: &'static dyn Observer,
    stores: AtomicU64,
    stores_at_last_flush: AtomicU64,
    last_count: Mutex<Instant>,
}

impl Store {
    pub fn new(disk: Option<DiskCache>, observer: &'static dyn Observer) -> &'static Self {
        let (tally, stores, stores_at_last_flush) = Default::default();
        let last_count = Mutex::new(Instant::now());
        let store: &Self =
            Box::leak(Box::new(Self { disk, tally, observer, stores, stores_at_last_flush, last_count }));
        clmem_os::process::at_exit(|_| store.flush_at_exit());
        store
    }

    /// It only uses files, so it does not matter how much of a driver has been destroyed by then.
    fn flush_at_exit(&self) {
        if !clmem_os::fork::is_child() {
            let _uncancellable = clmem_os::thread::Uncancellable::begin();
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.flush()));
        }
    }

    /// The folder, if an entry has a chance there. It is asked first, so that no binary is fetched in vain.
    pub fn writable(&self) -> Option<&DiskCache> {
        let disk = self.disk.as_ref().filter(|disk| !disk.is_off())?;
        if !disk.accepts_entries() {
            self.observer.add("cache.store_failures", 1);
            return None;
        }
        Some(disk)
    }

    /// Replaces any entry under `key`. An entry without binaries counts as a failure.
    pub fn write(&self, disk: &DiskCache, key: &Key, entry: &Entry) {
        let _span = Span::begin(self.observer, "cache store", entry.binaries.iter().map(Vec::len).sum());
        let is_stored = !entry.binaries.is_empty() && disk.store(key, entry).is_ok();
        self.observer.add(if is_stored { "cache.stores" } else { "cache.store_failures" }, 1);
        if is_stored {
            self.trim_now_and_then(disk);
        }
        disk.record(&self.tally);
    }

    /// Notes that the program was built and not stored.
    pub fn write_marker(&self, disk: &DiskCache, key: &Key) {
        if disk.mark(key).is_ok() {
            self.trim_now_and_then(disk);
        }
    }

    fn trim_now_and_then(&self, disk: &DiskCache) {
        if self.stores.fetch_add(1, Relaxed).is_multiple_of(STORES_PER_TRIM) {
            disk.trim();
        }
    }

    /// Writes the counts, if that was last done a while ago.
    pub fn counts_changed(&self) {
        let mut last_count = lock(&self.last_count);
        if last_count.elapsed() > COUNT_INTERVAL {
            *last_count = Instant::now();
            drop(last_count);
            self.disk.iter().for_each(|disk| disk.record(&self.tally));
        }
    }

    /// Writes the counts, and brings the folder within its limit if it has been added to.
    pub fn flush(&self) {
        let Some(disk) = &self.disk else { return };
        disk.record(&self.tally);
        let stores = self.stores.load(Relaxed);
        if self.stores_at_last_flush.swap(stores, Relaxed) != stores {
            disk.trim();
        }
    }
}
