//! The measurements that are in progress. Each finds the peak of one stretch of the program, and what it left behind.

use clmem_report::{Allowance, Measurement, difference};

use super::state::{OpenMeasurement, Process};

/// A label is cut at 256 letters, and a name needs room for a number.
const MAX_NAME_LETTERS: usize = 200;

impl Process {
    pub fn begin_measurement(&self, name: &str, allowance: Allowance) -> Result<(), String> {
        let name: String = name.chars().take(MAX_NAME_LETTERS).collect();
        let measurement = Measurement::begin(&name, allowance, &self.reliable_snapshot()?, self.seconds());
        let (outer_depth, other_scope) = (self.scope_depth(), self.thread().scope.get());
        // A scope's peak covers all the times that it was entered, so a name that comes again gets a number.
        let times =
            self.analysis.times_measured.with(|all| *all.entry(name.clone()).and_modify(|it| *it += 1).or_insert(1));
        self.push_scope(&if times > 1 { format!("{name} #{times}") } else { name }, "")?;
        let scope = self.thread().scope.get();
        self.analysis.measurements.with(|open| {
            let thread = clmem_os::thread::id();
            open.push(OpenMeasurement { measurement, thread, scope, outer_depth, is_outside: false, other_scope });
            self.share_scope(scope);
        });
        Ok(())
    }

    /// Pauses or resumes this thread's latest measurement, or else any thread's.
    pub fn pause_measurement(&self, is_paused: bool) -> Result<(), String> {
        let (snapshot, thread, id) = (self.reliable_snapshot()?, self.thread(), clmem_os::thread::id());
        self.analysis.measurements.with(|open| {
            let at = open.iter().rposition(|it| it.thread == id).or(open.len().checked_sub(1));
            let latest = &mut open[at.ok_or("no measurement is in progress")?];
            latest.measurement.set_paused(is_paused, &snapshot);
            if latest.thread == id && std::mem::replace(&mut latest.is_outside, is_paused) != is_paused {
                latest.other_scope = thread.scope.replace(latest.other_scope);
            }
            self.share_scope(scope_for_other_threads(open));
            Ok(())
        })
    }

    /// How many of the objects that were made in this thread's latest measurement are alive.
    pub fn left_by_measurement(&self) -> Result<usize, String> {
        let (snapshot, thread) = (self.reliable_snapshot()?, clmem_os::thread::id());
        self.analysis.measurements.with(|open| {
            let latest =
                open.iter().rfind(|it| it.thread == thread).ok_or("no measurement is in progress on this thread")?;
            Ok(snapshot.objects.iter().filter(|it| latest.measurement.is_new(it)).count())
        })
    }

    /// Returns the answer as JSON. It also ends any scope that the measured code has left open.
    pub fn end_measurement(&self) -> Result<String, String> {
        let ended = self.analysis.measurements.with(|open| {
            let ended = open.remove(open.iter().rposition(|it| it.thread == clmem_os::thread::id())?);
            self.share_scope(scope_for_other_threads(open));
            Some(ended)
        });
        let ended = ended.ok_or("no measurement is in progress on this thread")?;
        if ended.is_outside {
            self.thread().scope.set(ended.other_scope);
        }
        let peak_bytes = self.ledger.scope_peak(ended.scope);
        while self.scope_depth() > ended.outer_depth {
            self.pop_scope()?;
        }
        let (snapshot, now) = (self.reliable_snapshot_since(ended.measurement.start_seconds())?, self.seconds());
        Ok(self.with_symbols(|symbols| ended.measurement.finish(&self.ledger, &snapshot, symbols, peak_bytes, now)))
    }

    /// What changed between two censuses. All three are JSON.
    pub fn difference(&self, before: &str, after: &str) -> Result<String, String> {
        difference(before, after, &self.ledger.snapshot_without_objects())
    }
}

fn scope_for_other_threads(open: &[OpenMeasurement]) -> u32 {
    open.iter().rfind(|it| !it.measurement.is_paused()).map_or(0, |it| it.scope)
}
