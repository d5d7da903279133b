//! The kinds of finding. A finding says what happened, at which of the user's lines, and what the user can do.
//!
//! CONTRIBUTING.md says how to add a kind.

mod backlog;
mod causes;
mod cheap;
mod churn;
mod doubts;
mod driver_memory;
mod failed_call;
pub(crate) mod fragmentation;
mod growth;
mod handles;
mod holders;
mod idle_memory;
mod idle_pools;
mod leak;
mod leaked_context;
mod misuse;
mod not_destroyed;
mod out_of_memory;
mod pushed_context;
mod real_cost;
mod rule;
mod unfinished;

use std::cmp::Reverse;
use std::collections::HashSet;

use clmem_ledger::{Ledger, Snapshot};

use crate::analysis::Evidence;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::symbols::Symbols;
use rule::{Facts, FindingRule};

/// The rule for every kind of finding, in the order of the report, with the most urgent first.
pub const RULES: &[FindingRule] = &[
    out_of_memory::RULE,
    fragmentation::RULE,
    misuse::USE_AFTER_RELEASE,
    misuse::OVER_RELEASE,
    failed_call::RULE,
    unfinished::UNSET_USER_EVENT,
    unfinished::NEVER_UNMAPPED,
    pushed_context::RULE,
    leaked_context::RULE,
    growth::RULE,
    leak::RULE,
    driver_memory::RULE,
    backlog::RULE,
    not_destroyed::RULE,
    idle_memory::RULE,
    churn::RULE,
];

/// What a context costs on a card, for ranking one whose cost was not measured.
const CONTEXT_BYTES: u64 = 500 << 20;

/// A leak of this size ranks with what piles up.
const LARGE_BYTES: u64 = 256 << 20;

/// The findings of every kind, with the most urgent first.
pub fn find(evidence: &Evidence) -> Vec<Finding> {
    find_with_doubts(evidence).0
}

/// The findings, and a sentence for each thing that clmem cannot tell.
pub fn find_with_doubts(evidence: &Evidence) -> (Vec<Finding>, Vec<String>) {
    let mut facts = Facts::gather(evidence);
    for rule in RULES.iter().filter(|rule| !(rule.needs_exact_counts && evidence.snapshot.unreliable)) {
        let found = (rule.find)(&facts);
        facts.earlier.extend(found);
    }
    let mut findings = std::mem::take(&mut facts.earlier);
    handles::join(evidence, &mut findings);
    causes::fold_contexts_into_growth(evidence, &mut findings);
    idle_pools::take_in_streams(&mut findings);
    real_cost::add(evidence, &mut findings);
    holders::add(evidence, &mut findings);
    cheap::mark(evidence, &mut findings);
    findings.sort_by_key(Finding::rank);
    let doubts = doubts::find(&facts, &findings);
    (findings, doubts)
}

impl Finding {
    /// A key that sorts the most urgent finding first.
    pub fn rank(&self) -> impl Ord + use<> {
        let position = |kind: &FindingKind| RULES.iter().position(|rule| rule.kind == *kind).unwrap_or(RULES.len());
        // What piles up, and what the driver took unasked, is ranked by its size. One context is no pile.
        let (kind, contexts) = match self.kind {
            FindingKind::LeakedContext if self.count > 1 => (&FindingKind::Growth, self.count),
            FindingKind::DriverMemory => (&FindingKind::Growth, 0),
            FindingKind::Leak if self.bytes.saturating_add(self.driver_bytes) >= LARGE_BYTES => {
                (&FindingKind::Growth, 0)
            }
            FindingKind::LeakedContext => (&FindingKind::Leak, 1),
            ref kind => (kind, 0),
        };
        let driver_bytes =
            if self.driver_bytes > 0 { self.driver_bytes } else { contexts.saturating_mul(CONTEXT_BYTES) };
        let size = self.bytes.saturating_add(self.host_bytes).saturating_add(driver_bytes);
        (self.is_harmless(), position(kind), Reverse((size, self.count)))
    }
}

/// One line for each pile of contexts and each growth, for `clmem top`.
pub fn what_piles_up(ledger: &Ledger, snapshot: &Snapshot, symbols: &mut Symbols) -> Vec<String> {
    if snapshot.unreliable {
        return Vec::new();
    }
    let evidence = Evidence::new(ledger, snapshot, symbols, false, 0.0);
    let facts = Facts::gather(&evidence);
    let line = |kind: &FindingKind, headline: &str, site: u32| {
        format!("{}: {headline}, from {}", kind.name(), evidence.sites.place(site))
    };
    let of_contexts = facts
        .piles
        .iter()
        .map(|pile| line(&FindingKind::LeakedContext, &format!("{} contexts piled up", pile.count), pile.site));
    let growth = (growth::RULE.find)(&facts);
    let of_growth = growth.iter().filter(|finding| finding.part_of.is_none());
    let of_growth = of_growth.map(|finding| line(&finding.kind, &finding.explanation.headline, finding.sites[0]));
    of_contexts.chain(of_growth).collect()
}

/// Leaves out each finding that another one in the list already covers, so that one cause gives one finding.
pub fn one_for_each_cause<Row>(rows: &[Row], finding_of: impl Fn(&Row) -> &Finding) -> Vec<&Row> {
    let findings = || rows.iter().map(&finding_of);
    let parts_of: HashSet<u32> = findings().filter_map(|finding| finding.part_of).collect();
    let heads: Vec<_> = findings().filter(|head| head.sites.iter().any(|site| parts_of.contains(site))).collect();
    let has_contexts = findings().any(|finding| finding.kind == FindingKind::LeakedContext);
    let is_covered = |finding: &Finding| match finding.part_of {
        Some(_) => heads.iter().any(|head| head.covers(finding)),
        // Older stored reports have no `part_of`, but only this mark.
        None => has_contexts && finding.pins_leaked_context,
    };
    rows.iter().filter(|row| !is_covered(finding_of(row))).collect()
}

#[cfg(test)]
mod tests {
    use opencl_sys::CL_INVALID_VALUE;

    use super::*;
    use crate::made_up::MadeUpRun;
    use crate::model::Ending::Exit;

    #[test]
    fn every_kind_has_one_rule() {
        let mut kinds: Vec<_> = RULES.iter().map(|rule| rule.kind.clone()).collect();
        kinds.sort();
        assert_eq!(kinds, FindingKind::KNOWN);
    }

    #[test]
    fn one_cause_is_shown_once_and_needs_exact_counts() {
        let (run, context, _) = MadeUpRun::with_queue();
        run.release(context);
        run.fail(run.site("clFlush", 3), CL_INVALID_VALUE, None);
        let report = run.report(Exit(0));
        let shown: Vec<_> = report.findings_to_show().iter().map(|finding| finding.kind.name()).collect();
        assert_eq!((report.findings.len(), shown), (3, vec!["failed-call", "leaked-context"]));

        run.stop_counting();
        assert_eq!(run.report(Exit(0)).findings, report.findings[..1]);
    }
}
