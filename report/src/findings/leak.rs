//! `leak`: the program still holds objects that it should have released. There is one finding for each site.

use clmem_ledger::{Kind, Traits};

use super::rule::{Facts, FindingRule};
use crate::analysis::groups::Group;
use crate::analysis::idle::{LEAST_BYTES, LEAST_COUNT};
use crate::analysis::lines::{Line, Verdict, handles_in};
use crate::analysis::rates::Rate;
use crate::analysis::{Evidence, advice, idle, retains, views};
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::settings::FailOn;
use crate::words::{counted, plural};

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::Leak,
    suppression: Some("leak"),
    gate: Some((FailOn::Leaks, "leaked object")),
    needs_exact_counts: true,
    find,
};

/// At exit whatever is held is a leak. Before that, it takes several objects from a site that is still adding to them.
fn find<'a>(facts: &Facts<'a>) -> Vec<Finding> {
    let evidence = facts.evidence;
    let growth_findings: Vec<_> = facts.earlier_of(FindingKind::Growth).collect();
    let judge = |group: &Group<'a>| {
        let is_named = |finding: &&&Finding| finding.sites.iter().any(|site| group.sites.contains(site));
        let line = facts.lines.of_site(group.first.site);
        let is_companion = |finding: &&&Finding| {
            line.is_some_and(|line| line.verdict.pile().is_some()) && finding.related_sites.contains(&group.first.site)
        };
        let growth = growth_findings.iter().find(is_named).or_else(|| growth_findings.iter().find(is_companion));
        let is_adding = group.count > 1 && line.is_some_and(|line| line.may_be_adding(evidence));
        let is_leak = match group.cause {
            _ if evidence.finished => true,
            // Objects in a context that is still held may yet be released with it, and its own finding lists them.
            Some(cause) => cause.is_released,
            None => is_adding && growth.is_none(),
        };
        if !is_leak || evidence.sites.get(group.first.site).is_pools_cache() {
            return None;
        }
        let finding = finding(evidence, group, line);
        // A retain without a release, or a view that keeps a released buffer, is not how a singleton is held.
        let is_plain = finding.related_sites.iter().all(|&site| evidence.sites.library(site).is_some());
        let made_once = is_plain
            && group.cause.is_none()
            && growth.is_none()
            && (is_harmless(evidence, group, line) || is_a_pool_at_exit(evidence, group));
        Some(Finding {
            part_of: growth.map(|finding| finding.sites[0]).or(group.cause.map(|cause| cause.site)),
            made_once,
            left_by_framework: made_once && is_frameworks(evidence, group),
            ..finding
        })
    };
    let references = facts.contexts.shared.iter().filter_map(|contexts| shared_references(evidence, contexts));
    references.chain(facts.groups.iter().filter_map(judge)).collect()
}

/// Some frameworks keep their pools to the end on purpose.
fn is_a_pool_at_exit(evidence: &Evidence, group: &Group) -> bool {
    evidence.finished && evidence.sites.get(group.first.site).unseen_pool.is_some()
}

/// CUDA may have shut down before Python ends, so its frameworks free little then, whatever the script does.
fn is_frameworks(evidence: &Evidence, group: &Group) -> bool {
    let site = evidence.sites.get(group.first.site);
    let is_scripts = site.library.is_some() && (site.is_in_python() || site.user_frame.is_none());
    site.api().frameworks_leave_objects && (is_scripts || site.keeper.is_some())
}

