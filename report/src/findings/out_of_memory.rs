//! `out-of-memory`: a call failed for lack of memory. `post_mortem.rs` wrote the explanation at the time of the call.

use super::rule::{Facts, FindingRule};
use crate::finding_kind::FindingKind;
use crate::model::{Finding, OutOfMemory};

pub const RULE: FindingRule =
    FindingRule { kind: FindingKind::OutOfMemory, suppression: None, gate: None, needs_exact_counts: false, find };

/// The finding describes the last failure, since that is the one which ends a program.
fn find(Facts { evidence, .. }: &Facts) -> Vec<Finding> {
    let failures = &evidence.snapshot.failures;
    let [first, last] = OutOfMemory::first_and_last(failures);
    let Some(failure) = last.as_ref().or(first.as_ref()) else { return Vec::new() };
    let count = failures.count.max(1);
    let mut explanation = failure.explanation.clone();
    if let (Some(first), Some(_)) = (&first, &last) {
        let site = evidence.sites.summary(first.site);
        let line = format!("this was the last of {count} failures; the first was of {} at {site}", first.call);
        explanation.postscript.push(line);
    }
    vec![Finding {
        bytes: failure.requested_bytes.unwrap_or(0),
        sites: vec![failure.site],
        related_sites: first.iter().map(|first| first.site).filter(|&site| site != failure.site).collect(),
        recovered: failure.recovered,
        ..RULE.finding(None, count, explanation)
    }]
}
