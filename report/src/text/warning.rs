//! The one warning that is printed while a program runs.

use clmem_ledger::Snapshot;

use crate::analysis::lines::may_have_grown;
use crate::explanation::indented;
use crate::finding_kind::FindingKind;
use crate::model::{Finding, Report};
use crate::words::{printable_lines, program_name};

/// A pile gets the warning once it takes one of this many parts of the device or the limit.
pub const PARTS_FOR_A_WARNING: u64 = 4;

/// False if no report on the snapshot can have a pile of that many bytes. This needs no symbols.
pub fn may_have_a_pile_of(snapshot: &Snapshot, bytes: u64) -> bool {
    may_have_grown(snapshot, Some(bytes))
}

impl Report {
    /// The warning about the largest pile that is still there, if it has `least_bytes`.
    pub fn warning(&self, least_bytes: u64) -> Option<String> {
        let is_alive =
            |finding: &Finding| self.sites.iter().any(|it| finding.sites.contains(&it.id) && it.live_bytes > 0);
        let is_it = |it: &&Finding| it.kind == FindingKind::Growth && it.bytes >= least_bytes && is_alive(it);
        let explanation = &self.findings.iter().find(is_it)?.explanation;
        let (program, pid) = (program_name(&self.process.command), self.process.pid);
        let mut lines = vec![format!("clmem: warning from {program} (pid {pid}): {}", explanation.headline)];
        lines.extend(explanation.body().map(indented));
        Some(printable_lines(&lines))
    }
}