/// What is left at exit does no harm if it was made once, or stayed in use.
fn is_harmless(evidence: &Evidence, group: &Group, line: Option<&Line>) -> bool {
    let is_all_it_made = |&site: &u32| evidence.gauge(site).objects == evidence.history(site).live;
    // Whoever opens a scope wants to know what it leaves behind.
    let is_unscoped = group.scopes.keys().all(|&scope| scope == 0);
    let is_needed = |line: &Line| {
        let members = || line.made.iter().filter(|it| it.object.is_some() && group.sites.contains(&it.site));
        let (own, used) =
            (idle::sum(members()), members().filter(|it| it.lives.traits.intersects(!Traits::ON_HOST)).count());
        let is_one_each = group.count <= group.sites.len() as u64;
        // A loop that only makes memory, and drops it, takes one step. Its variable still has the last object afterwards.
        let is_dropped = own.count >= LEAST_COUNT
            && (used as u64) * LEAST_COUNT < own.count
            && (own.bytes > 0
                || evidence.sites.library(group.first.site).is_none() && line.is_costly(evidence, own.count));
        let has_idle =
            line.verdict.pile().is_some_and(|pile| pile.members.iter().any(|it| group.sites.contains(&it.site)));
        // A library's set-up takes a few steps, and then the program goes on to its work.
        let is_set_up = own.bytes < LEAST_BYTES
            && matches!(line.verdict, Verdict::TooFew(_))
            && evidence.sites.library(group.first.site).is_some()
            && !line.is_recent(evidence);
        is_one_each || is_set_up || !is_dropped && (own.steps == 1 || !has_idle || is_frameworks(evidence, group))
    };
    line.is_none_or(is_needed)
        && evidence.may_last_to_exit(group.first.site, is_unscoped && group.sites.iter().all(is_all_it_made))
}

fn finding<'a>(evidence: &Evidence<'a>, group: &Group<'a>, line: Option<&Line>) -> Finding {
    let (kind, site) = (group.first.kind, group.first.site);
    let pins = group.cause.filter(|cause| cause.is_released);
    let verdict = if evidence.finished || pins.is_some() { "leaked" } else { "not released so far" };
    let rate = line.and_then(|line| match &line.verdict {
        Verdict::InDoubt(pile) | Verdict::Growth(pile) if !line.was_unloaded => {
            Some(Rate::of_handles(evidence, line, &pile.all, handles_in(evidence, pile)))
        }
        _ => None,
    });
    let growing = rate.as_ref().map(|rate| format!(", growing by {}", rate.words())).unwrap_or_default();
    let chain = group.chain(evidence);
    let headline = format!("{} {verdict}{}{growing}", group.describe(evidence), evidence.by_mex(site));
    let mut details = vec![group.origin(evidence)];
    details.extend(evidence.request_line(site));
    if pins.is_some() {
        let keep = plural(group.count, "it keeps", "they keep");
        details.push(format!("{keep} a released context alive: {}", chain.join(" -> ")));
    } else if let Some(doubt) = line.and_then(|line| line.doubt(evidence)) {
        details.push(format!(
            "clmem cannot tell whether they {} needed, because {doubt}",
            if evidence.finished { "were" } else { "are" }
        ));
    } else if !evidence.finished {
        details.push("too little work has followed to tell a leak from set-up".to_owned());
    }
    let (blame, pinned) = (retains::blame(evidence, group), views::pinned_by(evidence, group));
    details.extend(blame.lines);
    let mut fix = blame.fix.unwrap_or_else(|| advice::release(evidence, kind, site, group.count));
    if let Some(pinned) = &pinned {
        details.push(views::line(evidence, group, pinned));
        fix += &format!("; {}", views::ADVICE);
    }
    let mut finding = Finding {
        bytes: pinned.as_ref().map_or(group.bytes, |pinned| pinned.bytes),
        sites: group.sites.iter().copied().collect(),
        related_sites: blame.sites.into_iter().chain(pinned.into_iter().flat_map(|pinned| pinned.sites)).collect(),
        chain,
        per_second: rate.as_ref().and_then(|_| group.per_second()),
        pins_leaked_context: pins.is_some(),
        pinned_group: pins.map(|cause| (cause.site, cause.device)),
        ..RULE.finding(Some(kind), group.count, Explanation::new(headline, details, fix))
    };
    if let Some(rate) = rate {
        rate.fill_in(&mut finding);
    }
    finding
}

