//! Handles that were released too often, or used after their release.

use std::collections::BTreeMap;

use super::Evidence;
use crate::Finding;
use crate::words::{counted, printable};
use clmem_ledger::{Incident, Misuse};

pub fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut merged: BTreeMap<_, Incident> = BTreeMap::new();
    for incident in &evidence.snapshot.incidents {
        let sites = [incident.created_at, incident.released_at, incident.used_at].map(|site| evidence.twin(site));
        let add = |sum: &mut Incident| sum.count = sum.count.saturating_add(incident.count);
        merged.entry((incident.misuse, incident.kind, sites)).and_modify(add).or_insert(*incident);
    }
    merged.values().map(|incident| finding(evidence, incident)).collect()
}

fn finding(evidence: &Evidence, incident: &Incident) -> Finding {
    let (kind, what, verb, fix) = match incident.misuse {
        Misuse::OverRelease => (
            "over-release",
            "released more often than it was created and retained",
            "released again",
            "remove the extra release, or retain a handle that you copy or get from a query",
        ),
        Misuse::UseAfterRelease => (
            "use-after-release",
            "used after its release",
            "used",
            "release it after its last use, or retain it for this one",
        ),
    };
    let mut headline =
        format!("{} was {what}{}", incident.kind.name(incident.first_serial), evidence.by_mex(incident.used_at));
    if incident.count > 1 {
        headline += &format!(" ({} from this site)", counted(incident.count, "such call"));
    }
    let used = evidence.sites.get(incident.used_at);
    let released = match incident.released_at {
        0 => "run with --check to see where it was released, and to keep such calls from the driver".to_owned(),
        site => format!("released at {}", evidence.sites.summary(site)),
    };
    let lines = [
        headline,
        format!("created at {}", evidence.sites.summary(incident.created_at)),
        released,
        format!("{verb} by {} at {}", printable(&used.call), used.summary),
        format!("fix: {fix}"),
    ];
    Finding {
        sites: vec![incident.used_at],
        related_sites: [incident.created_at, incident.released_at].into_iter().filter(|&site| site != 0).collect(),
        ..Finding::new(kind, Some(incident.kind), incident.count, &lines)
    }
}
