//! `not-destroyed`: the program released memory, or a context and everything in it, but the driver has not destroyed it.

use std::collections::BTreeSet;

use clmem_ledger::{Blocker, Kind, Lingering};

use super::rule::{Facts, FindingRule};
use crate::analysis::lingering::{Delay, kept_by_driver, overdue};
use crate::analysis::{Evidence, advice};
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::sums::{SaturatingSum, distinct, group_by_key};
use crate::words::{bytes, counted};

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::NotDestroyed,
    suppression: Some("leak"),
    gate: None,
    needs_exact_counts: true,
    find,
};

fn find(Facts { evidence, .. }: &Facts) -> Vec<Finding> {
    let kept = kept_by_driver(evidence);
    // A driver keeps a context for as long as it keeps memory in it, or the program has left something unfinished there.
    let with_memory = kept.values().flatten().map(|memory| evidence.history(memory.site).context_site);
    let with_work = evidence.snapshot.unfinished.iter().map(|row| row.opening.context_site);
    let explained: BTreeSet<u32> = with_memory.chain(with_work).map(|site| evidence.canonical(site)).collect();
    let all = overdue(evidence).filter(|it| it.kind == Kind::Context).map(|it| (evidence.canonical(it.site), it));
    let unexplained = group_by_key(all.filter(|(site, _)| !explained.contains(site)));
    let of_memory = kept.iter().map(|(&site, objects)| memory(evidence, site, objects));
    of_memory.chain(unexplained.iter().map(|(&site, objects)| contexts(evidence, site, objects))).collect()
}

fn memory(evidence: &Evidence, site: u32, kept: &[&Lingering]) -> Finding {
    let (kind, count, size) = (kept[0].kind, kept.len() as u64, kept.iter().map(|it| it.bytes).saturating_sum());
    let headline =
        format!("the driver kept {} ({}) that the program had released", counted(count, kind.noun()), bytes(size));
    let details = [format!("created at {}", evidence.sites.summary(site)), Delay::Driver.line(evidence)];
    Finding {
        bytes: size,
        sites: distinct(kept.iter().map(|it| it.site)),
        ..RULE.finding(Some(kind), count, Explanation::new(headline, details, Delay::Driver.fix()))
    }
}

fn contexts(evidence: &Evidence, site: u32, kept: &[&Lingering]) -> Finding {
    let count = kept.len() as u64;
    let headline = format!("{} released by the program, but not destroyed by the driver", counted(count, "context"));
    let way_out = format!("{}, or update the driver", advice::make_context_once(evidence, site));
    let (cause, fix) = match kept.iter().all(|context| context.blocker == Blocker::NOTHING_QUEUED) {
        true => (", and has waited for every command, so the driver leaks", way_out),
        false => (
            ": either commands are still queued, or the driver leaks",
            format!("call clFinish before the last release; if this remains, {way_out}"),
        ),
    };
    let details =
        [format!("created at {}", evidence.sites.summary(site)), format!("the program holds nothing in there{cause}")];
    Finding { sites: vec![site], ..RULE.finding(Some(Kind::Context), count, Explanation::new(headline, details, fix)) }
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