/// References to a context that the manager keeps. The context itself would stay anyway.
fn shared_references(evidence: &Evidence, contexts: &Group) -> Option<Finding> {
    let held = contexts.contexts.iter().filter_map(|slot| evidence.contexts.get(slot));
    let count: u64 = held.map(|context| u64::from(context.refs)).sum();
    if !evidence.finished && count <= 2 * contexts.count {
        return None;
    }
    let retains = retains::unbalanced(evidence, contexts);
    let sites = if retains.is_empty() { vec![contexts.first.site] } else { retains.clone() };
    let by = retains.first().map(|&site| evidence.by_mex(site)).unwrap_or_default();
    let headline = format!("{} to a persistent context not released{by}", counted(count, "reference"));
    let details = retains::lines(evidence, contexts, &retains);
    let fix =
        advice::release(evidence, Kind::Context, sites[0], count) + "; until then a purge cannot free the context";
    Some(Finding { sites, ..RULE.finding(Some(Kind::Context), count, Explanation::new(headline, details, fix)) })
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};
    use crate::model::Ending::{Exit, Running, Signal};
    use crate::settings::Settings;

    #[test]
    fn what_is_held_leaks_only_at_exit() {
        let (run, context, queue) = MadeUpRun::with_queue();
        run.release(queue);
        let buffer = run.buffer(7, context, MIB);
        assert_eq!(run.findings(FindingKind::Leak, Running), []);
        assert_eq!(run.findings(FindingKind::Leak, Signal(9)), []);

        let finding = run.finding(FindingKind::Leak, Exit(0));
        assert_eq!((finding.count, finding.bytes, finding.sites), (1, MIB, vec![buffer.site]));
        let fix = "call clReleaseMemObject when you are done with it";
        assert_eq!(
            finding.explanation.message(),
            format!("1 buffer (1 MiB) leaked\n  created at main (app.c:7)\n  fix: {fix}")
        );
    }

    #[test]
    fn it_is_harmless_only_if_the_line_made_nothing_else() {
        let run = MadeUpRun::new(Api::OpenCl);
        let context = run.context(1);
        run.buffer(7, context, MIB);
        assert!(run.finding(FindingKind::Leak, Exit(0)).made_once);
        run.release(run.buffer(7, context, MIB));
        assert!(!run.finding(FindingKind::Leak, Exit(0)).made_once);
    }

    #[test]
    fn the_spare_streams_of_a_librarys_set_up_are_harmless_once_other_work_has_followed() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let site = run.site_in_python("clCreateCommandQueue", "jax", 3);
        run.steps(3, queue, |_| [(); 10].map(|()| run.make(Kind::Queue, site, context, 0)));
        let is_harmless = || run.findings(FindingKind::Leak, Exit(0)).iter().any(|it| it.count == 30 && it.made_once);
        assert!(!is_harmless());
        run.steps(40, queue, |_| ());
        assert!(is_harmless());
    }

    #[test]
    fn a_use_of_the_last_does_not_excuse_a_loop_that_dropped_the_others() {
        let (run, context, _) = MadeUpRun::with_queue();
        let buffers = Vec::from_iter((0..100).map(|_| run.buffer(7, context, MIB)));
        run.read(buffers[99]);
        assert!(run.findings(FindingKind::Leak, Exit(0)).iter().any(|it| it.count == 100 && !it.made_once));
    }

    #[test]
    fn a_few_idle_objects_that_a_framework_leaves_fail_no_gate() {
        let (run, settings) =
            (MadeUpRun::new(Api::Cuda), Settings { fail_on: vec![FailOn::Leaks], ..Settings::default() });
        let context = run.context_from(run.site("cuDevicePrimaryCtxRetain", 1));
        let fails_with = |site| {
            run.steps(3, context, |_| run.make(Kind::Buffer, site, context, MIB));
            let mut report = run.report(Exit(0));
            report.judge(&settings);
            report.gates[0].message.contains("leaked")
        };
        assert!(!fails_with(run.site_in_python("cuMemHostAlloc", "torch", 3)));
        assert!(fails_with(run.site("cuMemHostAlloc", 4)));
    }

    #[test]
    fn an_object_in_a_released_context_leaks_at_once() {
        let (run, context, queue) = MadeUpRun::with_queue();
        run.buffer(7, context, MIB);
        [queue, context].into_iter().for_each(|object| run.release(object));
        let finding = run.finding(FindingKind::Leak, Running);
        assert_eq!((finding.pins_leaked_context, finding.part_of), (true, Some(context.site)));
        assert_eq!(finding.explanation.details[1], "it keeps a released context alive: buffer -> context");
    }
}
