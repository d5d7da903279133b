//! The finding on calls that failed for lack of memory.

use super::Evidence;
use crate::{Finding, OutOfMemory};

/// It tells of the last failure, since that is the one which ends a program.
pub fn find(evidence: &Evidence) -> Option<Finding> {
    let failures = &evidence.snapshot.failures;
    let [first, last] = OutOfMemory::first_and_last(failures);
    let (failure, count) = (last.as_ref().or(first.as_ref())?, failures.count.max(1));
    let mut lines = vec![failure.message.clone()];
    if let Some(first) = first.as_ref().filter(|_| last.is_some()) {
        let site = evidence.sites.summary(first.site);
        lines.push(format!("this was the last of {count} failures; the first was of {} at {site}", first.call));
    }
    Some(Finding {
        bytes: failure.requested_bytes.unwrap_or(0),
        sites: vec![failure.site],
        related_sites: first.iter().map(|first| first.site).filter(|&site| site != failure.site).collect(),
        recovered: failure.recovered,
        ..Finding::new("out-of-memory", None, count, &lines)
    })
}
