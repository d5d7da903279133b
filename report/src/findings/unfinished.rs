//! `never-unmapped` and `unset-user-event`: the program began something and did not finish it. A driver then keeps the
//! memory, the commands and the context that are involved, although the program has released them.

use clmem_ledger::{ClosingCall, Kind, Unfinished};

use super::rule::{Facts, FindingRule};
use crate::analysis::Evidence;
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::sums::{SaturatingSum, distinct, group_by_key};
use crate::words::{bytes, counted, plural, printable};

pub const NEVER_UNMAPPED: FindingRule = FindingRule {
    kind: FindingKind::NeverUnmapped,
    suppression: Some("leak"),
    gate: None,
    needs_exact_counts: true,
    find: |Facts { evidence, .. }| {
        let pinned = by_site(evidence, ClosingCall::UnmapPinned).filter(|rows| has_piled_up(evidence, rows));
        by_site(evidence, ClosingCall::Unmap).chain(pinned).filter_map(|rows| maps(evidence, &rows)).collect()
    },
};

pub const UNSET_USER_EVENT: FindingRule = FindingRule {
    kind: FindingKind::UnsetUserEvent,
    suppression: Some("leak"),
    gate: None,
    needs_exact_counts: true,
    find: |facts| {
        by_site(facts.evidence, ClosingCall::SetStatus).filter_map(|rows| events(facts.evidence, &rows)).collect()
    },
};

/// Memory may stay mapped for as long as it is held, and a few parts of a program may map it at once.
const LEAST_REPEATED_MAPS: u64 = 16;

fn by_site<'a>(evidence: &Evidence<'a>, closing_call: ClosingCall) -> impl Iterator<Item = Vec<&'a Unfinished>> {
    let rows = evidence.snapshot.unfinished.iter().filter(|row| row.opening.closing_call == closing_call);
    group_by_key(rows.map(|row| (evidence.canonical(row.opening.site), row))).into_values()
}

fn sum(rows: &[&Unfinished], figure: fn(&Unfinished) -> u64) -> u64 {
    rows.iter().map(|row| figure(row)).saturating_sum()
}

/// Pinned memory is usually mapped for its whole life. That does harm only if the driver still keeps more of it than the
/// program ever held at once.
fn has_piled_up(evidence: &Evidence, rows: &[&Unfinished]) -> bool {
    let sites = distinct(rows.iter().map(|row| row.opening.other_site));
    let kept = evidence.snapshot.lingering.iter().filter(|it| sites.contains(&it.site) && it.blocker.site() != 0);
    kept.map(|it| it.bytes).saturating_sum() > sites.iter().map(|&it| evidence.gauge(it).peak_bytes).saturating_sum()
}

fn maps(evidence: &Evidence, rows: &[&Unfinished]) -> Option<Finding> {
    let opening = rows.iter().max_by_key(|row| (row.abandoned, row.open))?.opening;
    let (site, memory) = (opening.site, evidence.history(opening.other_site));
    let kind = memory.kind.unwrap_or(Kind::Svm);
    // The C++ bindings' allocator keeps SVM mapped for the host, and frees it so.
    if kind == Kind::Svm && evidence.sites.library(site).is_some_and(|library| library.is_binding()) {
        return None;
    }
    let abandoned = sum(rows, |row| row.abandoned);
    let repeated = Some(sum(rows, |row| row.open)).filter(|&open| open >= LEAST_REPEATED_MAPS).unwrap_or(0);
    let (count, size) = (abandoned.saturating_add(repeated), sum(rows, |row| row.bytes));
    let (call, unmap) = (
        &evidence.sites.get(site).call,
        if kind == Kind::Svm { "clEnqueueSVMUnmap" } else { "clEnqueueUnmapMemObject" },
    );
    let headline = format!("{} never unmapped{}", counted(count, "map"), evidence.by_mex(site));
    let details = [
        format!("mapped by {} at {}", printable(call), evidence.sites.summary(site)),
        format!("the {} was created at {}", kind.noun(), evidence.sites.summary(opening.other_site)),
        match abandoned {
            0 => "the same memory was mapped again and again, and each map needs its own unmap".to_owned(),
            _ => format!("{} was released while it was mapped, and a driver may never free that", bytes(size)),
        },
    ];
    let each = plural(count, "it", "each map");
    let fix = match evidence.sites.library(site) {
        Some(library) if !library.was_asked_for => {
            format!("make the {0} objects once and use them again, since only {0} can unmap their memory", library.name)
        }
        Some(library) if library.is_in_python => {
            format!("release {each} (array.base.release()) before you drop its buffer")
        }
        _ => format!("call {unmap} for {each} before the memory is released"),
    };
    let finding = NEVER_UNMAPPED.finding(Some(kind), count, Explanation::new(headline, details, fix));
    (count > 0).then(|| Finding { bytes: size, ..with_sites(finding, rows) })
}

