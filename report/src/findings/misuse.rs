//! `over-release` and `use-after-release`: the program passed OpenCL a handle that it had already released.

use std::collections::BTreeMap;

use clmem_ledger::{Incident, Misuse};

use super::rule::{Facts, FindingRule};
use crate::analysis::Evidence;
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::settings::FailOn;
use crate::words::{counted, printable};

pub const OVER_RELEASE: FindingRule = FindingRule {
    kind: FindingKind::OverRelease,
    suppression: Some("misuse"),
    gate: Some((FailOn::Misuse, "extra release")),
    needs_exact_counts: false,
    find: |facts| find(facts, Misuse::OverRelease),
};

pub const USE_AFTER_RELEASE: FindingRule = FindingRule {
    kind: FindingKind::UseAfterRelease,
    suppression: Some("misuse"),
    gate: Some((FailOn::Misuse, "use-after-release call")),
    needs_exact_counts: false,
    find: |facts| find(facts, Misuse::UseAfterRelease),
};

fn find(Facts { evidence, .. }: &Facts, misuse: Misuse) -> Vec<Finding> {
    let mut merged: BTreeMap<_, Incident> = BTreeMap::new();
    for incident in evidence.snapshot.incidents.iter().filter(|incident| incident.misuse == misuse) {
        let sites = [incident.created_at, incident.released_at, incident.used_at].map(|site| evidence.canonical(site));
        let add = |sum: &mut Incident| sum.count = sum.count.saturating_add(incident.count);
        merged.entry((incident.kind, sites)).and_modify(add).or_insert(*incident);
    }
    merged.values().map(|incident| finding(evidence, incident)).collect()
}

fn finding(evidence: &Evidence, incident: &Incident) -> Finding {
    let (rule, what, verb, fix) = match incident.misuse {
        Misuse::OverRelease => (
            OVER_RELEASE,
            "released more often than it was created and retained",
            "released again",
            "remove one of the releases; if two owners share the handle, or it came from a query, retain it for each",
        ),
        Misuse::UseAfterRelease => (
            USE_AFTER_RELEASE,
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
    let details = [
        format!("created at {}", evidence.sites.summary(incident.created_at)),
        released,
        format!("{verb} by {} at {}", printable(&used.call), used.summary),
    ];
    Finding {
        sites: vec![incident.used_at],
        related_sites: [incident.created_at, incident.released_at].into_iter().filter(|&site| site != 0).collect(),
        ..rule.finding(Some(incident.kind), incident.count, Explanation::new(headline, details, fix))
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};
    use crate::model::Ending::Running;

    #[test]
    fn each_misuse_has_its_own_kind_and_names_its_sites() {
        let (over, after) = (FindingKind::OverRelease, FindingKind::UseAfterRelease);
        for (misuse, kind, other, verb) in [
            (Misuse::OverRelease, over.clone(), after.clone(), "released again"),
            (Misuse::UseAfterRelease, after, over, "used"),
        ] {
            let (run, context, _) = MadeUpRun::with_queue();
            let buffer = run.buffer(7, context, MIB);
            run.release_at(buffer, run.site("clReleaseMemObject", 8));
            assert_eq!(run.findings(kind.clone(), Running), []);

            (0..2).for_each(|_| run.misuse(misuse, buffer, run.site("clCall", 9)));
            let Finding { count, explanation, .. } = run.finding(kind, Running);
            let used = format!("{verb} by clCall at main (app.c:9)");
            assert_eq!(explanation.details, ["created at main (app.c:7)", "released at main (app.c:8)", &used]);
            assert_eq!((count, run.findings(other, Running)), (2, Vec::new()));
        }
    }
}
