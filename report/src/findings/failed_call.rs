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

#[cfg(test)]
mod tests {
    use clmem_ledger::{Api, FailureCause, Misuse};
    use opencl_sys::{CL_DEVICE_NOT_FOUND, CL_INVALID_BUFFER_SIZE, CL_INVALID_COMMAND_QUEUE};

    use super::*;
    use crate::made_up::MadeUpRun;
    use crate::model::Ending::Exit;

    #[test]
    fn a_failure_is_a_finding_and_a_probe_is_none() {
        let run = MadeUpRun::new(Api::OpenCl);
        run.fail(run.site("clGetDeviceIDs", 3), CL_DEVICE_NOT_FOUND, None);
        assert_eq!(run.findings(FindingKind::FailedCall, Exit(0)), []);

        let site = run.site("clCreateBuffer", 4);
        (0..2).for_each(|_| run.fail(site, CL_INVALID_BUFFER_SIZE, Some(FailureCause::ZeroSize)));
        let finding = run.finding(FindingKind::FailedCall, Exit(0));
        assert_eq!((finding.count, finding.sites), (2, vec![site]));
        assert_eq!(finding.explanation.headline, "clCreateBuffer failed 2 times with CL_INVALID_BUFFER_SIZE (-61)");
        assert_eq!(finding.explanation.details, ["at main (app.c:4)", "it asks for 0 bytes"]);
    }

    #[test]
    fn the_failure_of_a_misuse_is_left_to_its_own_finding() {
        let (run, _, queue) = MadeUpRun::with_queue();
        let site = run.site("clFinish", 4);
        run.release(queue);
        run.fail(site, CL_INVALID_COMMAND_QUEUE, None);
        assert_eq!(run.finding(FindingKind::FailedCall, Exit(0)).count, 1);
        run.misuse(Misuse::UseAfterRelease, queue, site);
        assert_eq!(run.findings(FindingKind::FailedCall, Exit(0)), []);
    }
}
