//! Decides when a manager writes its counts and trims the disk cache, and reports its stores to the observer.
//!
//! There is no background thread. Everything is written during one of the caller's own calls, or at exit.

use super::cache::DiskCache;
use super::counts::PendingCounts;
use super::entry::CacheEntry;
use crate::key::CacheKey;
use crate::lock;
use crate::observer::{ObservedSpan, Observer};
use clmem_os::heap::keep_for_good;
use clmem_os::thread::Uncancellable;
use clmem_os::{fork, process};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The shortest time between two writes of the counts that disk hits cause.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);
/// A trim reads the whole folder, so it follows only the first store and then one store in this many.
const STORES_PER_TRIM: u64 = 16;

pub(crate) struct Writer {
    pub disk: Option<DiskCache>,
    pub counts: PendingCounts,
    observer: &'static dyn Observer,
    stores: AtomicU64,
    stores_at_last_flush: AtomicU64,
    last_write: Mutex<Instant>,
}

impl Writer {
    pub fn new(disk: Option<DiskCache>, observer: &'static dyn Observer) -> &'static Self {
        let (counts, stores, stores_at_last_flush) = Default::default();
        let last_write = Mutex::new(Instant::now());
        let writer = keep_for_good(Box::new(Self { disk, counts, observer, stores, stores_at_last_flush, last_write }));
        // A flush touches only files, so it is safe even if the driver has already been torn down. A forked child
        // must not flush, because its counts are a copy of its parent's.
        process::at_exit(|_| {
            if !fork::is_child() {
                let _uncancellable = Uncancellable::begin();
                let _ = catch_unwind(AssertUnwindSafe(|| writer.flush()));
            }
        });
        writer
    }

    /// The cache, if it can take an entry. Ask this before fetching a binary, which can be slow.
    pub fn writable(&self) -> Option<&DiskCache> {
        let disk = self.disk.as_ref().filter(|disk| !disk.is_off())?;
        if !disk.accepts_entries() {
            self.observer.add("cache.store_failures", 1);
            return None;
        }
        Some(disk)
    }

    /// Replaces any entry under `key`. An entry without binaries counts as a failure.
    pub fn write(&self, disk: &DiskCache, key: &CacheKey, entry: &CacheEntry) {
        let _span = ObservedSpan::begin(self.observer, "cache store", entry.binary_bytes());
        let is_stored = !entry.binaries.is_empty() && disk.store(key, entry).is_ok();
        self.observer.add(if is_stored { "cache.stores" } else { "cache.store_failures" }, 1);
        if is_stored {
            self.trim_now_and_then(disk);
        }
        self.write_counts();
    }

    /// Notes that the program was built but not stored.
    pub fn write_marker(&self, disk: &DiskCache, key: &CacheKey) {
        if disk.mark(key).is_ok() {
            self.trim_now_and_then(disk);
        }
    }

    fn trim_now_and_then(&self, disk: &DiskCache) {
        if self.stores.fetch_add(1, Relaxed).is_multiple_of(STORES_PER_TRIM) {
            disk.trim();
        }
    }

    fn write_counts(&self) {
        if let (Some(disk), Some(counts)) = (&self.disk, self.counts.take()) {
            let _ = disk.add_counts(&counts);
        }
    }

    pub fn write_counts_if_due(&self) {
        let mut last_write = lock(&self.last_write);
        if last_write.elapsed() > COUNT_INTERVAL {
            *last_write = Instant::now();
            drop(last_write);
            self.write_counts();
        }
    }

    /// Writes the counts, and brings the folder within its limit if anything was stored since the last flush.
    pub fn flush(&self) {
        let Some(disk) = &self.disk else { return };
        self.write_counts();
        let stores = self.stores.load(Relaxed);
        if self.stores_at_last_flush.swap(stores, Relaxed) != stores {
            disk.trim();
        }
    }
}
