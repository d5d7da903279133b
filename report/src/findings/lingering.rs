//! Contexts that the program freed and the driver kept.

use std::collections::BTreeMap;

use super::Evidence;
use crate::Finding;
use crate::words::counted;
use clmem_ledger::Kind;

/// Drivers may destroy a context a moment after its last release.
const GRACE_SECONDS: f64 = 1.0;

pub fn find(evidence: &Evidence) -> Vec<Finding> {
    let overdue = |released_at: u64| match evidence.finished {
        true => released_at <= evidence.snapshot.settled,
        false => evidence.seconds - released_at as f64 / 1e6 > GRACE_SECONDS,
    };
    let mut counts: BTreeMap<u32, u64> = BTreeMap::new();
    for context in
        evidence.snapshot.lingering.iter().filter(|object| object.kind == Kind::Context && overdue(object.released_at))
    {
        *counts.entry(evidence.twin(context.site)).or_default() += 1;
    }
    let finding = |(site, count): (u32, u64)| {
        let lines = [
            format!("{} released by the program, but not destroyed by the driver", counted(count, "context")),
            format!("created at {}", evidence.sites.summary(site)),
            "the program holds nothing in there: either commands are still queued, or the driver leaks".to_owned(),
            "fix: call clFinish before the last release; if this remains, create the context once or update the driver"
                .to_owned(),
        ];
        Finding { sites: vec![site], ..Finding::new("not-destroyed", Some(Kind::Context), count, &lines) }
    };
    counts.into_iter().map(finding).collect()
}
