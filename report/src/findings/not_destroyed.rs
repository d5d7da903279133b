//! `not-destroyed`: the program released a context and everything in it, but the driver has not destroyed it.

use clmem_ledger::Kind;

use super::rule::{Facts, FindingRule};
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::sums::sum_by_key;
use crate::words::counted;

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::NotDestroyed,
    suppression: Some("leak"),
    gate: None,
    needs_exact_counts: true,
    find,
};

/// Drivers may destroy a context a moment after its last release.
const GRACE_SECONDS: f64 = 1.0;

fn find(Facts { evidence, earlier, .. }: &Facts) -> Vec<Finding> {
    let overdue = |released_at: u64| match evidence.finished {
        true => released_at <= evidence.snapshot.settled,
        false => evidence.seconds - released_at as f64 / 1e6 > GRACE_SECONDS,
    };
    let contexts = evidence.snapshot.lingering.iter().filter(|it| it.kind == Kind::Context && overdue(it.released_at));
    let mut counts = sum_by_key(contexts.map(|context| (evidence.canonical(context.site), 1)));
    // What the program left unfinished in a context is why the driver keeps it.
    for finding in earlier.iter().filter(|it| it.kind.is_unfinished_work()) {
        finding.related_sites.iter().for_each(|&site| _ = counts.remove(&evidence.canonical(site)));
    }
    let finding = |(site, count): (u32, u64)| {
        let headline =
            format!("{} released by the program, but not destroyed by the driver", counted(count, "context"));
        let details = [
            format!("created at {}", evidence.sites.summary(site)),
            "the program holds nothing in there: either commands are still queued, or the driver leaks".to_owned(),
        ];
        let fix =
            "call clFinish before the last release; if this remains, create the context once or update the driver";
        Finding {
            sites: vec![site],
            ..RULE.finding(Some(Kind::Context), count, Explanation::new(headline, details, fix))
        }
    };
    counts.into_iter().map(finding).collect()
}

#[cfg(test)]
mod tests {
    use clmem_ledger::{Api, ClosingCall};

    use super::*;
    use crate::made_up::{MIB, MadeUpObject, MadeUpRun};
    use crate::model::Ending::Running;

    fn released_at(second: f64) -> (MadeUpRun, MadeUpObject) {
        let run = MadeUpRun::new(Api::OpenCl);
        let context = run.context(1);
        run.release_undestroyed(context, second, 0);
        (run, context)
    }

    #[test]
    fn the_driver_has_a_second_to_destroy_a_context() {
        let Finding { count, explanation, .. } = released_at(8.5).0.finding(FindingKind::NotDestroyed, Running);
        assert_eq!((count, &*explanation.details[0]), (1, "created at main (app.c:1)"));
        assert_eq!(released_at(9.5).0.findings(FindingKind::NotDestroyed, Running), []);
    }

    #[test]
    fn an_open_map_explains_why_it_has_not() {
        let (run, context) = released_at(1.0);
        run.leave_unfinished(ClosingCall::Unmap, [run.site("clEnqueueMapBuffer", 5), 0, context.site], 0, 1, MIB);
        assert_eq!(run.findings(FindingKind::NotDestroyed, Running), []);
    }
}
