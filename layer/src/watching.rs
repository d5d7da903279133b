//! The watches that are in progress, by number.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use clmem_ledger::Snapshot;
use clmem_report::{Census, Watch};

use crate::process::Process;

/// A caller that forgets to end its watches must not fill the memory.
const MAX_OPEN: usize = 64;

#[derive(Default)]
pub struct Watches(Mutex<(u64, BTreeMap<u64, Watch>)>);

impl Watches {
    /// The last number that was given out, and the open watches. A watch is taken out while it is worked on.
    fn lock(&self) -> MutexGuard<'_, (u64, BTreeMap<u64, Watch>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, number: u64) -> Result<Watch, String> {
        self.lock().1.remove(&number).ok_or_else(|| format!("watch {number} is not in progress"))
    }
}

impl Process {
    fn reliable_census(&self) -> Result<(Snapshot, Census), String> {
        let snapshot = self.snapshot();
        if snapshot.unreliable {
            return Err(format!("clmem cannot tell what is held ({})", snapshot.caveats.join("; ")));
        }
        let census = self.with_symbols(|symbols| Census::take(&self.ledger, &snapshot, symbols, self.seconds()));
        Ok((snapshot, census))
    }

    pub fn begin_watch(&self) -> Result<u64, String> {
        let (snapshot, census) = self.reliable_census()?;
        let watch = Watch::begin(&self.ledger, &snapshot, census);
        let (last, open) = &mut *self.watches.lock();
        if open.len() >= MAX_OPEN {
            return Err(format!("{MAX_OPEN} watches are in progress; is a clmem_watch_end missing?"));
        }
        *last += 1;
        open.insert(*last, watch);
        Ok(*last)
    }

    /// An error ends the watch.
    pub fn add_watched_call(&self, number: u64, seconds: f64) -> Result<(), String> {
        let mut watch = self.watches.take(number)?;
        let (snapshot, census) = self.reliable_census()?;
        watch.add_call(&self.ledger, &snapshot, census, seconds);
        self.watches.lock().1.insert(number, watch);
        Ok(())
    }

    /// The answer, as JSON.
    pub fn end_watch(&self, number: u64, name: &str) -> Result<String, String> {
        let watch = self.watches.take(number)?;
        Ok(self.with_symbols(|symbols| watch.finish(&self.ledger, &self.snapshot(), symbols, name)))
    }
}
