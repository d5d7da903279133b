//! The process's one manager, which serves the C ABI.

mod purge;
mod reclaim;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use clmem_ledger::Kind;
use clmem_manager::raw::{self, Handles, Hooks, Policy};
use clmem_manager::{Config, DiskCache, Error, Observer, Result};
use clmem_report::settings::Settings;

pub use purge::{PurgeReport, purge};
pub use reclaim::reclaim;

use crate::{attach, process, trace};

pub static HOOKS: Hooks = Hooks::new();
static MANAGER: OnceLock<&'static Policy> = OnceLock::new();

/// Keeps the manager's counters in the ledger, where they outlive a crash, and passes its spans to the tracer.
struct Counters;

impl Observer for Counters {
    fn add(&self, counter: &'static str, change: i64) {
        if let Some(process) = process::existing() {
            process.ledger.add_to_counter(counter, change);
            process.tracer.iter().for_each(|tracer| tracer.count(counter, change));
        }
    }

    fn begin(&self, span: &'static str, bytes: u64) {
        trace::existing().inspect(|tracer| tracer.begin(trace::Span::Own, span, bytes));
    }

    fn end(&self, _span: &'static str, bytes: u64) {
        trace::existing().inspect(|tracer| tracer.end(bytes));
    }

    fn context_serial(&self, address: usize) -> Option<u64> {
        let known = process::existing()?.ledger.lookup(Kind::Context, address as u64)?;
        known.alive.then_some(known.serial)
    }
}

/// Read when first needed, and not when clmem is loaded, so that a script can still call `setenv`.
fn config() -> Config {
    let (settings, _warnings) = Settings::from_env();
    let mut config = Config::default();
    config.cache_dir = settings.cache_dir.or(config.cache_dir);
    config.cache_size = settings.cache_size.unwrap_or(config.cache_size);
    config.pool_size = settings.pool_size.unwrap_or(config.pool_size);
    config
}

/// The manager, if anything has needed it.
pub fn existing() -> Result<Option<&'static Policy>> {
    if raw::forked() || process::was_forked_from_opencl() { Err(Error::Forked) } else { Ok(MANAGER.get().copied()) }
}

/// The manager, made now if need be. That starts the loader.
pub fn get() -> Result<&'static Policy> {
    if let Some(manager) = existing()? {
        // This leads the manager's tables to a new loader, if the last one has been unloaded.
        attach::manager_tables();
        return Ok(manager);
    }
    // The counters need the ledger, even when clmem is not attached.
    process::get();
    let tables = attach::manager_tables().ok_or_else(|| Error::NoLoader("libOpenCL.so.1 was not found".into()))?;
    // SAFETY: both tables lead to one loader. A manager that loses the race below has made nothing.
    let made = unsafe { Policy::new(tables.own, tables.caller, config(), &Counters, &HOOKS) }?;
    Ok(MANAGER.get_or_init(|| made))
}

/// `CLMEM_DEVICE` is read on each call, so that a wrong value can be put right without a restart.
pub fn context(selector: &str) -> Result<Handles> {
    match selector.trim() {
        "" => get()?.context(&std::env::var_os("CLMEM_DEVICE").unwrap_or_default().to_string_lossy()),
        given => get()?.context(given),
    }
}

/// The disk cache that the manager uses, or would use if it were made now.
pub(crate) fn disk_stats() -> Option<clmem_manager::CacheStats> {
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
        Counters.add(counter, now - noted.swap(now, Ordering::Relaxed));
    }
}
