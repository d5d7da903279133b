//! `failed-call`: a call returned an error. Probes are no finding, and nor are failures that another kind reports.

use super::rule::{Facts, FindingRule};
use crate::analysis::Evidence;
use crate::analysis::failures::{self, FailureGroup};
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::words::seconds;

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::FailedCall,
    suppression: Some("failure"),
    gate: None,
    needs_exact_counts: false,
    find,
};

fn find(Facts { evidence, .. }: &Facts) -> Vec<Finding> {
    let is_misuse =
        |failures: &FailureGroup| evidence.snapshot.incidents.iter().any(|it| failures.sites.contains(&it.used_at));
    let is_wanted = |it: &&FailureGroup| !it.is_probe() && !it.example.has_own_finding && !is_misuse(it);
    failures::gather(evidence).iter().filter(is_wanted).map(|failures| finding(evidence, failures)).collect()
}

fn finding(evidence: &Evidence, failures: &FailureGroup) -> Finding {
    let FailureGroup { example, call, count, sites } = failures;
    let times = if *count > 1 { format!(" {count} times") } else { String::new() };
    let number = if example.status == 0 { String::new() } else { format!(" ({})", example.status) };
    let headline = format!("{call} failed{times} with {}{number}{}", failures.error(), evidence.in_mex(example.site));
    let mut details = vec![format!("at {}", evidence.sites.summary(example.site))];
    let (cause, mut fix) = failures.explanation(evidence);
    details.extend(cause);
    let retried = evidence.snapshot.builds.iter().filter(|build| sites.contains(&build.site) && build.failures > 1);
    if let Some(build) = retried.max_by_key(|build| build.failures) {
        details.push(format!("one source failed {} times, which took {}", build.failures, seconds(build.seconds)));
        fix += "; do not retry a build with the same source and options";
    }
    let related_sites = example.cause.iter().flat_map(|cause| cause.sites()).collect();
    Finding {
        sites: sites.clone(),
        related_sites,
        ..RULE.finding(None, *count, Explanation::new(headline, details, fix))
    }
}