fn events(evidence: &Evidence, rows: &[&Unfinished]) -> Option<Finding> {
    // A running program may yet set an event that it holds. One that was killed has often hung on it.
    let open = if evidence.is_over { sum(rows, |row| row.open) } else { 0 };
    let (count, opening) = (sum(rows, |row| row.abandoned).saturating_add(open), rows.first()?.opening);
    let (it, waiter) = (plural(count, "it", "each"), evidence.sites.get(opening.other_site));
    let state = match open {
        0 => "released without being set",
        _ if evidence.finished => "never set",
        _ => "still not set when the program was cut short",
    };
    let headline = format!("{} {state}{}", counted(count, "user event"), evidence.in_mex(opening.site));
    let details = [
        format!("created at {}", evidence.sites.summary(opening.site)),
        format!("{} waits for {it} at {}", printable(&waiter.call), waiter.summary),
        "commands that wait for it cannot run, and keep their memory, queue and context alive".to_owned(),
    ];
    let fix =
        format!("call clSetUserEventStatus on {it}, with CL_COMPLETE or, to cancel the commands, a negative status");
    let finding = UNSET_USER_EVENT.finding(Some(Kind::Event), count, Explanation::new(headline, details, fix));
    (count > 0).then(|| with_sites(finding, rows))
}

/// The contexts' sites are among the related ones, so that `not-destroyed` can tell which contexts are explained.
fn with_sites(finding: Finding, rows: &[&Unfinished]) -> Finding {
    let obligations = || rows.iter().map(|row| row.opening);
    let related = obligations().flat_map(|it| [it.other_site, it.context_site]).filter(|&site| site != 0);
    Finding { sites: distinct(obligations().map(|it| it.site)), related_sites: distinct(related), ..finding }
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};
    use crate::model::Ending::{Exit, Running, Signal};

    fn mapped(open: i64, abandoned: i64) -> Vec<Finding> {
        let (run, context, _) = MadeUpRun::with_queue();
        let sites = [run.site("clEnqueueMapBuffer", 8), run.buffer(7, context, MIB).site, context.site];
        run.leave_unfinished(ClosingCall::Unmap, sites, open, abandoned, abandoned as u64 * MIB);
        run.findings(FindingKind::NeverUnmapped, Running)
    }

    #[test]
    fn a_map_is_a_fault_if_its_memory_was_released_or_it_is_one_of_many() {
        let Finding { count, bytes, explanation, .. } = mapped(0, 1).remove(0);
        assert_eq!((count, bytes, &*explanation.details[1]), (1, MIB, "the buffer was created at main (app.c:7)"));
        assert_eq!(explanation.fix.unwrap(), "call clEnqueueUnmapMemObject for it before the memory is released");
        assert_eq!(mapped(16, 0)[0].explanation.headline, "16 maps never unmapped");
        assert_eq!(mapped(15, 0), []);
    }

    #[test]
    fn a_user_event_may_be_set_for_as_long_as_the_program_runs() {
        let run = MadeUpRun::new(Api::OpenCl);
        run.leave_unfinished(
            ClosingCall::SetStatus,
            [run.site("clCreateUserEvent", 7), run.site("clEnqueueMarker", 8), 0],
            1,
            0,
            0,
        );
        let told = |ending| run.finding(FindingKind::UnsetUserEvent, ending).explanation;
        assert_eq!(told(Exit(0)).headline, "1 user event never set");
        assert_eq!(told(Signal(9)).headline, "1 user event still not set when the program was cut short");
        assert_eq!(told(Exit(0)).details[1], "clEnqueueMarker waits for it at main (app.c:8)");
        assert_eq!(run.findings(FindingKind::UnsetUserEvent, Running), []);
    }
}
