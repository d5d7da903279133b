//! Makes the manager, and keeps its counters in the ledger.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use clmem_ledger::{Key, Kind};
use clmem_manager::raw::{Policy, Queue};
use clmem_manager::{CacheStats, Config, DiskCache, Error, Observer, Result};
use clmem_report::settings::Settings;
use clmem_runtime::process;
use clmem_runtime::purge_hooks::HOOKS;
use clmem_runtime::trace::{SpanKind, Tracer};

use super::routes::open_routes;
use crate::cl::EntryPoints;
use crate::state::was_forked_from_opencl;

static MANAGER: OnceLock<&'static Policy> = OnceLock::new();

thread_local! {
    /// The size of the buffer that is being recycled. The manager opens that span before it has looked the buffer up.
    static RECYCLED_BYTES: Cell<u64> = const { Cell::new(0) };
}

/// Keeps the manager's counters in the ledger, where they outlive a crash, and passes its spans on.
struct LedgerObserver;

fn tracer() -> Option<&'static Tracer> {
    process::existing()?.tracer
}

/// Changes one of the manager's counters.
pub(crate) fn count(counter: &'static str, change: i64) {
    process::existing().inspect(|process| process.count(counter, change));
    tracer().inspect(|tracer| tracer.count(counter, change));
}

impl Observer for LedgerObserver {
    fn add(&self, counter: &'static str, change: i64) {
        count(counter, change);
    }

    fn begin(&self, span: &'static str, bytes: u64) {
        tracer().inspect(|tracer| tracer.begin(SpanKind::Own, span, bytes.max(RECYCLED_BYTES.take())));
    }

    fn end(&self, _span: &'static str, bytes: u64) {
        tracer().inspect(|tracer| tracer.end(bytes));
    }

    fn context_serial(&self, address: usize) -> Option<u64> {
        let known = process::existing()?.ledger.lookup(Kind::Context, Key::opencl(address as u64))?;
        known.alive.then_some(known.serial)
    }
}

/// The settings are read when they are first needed, so that a script can call `setenv` after clmem has been loaded.
pub(super) fn config() -> Config {
    Config::from_settings(&Settings::from_env().0)
}

/// The manager, if anything has needed it. It is an error in the child of a process that had used OpenCL.
pub fn existing() -> Result<Option<&'static Policy>> {
    if clmem_os::fork::is_child() || was_forked_from_opencl() {
        return Err(Error::Forked);
    }
    Ok(MANAGER.get().copied())
}

/// The manager, made now if need be. That starts the loader.
pub(crate) fn get(entry_points: EntryPoints) -> Result<&'static Policy> {
    // An existing manager's routes are opened too, in case their loader has been unloaded.
    let (existing, routes) = (existing()?, open_routes());
    if let Some(manager) = existing {
        return Ok(manager);
    }
    let routes = routes.ok_or_else(|| Error::NoLoader("libOpenCL.so.1 was not found".into()))?;
    let [own, caller] = routes.map(|route| route.table_for_manager(entry_points));
    // SAFETY: both tables lead to one loader, whose functions any thread may call.
    let made = unsafe { Policy::new(own, caller, config(), &LedgerObserver, &HOOKS) }?;
    // A manager that loses this race has made nothing yet.
    Ok(MANAGER.get_or_init(|| made))
}

/// Gives a buffer back to the manager's pool.
pub fn recycle(manager: &Policy, buffer: *mut c_void, queues: &[Queue]) -> Result<()> {
    if let Some(process) = process::existing().filter(|process| process.tracer.is_some()) {
        let known = process.ledger.lookup(Kind::Buffer, Key::opencl(buffer.addr() as u64)).filter(|known| known.alive);
        RECYCLED_BYTES.set(known.map_or(0, |known| known.bytes));
    }
    manager.recycle(buffer, queues)
}

/// The figures of the disk cache that the manager uses, or would use if it were made now.
pub(crate) fn disk_stats() -> Option<CacheStats> {
    match existing().ok().flatten() {
        Some(manager) => manager.disk().map(DiskCache::stats),
        None => DiskCache::new(&config()).as_ref().map(DiskCache::stats),
    }
}

/// Notes the size of the disk cache for a report. It reads the whole folder.
pub(crate) fn survey_disk() {
    static NOTED: [AtomicI64; 2] = [const { AtomicI64::new(0) }; 2];
    let Some(stats) = existing().ok().flatten().and_then(Policy::disk).map(DiskCache::stats) else { return };
    let figures = [("cache.disk_entries", stats.entries as i64), ("cache.disk_bytes", stats.bytes as i64)];
    for ((counter, now), noted) in figures.into_iter().zip(&NOTED) {
        LedgerObserver.add(counter, now - noted.swap(now, Ordering::Relaxed));
    }
}
