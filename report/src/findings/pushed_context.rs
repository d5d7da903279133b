//! `pushed-context`: a CUDA context is still on a thread's stack of contexts when the program ends. PyCUDA aborts on that.

use clmem_ledger::{ClosingCall, Kind, Unfinished};

use super::rule::{Facts, FindingRule};
use crate::analysis::Evidence;
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::sums::{SaturatingSum, distinct, group_by_key};
use crate::words::{counted, plural, printable};

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::PushedContext,
    suppression: Some("leak"),
    gate: None,
    needs_exact_counts: true,
    find,
};

fn find(Facts { evidence, .. }: &Facts) -> Vec<Finding> {
    // Another thread may have destroyed the context.
    let is_open = |row: &&Unfinished| {
        row.opening.closing_call == ClosingCall::Pop && evidence.history(row.opening.context_site).live > 0
    };
    let rows = evidence.snapshot.unfinished.iter().filter(is_open);
    let by_site = group_by_key(rows.map(|row| (evidence.canonical(row.opening.site), row)));
    by_site.into_iter().filter_map(|(site, rows)| finding(evidence, site, &rows)).collect()
}

fn finding(evidence: &Evidence, site: u32, rows: &[&Unfinished]) -> Option<Finding> {
    let (push, count) = (evidence.sites.get(site), rows.iter().map(|row| row.open).saturating_sum());
    let fix = match push.library.as_ref().and_then(|library| library.row()?.aborts_if_pushed) {
        Some(library) if evidence.finished || evidence.was_aborted => format!(
            "call pop() on {} before its thread ends, as in a `finally`; {library} aborts otherwise",
            plural(count, "the context", "each context")
        ),
        // Other libraries leave their context pushed on purpose. A new one that stays has a finding as a leak.
        None if push.library.is_none() && evidence.finished && !push.api().users_context_calls.has(&push.call) => {
            "call cuCtxPopCurrent for each push, on the same thread".to_owned()
        }
        _ => return None,
    };
    let headline = format!("{} still pushed at the end{}", counted(count, "context"), evidence.in_mex(site));
    let details = [format!("pushed by {} at {}", printable(&push.call), push.summary)];
    let sites = distinct(rows.iter().map(|row| row.opening.site));
    Some(Finding { sites, ..RULE.finding(Some(Kind::Context), count, Explanation::new(headline, details, fix)) })
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MadeUpObject, MadeUpRun};
    use crate::model::Ending::{Exit, Running};

    fn pushed_by(site: impl Fn(&MadeUpRun) -> u32) -> (MadeUpRun, MadeUpObject) {
        let run = MadeUpRun::new(Api::Cuda);
        let context = run.context(1);
        run.leave_unfinished(ClosingCall::Pop, [site(&run), 0, context.site], 1, 0, 0);
        (run, context)
    }

    #[test]
    fn a_live_context_must_be_popped_by_the_end() {
        let (run, context) = pushed_by(|run| run.site("cuCtxPushCurrent", 5));
        let Finding { count, explanation, .. } = run.finding(FindingKind::PushedContext, Exit(0));
        assert_eq!((count, &*explanation.details[0]), (1, "pushed by cuCtxPushCurrent at main (app.c:5)"));
        assert_eq!(run.findings(FindingKind::PushedContext, Running), []);
        run.release(context);
        assert_eq!(run.findings(FindingKind::PushedContext, Exit(0)), []);
    }

    #[test]
    fn a_librarys_push_counts_only_if_it_aborts() {
        let through = |package| {
            let (run, _) = pushed_by(|run| run.site_in_python("cuCtxPushCurrent", package, 5));
            run.findings(FindingKind::PushedContext, Exit(0))
        };
        assert!(through("pycuda").remove(0).explanation.fix.unwrap().ends_with("PyCUDA aborts otherwise"));
        assert_eq!(through("numba"), []);
    }
}
