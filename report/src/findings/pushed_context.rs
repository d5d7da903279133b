//! `pushed-context`: a CUDA context is still on a thread's stack of contexts when the program ends. PyCUDA aborts on that.

use clmem_ledger::{Duty, Kind, Unfinished};

use super::rule::{Facts, FindingRule};
use crate::analysis::Evidence;
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::sums::{SaturatingSum, distinct, group_by_key};
use crate::words::{counted, plural, printable};

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::PushedContext,
    suppression: Some("leak"),
    gate: None,
    needs_exact_counts: true,
    find,
};

fn find(Facts { evidence, .. }: &Facts) -> Vec<Finding> {
    // Another thread may have destroyed the context.
    let is_open =
        |row: &&Unfinished| row.obligation.duty == Duty::Pop && evidence.history(row.obligation.context_site).live > 0;
    let rows = evidence.snapshot.unfinished.iter().filter(is_open);
    let by_site = group_by_key(rows.map(|row| (evidence.canonical(row.obligation.site), row)));
    by_site.into_iter().filter_map(|(site, rows)| finding(evidence, site, &rows)).collect()
}

fn finding(evidence: &Evidence, site: u32, rows: &[&Unfinished]) -> Option<Finding> {
    let (push, count) = (evidence.sites.get(site), rows.iter().map(|row| row.open).saturating_sum());
    let fix = match push.library.as_ref().and_then(|library| library.row()?.aborts_if_pushed) {
        Some(library) if evidence.finished || evidence.was_aborted => format!(
            "call pop() on {} before its thread ends, as in a `finally`; {library} aborts otherwise",
            plural(count, "the context", "each context")
        ),
        // Other libraries leave their context pushed on purpose. A new one that stays has a finding as a leak.
        None if push.library.is_none() && evidence.finished && !push.api().users_context_calls.has(&push.call) => {
            "call cuCtxPopCurrent for each push, on the same thread".to_owned()
        }
        _ => return None,
    };
    let headline = format!("{} still pushed at the end{}", counted(count, "context"), evidence.in_mex(site));
    let details = [format!("pushed by {} at {}", printable(&push.call), push.summary)];
    let sites = distinct(rows.iter().map(|row| row.obligation.site));
    Some(Finding { sites, ..RULE.finding(Some(Kind::Context), count, Explanation::new(headline, details, fix)) })
}
