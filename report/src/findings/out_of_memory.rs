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

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};
    use crate::model::Ending::Exit;

    #[test]
    fn the_last_failure_is_explained_and_the_first_is_named() {
        let run = MadeUpRun::new(Api::OpenCl);
        assert_eq!(run.findings(FindingKind::OutOfMemory, Exit(1)), []);
        let first = run.run_out_of_memory(7, 300 * MIB);
        assert_eq!(run.finding(FindingKind::OutOfMemory, Exit(1)).explanation.message(), first.message);

        let last = run.run_out_of_memory(8, 400 * MIB);
        let finding = run.finding(FindingKind::OutOfMemory, Exit(1));
        assert_eq!((finding.count, finding.bytes, finding.related_sites), (2, 400 * MIB, vec![first.site]));
        let earlier = "this was the last of 2 failures; the first was of clCreateBuffer at main (app.c:7)";
        assert_eq!(finding.explanation.message(), format!("{}\n  {earlier}", last.message));
    }

    #[test]
    fn it_takes_a_later_allocation_and_a_good_end_to_recover() {
        let (run, context, _) = MadeUpRun::with_queue();
        let has_recovered = |ending| run.finding(FindingKind::OutOfMemory, ending).recovered;
        run.run_out_of_memory(7, 300 * MIB);
        assert!(!has_recovered(Exit(0)));
        run.buffer(8, context, MIB);
        assert_eq!([Exit(0), Exit(1)].map(has_recovered), [true, false]);
    }
}
