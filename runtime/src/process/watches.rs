//! The watches that are in progress. A watch finds out what each call of one function leaks.

use clmem_ledger::Snapshot;
use clmem_os::process::resident_bytes;
use clmem_report::Watch;

use super::state::Process;

/// A caller that forgets to end its watches must not fill the memory.
const MAX_OPEN: usize = 64;

impl Process {
    /// It has no scopes.
    pub(super) fn reliable_snapshot(&self) -> Result<Snapshot, String> {
        self.reliable_snapshot_since(f64::INFINITY)
    }

    /// It has the spans of the scopes that were entered from this second on.
    pub(super) fn reliable_snapshot_since(&self, seconds: f64) -> Result<Snapshot, String> {
        let snapshot = self.snapshot_by(|ledger| ledger.snapshot_since((seconds * 1e6) as u64));
        if snapshot.unreliable {
            return Err(format!("clmem cannot tell what is held ({})", snapshot.caveats.join("; ")));
        }
        Ok(snapshot)
    }

    /// A watch is taken out while it is worked on, so that no lock is held meanwhile.
    fn take_watch(&self, number: u64) -> Result<Watch, String> {
        let watch = self.analysis.watches.with(|(_, open)| open.remove(&number));
        watch.ok_or_else(|| format!("watch {number} is not in progress"))
    }

    pub fn begin_watch(&self) -> Result<u64, String> {
        self.ledger.end_step();
        let snapshot = self.reliable_snapshot()?;
        let mut watch = Watch::begin(&self.ledger, &snapshot, self.census_of(&snapshot));
        drop(snapshot);
        watch.resume(resident_bytes());
        self.analysis.watches.with(|(last, open)| {
            if open.len() >= MAX_OPEN {
                return Err(format!("{MAX_OPEN} watches are in progress; is a clmem_watch_end missing?"));
            }
            *last += 1;
            open.insert(*last, watch);
            Ok(*last)
        })
    }

    /// An error ends the watch.
    pub fn add_watched_return(&self, number: u64) -> Result<(), String> {
        let mut watch = self.take_watch(number)?;
        watch.pause(resident_bytes());
        watch.add_return(self.census_of(&self.reliable_snapshot()?));
        watch.resume(resident_bytes());
        self.analysis.watches.with(|(_, open)| open.insert(number, watch));
        Ok(())
    }

    /// An error ends the watch.
    pub fn add_watched_call(&self, number: u64, seconds: f64) -> Result<(), String> {
        let mut watch = self.take_watch(number)?;
        watch.pause(resident_bytes());
        self.ledger.end_step();
        self.read_figures_if(true);
        let snapshot = self.reliable_snapshot()?;
        watch.add_call(&self.ledger, &snapshot, self.census_of(&snapshot), seconds);
        drop(snapshot);
        watch.resume(resident_bytes());
        self.analysis.watches.with(|(_, open)| open.insert(number, watch));
        Ok(())
    }

    /// Returns the answer as JSON.
    pub fn end_watch(&self, number: u64, name: &str) -> Result<String, String> {
        let watch = self.take_watch(number)?;
        Ok(self.with_symbols(|symbols| watch.finish(&self.ledger, &self.snapshot(), symbols, name)))
    }
}
