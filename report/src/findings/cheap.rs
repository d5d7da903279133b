//! What a library's cache keeps for each context costs little once `--reuse` has made those one.

use clmem_ledger::Kind;

use crate::analysis::Evidence;
use crate::analysis::keepers::Keeper;
use crate::finding_kind::FindingKind;
use crate::model::Finding;

pub fn mark(evidence: &Evidence, findings: &mut [Finding]) {
    if evidence.snapshot.counters.get("reuse.contexts.reused").is_none_or(|&count| count == 0) {
        return;
    }
    findings.iter_mut().for_each(|finding| finding.cheap = is_cheap(evidence, finding));
    let cheap_sites: Vec<u32> = findings.iter().filter(|it| it.cheap).flat_map(|it| it.sites.clone()).collect();
    // One line lists the cheap piles, and tells of nothing that came with them.
    for finding in findings.iter_mut().filter(|it| !it.cheap || it.kind == FindingKind::Growth) {
        finding.part_of.take_if(|site| cheap_sites.contains(site));
    }
}

fn is_cheap(evidence: &Evidence, finding: &Finding) -> bool {
    let is_cached = |kind: Kind, site: u32| match kind {
        Kind::Context => evidence.sites.library(site).is_some_and(|library| !library.is_binding()),
        _ => {
            matches!(Keeper::of(evidence, kind, site), Keeper::Cache { .. } | Keeper::UnknownCache { .. })
                && evidence.ledger.is_managed(evidence.history(site).context_site)
        }
    };
    let kind = Kind::from_key(&finding.object).filter(|it| matches!(it, Kind::Context | Kind::Program | Kind::Kernel));
    matches!(finding.kind, FindingKind::Growth | FindingKind::Leak)
        && !finding.made_once
        && kind.is_some_and(|kind| finding.sites.iter().all(|&site| is_cached(kind, site)))
}
