//! `growth`: a line keeps making objects while its earlier ones lie idle, even if something frees them at exit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use clmem_ledger::{Lives, Traits};

use super::causes;
use super::rule::{Facts, FindingRule};
use crate::analysis::call_leaks::CallLeak;
use crate::analysis::groups::{Group, in_scope};
use crate::analysis::idle::{IdleObjects, LEAST_COUNT};
use crate::analysis::lines::{Line, Verdict, handles_in};
use crate::analysis::rates::Rate;
use crate::analysis::{Evidence, advice, retains};
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::settings::FailOn;
use crate::sums::largest_sums;
use crate::words::{bytes, counted, plural};

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::Growth,
    suppression: Some("growth"),
    gate: Some((FailOn::Growth, "piled-up object")),
    needs_exact_counts: true,
    find,
};

fn find(facts: &Facts) -> Vec<Finding> {
    let (evidence, in_contexts) = (facts.evidence, sites_in_piled_contexts(facts));
    let judge = |line: &Line| match &line.verdict {
        _ if line.sites.iter().any(|&site| in_contexts.contains(&evidence.canonical(site))) => None,
        Verdict::Growth(pile) if !causes::belongs_to_arrays(facts, line, pile) => Some(finding(evidence, line, pile)),
        _ => ever_larger(evidence, line),
    };
    let mut findings: Vec<_> = facts.lines.all.iter().filter_map(judge).collect();
    causes::join(facts, &mut findings);
    for finding in &mut findings {
        let leak = causes::pile_of(facts, finding).and_then(|(_, pile)| CallLeak::of_pile(evidence, pile));
        if let Some((leak, fix)) = leak.zip(finding.explanation.fix.as_mut()) {
            *fix = leak.fix(fix);
        }
    }
    findings
}

/// What lies in piled-up contexts piles up because they do.
fn sites_in_piled_contexts(Facts { evidence, piles, groups, .. }: &Facts) -> BTreeSet<u32> {
    let keepers = piles.iter().flat_map(|pile| pile.keepers(evidence)).map(|it| it.site);
    let is_in_pile = |group: &&Group| group.cause.is_some_and(|cause| cause.is_pile) && group.contexts.len() > 1;
    keepers.chain(groups.iter().filter(is_in_pile).map(|group| evidence.canonical(group.first.site))).collect()
}

/// The pile's sites, with the one that made most of it first.
fn sites_of(pile: &IdleObjects) -> Vec<u32> {
    let mut sites: Vec<_> = largest_sums(pile.members.iter().map(|it| (it.site, it.lives.count))).collect();
    sites.sort_by_key(|&(site, count)| (Reverse(count), site));
    sites.into_iter().map(|(site, _)| site).collect()
}

/// The pile as a group, if the program still holds all of it. The group begins with an object from `site`.
fn held<'a>(pile: &IdleObjects<'a>, site: u32) -> Option<Group<'a>> {
    let mut group = Group::new(pile.members.iter().find(|it| it.site == site)?.object?);
    for member in &pile.members {
        group.add(member.object.filter(|object| object.refs > 0)?);
    }
    Some(group)
}

fn finding<'a>(evidence: &Evidence<'a>, line: &Line<'a>, pile: &IdleObjects<'a>) -> Finding {
    let (sites, Lives { count, bytes: size, .. }) = (sites_of(pile), pile.all);
    let (site, held, calls) = (sites[0], held(pile, sites[0]), CallLeak::of_pile(evidence, pile));
    let handles = handles_in(evidence, pile);
    let rate = match &calls {
        Some(it) => Rate::of_calls(evidence, line, &pile.all, it.calls.len() as u64, it.is_every_call()),
        None => Rate::of_handles(evidence, line, &pile.all, handles),
    };
    let what = handles.map_or_else(|| counted(count, line.kind.noun()), |it| it.words());
    let amount = match &held {
        Some(held) => held.describe(evidence),
        None if size > 0 => format!("{what} ({})", bytes(size)),
        None => what,
    };
    let verdict = match held {
        _ if let Some(calls) = calls.as_ref().filter(|it| it.is_scripts_fault()) => {
            format!("{} at {}", if evidence.finished { "leaked" } else { "piled up" }, calls.scripts_line())
        }
        Some(_) if evidence.finished => format!("leaked{}", evidence.by_mex(site)),
        _ => format!("piled up{}", evidence.in_mex(site)),
    };
    let scopes =
        held.as_ref().map_or_else(|| in_scope(evidence, evidence.history(site).scope), |it| it.in_scopes(evidence));
    let other_stacks = match sites.iter().map(|&site| evidence.canonical(site)).collect::<BTreeSet<_>>().len() - 1 {
        0 => String::new(),
        more => format!(", and by {} to that line", counted(more as u64, "other way")),
    };
    let blame = held.as_ref().map(|held| retains::blame(evidence, held)).unwrap_or_default();
    let fix = blame.fix.unwrap_or_else(|| advice::release(evidence, line.kind, site, count));
    let (steps_until_full, forecast) = rate.forecast(evidence, line, &pile.all).unzip();

    let mut details = vec![format!("created at {}{scopes}{other_stacks}", evidence.sites.summary(site))];
    details.extend(evidence.request_line(site).into_iter().chain(blame.lines));
    match &calls {
        Some(calls) => details.extend([calls.count_line()].into_iter().chain(calls.cause_lines())),
        None => details.push(evidence_line(evidence, line, pile)),
    }
    details.extend(forecast.flatten());
    let headline = format!("{amount} {verdict}, growing by {}", rate.words());
    let mut finding = Finding {
        bytes: size,
        sites,
        related_sites: blame.sites,
        chain: held.as_ref().map(|held| held.chain(evidence)).unwrap_or_default(),
        per_second: held.as_ref().and_then(Group::per_second),
        steps_until_full,
        calls: calls.as_ref().map(CallLeak::row),
        ..RULE.finding(Some(line.kind), count, Explanation::new(headline, details, fix))
    };
    rate.fill_in(&mut finding);
    finding
}

/// How clmem knows, and what became of the pile.
fn evidence_line(evidence: &Evidence, line: &Line, IdleObjects { idle, all, members, .. }: &IdleObjects) -> String {
    let which = match evidence.handle_call(members[0].site) {
        Some(_) => format!("{} of their {}", idle.count, counted(all.count, line.kind.noun())),
        None if idle.count == all.count => "they".to_owned(),
        None => format!("{} of them", idle.count),
    };
    let was_used = idle.traits.intersects(Traits::READ | Traits::WRITTEN);
    let (were, have) = (plural(idle.count, "was", "were"), plural(idle.count, "has", "have"));
    let uses = match (was_used, evidence.is_over || idle.freed != Lives::ALIVE) {
        _ if members.iter().any(|it| evidence.history(it.site).is_watched) => {
            "clmem's watch saw calls leave them behind".to_owned()
        }
        (true, true) => format!("{which} lay idle while the line made more, and {were} never used again"),
        (true, false) => format!("{which} lay idle while the line made more, and {have} not been used since"),
        (false, true) => format!("{which} {were} never used, and the line went on making more"),
        (false, false) => format!("{which} {have} not been used at all, and the line went on making more"),
    };
    let fate = match idle.freed {
        _ if line.was_unloaded => "; they were freed only when their library was unloaded",
        Lives::ALIVE if evidence.finished && members.iter().all(|it| it.object.is_some()) => "; none was ever freed",
        Lives::ALIVE if evidence.finished => "; some were never freed",
        Lives::ALIVE => "",
        freed if evidence.finished && freed >= evidence.snapshot.last_launch => "; they were freed only at the end",
        _ => "; they were freed only later",
    };
    format!("{uses}{fate}")
}

/// One object that is replaced by a larger one at each step has no idle forerunners, but fills the device all the same.
fn ever_larger(evidence: &Evidence, line: &Line) -> Option<Finding> {
    let latest = |&site: &u32| Some((site, evidence.history(site).uses.iter().find(|it| it.last_made == line.end)?));
    let (site, history) = line.sites.iter().find_map(latest)?;
    let [steps, first, last] = history.enlargements;
    // A sweep over sizes ends, and the program goes on to other work.
    if steps < LEAST_COUNT || history.turnover_level == 0 || !line.is_recent(evidence) {
        return None;
    }
    let rate = Rate::of_size(evidence, line, last.saturating_sub(first) as f64 / steps as f64);
    let (steps_until_full, forecast) = rate.forecast(evidence, line, &Lives::default()).unzip();
    let amount = format!("{} ({})", counted(1, line.kind.noun()), bytes(last));
    let headline = format!("{amount} kept getting larger{}, growing by {}", evidence.in_mex(site), rate.words());
    let origin =
        format!("created at {}{}", evidence.sites.summary(site), in_scope(evidence, evidence.history(site).scope));
    let fix = "each step replaces it with a larger one; check how its size is worked out";
    let explanation = Explanation::new(headline, [origin].into_iter().chain(forecast.flatten()), fix);
    let mut finding =
        Finding { bytes: last, sites: vec![site], steps_until_full, ..RULE.finding(Some(line.kind), 1, explanation) };
    rate.fill_in(&mut finding);
    Some(finding)
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Kind;

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};
    use crate::model::Ending::{Exit, Running};

    #[test]
    fn a_buffer_for_each_launch_is_growth_even_if_it_is_freed_at_the_end() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let buffers = run.steps(40, queue, |_| run.buffer(7, context, MIB));
        let held = run.finding(FindingKind::Growth, Exit(0));
        assert_eq!((held.count, held.bytes, held.per_step), (40, 40 * MIB, Some(1.0)));
        assert_eq!(
            held.explanation.headline,
            "40 buffers (40 MiB) leaked, growing by 1 buffer (1 MiB) a step, with each launch"
        );

        buffers.into_iter().for_each(|buffer| run.release(buffer));
        let freed = run.finding(FindingKind::Growth, Exit(0)).explanation;
        assert!(freed.headline.starts_with("40 buffers (40 MiB) piled up"));
        let evidence = "39 of them were never used, and the line went on making more; they were freed only at the end";
        let forecast = "at this rate, the device's 1 GiB would be used up after about 980 more steps";
        assert_eq!(freed.details[1..], [evidence, forecast]);
    }

    #[test]
    fn set_up_and_temporaries_are_no_growth() {
        let (run, context, queue) = MadeUpRun::with_queue();
        run.steps(40, queue, |_| run.release(run.buffer(8, context, MIB)));
        run.steps(10, queue, |_| run.buffer(7, context, MIB)).into_iter().for_each(|buffer| run.read(buffer));
        assert_eq!(run.findings(FindingKind::Growth, Exit(0)), []);
    }

    #[test]
    fn views_are_blamed_for_the_buffers_that_they_keep() {
        let (run, context, queue) = MadeUpRun::with_queue();
        run.steps(40, queue, |_| {
            let buffer = run.buffer(7, context, MIB);
            run.sub_buffer(8, buffer, 64);
            run.release(buffer);
        });
        let Finding { bytes, explanation, .. } = run.finding(FindingKind::Growth, Running);
        assert_eq!((bytes, &*explanation.details[0]), (40 * MIB, "created at main (app.c:8)"));
        assert_eq!(
            explanation.details.last().unwrap(),
            "these sub-buffers kept 40 released buffers (40 MiB) alive, created at main (app.c:7)"
        );
        assert!(explanation.fix.unwrap().starts_with("release each sub-buffer"));
    }

    #[test]
    fn the_handles_of_one_array_are_one_finding() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let [of_buffers, of_events] =
            ["clCreateBuffer", "clEnqueueFillBuffer"].map(|call| run.site_in_python(call, "pyopencl", 7));
        run.steps(40, queue, |_| {
            [run.make(Kind::Buffer, of_buffers, context, MIB), run.make(Kind::Event, of_events, queue, 0)]
        });
        let findings = run.findings(FindingKind::Growth, Running);
        assert_eq!(findings[0].explanation.details.last().unwrap(), "with them came 40 events");
        assert_eq!((findings.len(), &findings[0].related_sites[..]), (1, &[of_events][..]));
    }

    #[test]
    fn the_queues_in_a_librarys_cache_are_part_of_its_finding() {
        let (run, context, queue) = MadeUpRun::with_queue();
        run.link("_ZN3vex6detail12kernel_cacheD");
        let site = |function, line| run.site_through("clCreate", &[(function, "/p/lib.hpp", 1)], line);
        let (of_queues, of_buffers) = (site("vex::Context::Context", 7), site("vex::get_reductor", 8));
        run.steps(100, queue, |at| {
            run.make(Kind::Queue, of_queues, context, 0);
            run.make(Kind::Buffer, of_buffers, context, 32);
            run.sample_host(4 * at * MIB);
        });
        let report = run.report(Running);
        let [Finding { explanation, .. }] = report.findings_to_show()[..] else { panic!("{:?}", report.findings) };
        assert_eq!(explanation.details.last().unwrap(), "with them came 100 queues, from main (app.c:7)");
        assert!(explanation.fix.as_ref().unwrap().ends_with("which you cannot empty; use one context"));
    }

    #[test]
    fn the_events_of_arrays_that_are_read_later_are_no_finding() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let [of_buffers, of_events] =
            ["clCreateBuffer", "clEnqueueFillBuffer"].map(|call| run.site_in_python(call, "pyopencl", 7));
        let arrays = run.steps(40, queue, |_| {
            run.make(Kind::Event, of_events, queue, 0);
            run.make(Kind::Buffer, of_buffers, context, MIB)
        });
        arrays.into_iter().for_each(|array| run.read(array));
        assert_eq!(run.findings(FindingKind::Growth, Running), []);
    }

    #[test]
    fn the_hosts_memory_must_rise_all_along() {
        for (resident, expected) in [((|at| 4 * at) as fn(u64) -> u64, 156 * MIB), (|at| 200 * at.min(1), 0)] {
            let (run, _, queue) = MadeUpRun::with_queue();
            run.steps(40, queue, |at| {
                run.make(Kind::Event, run.site("clEnqueueTask", 7), queue, 0);
                run.sample_host(resident(at) * MIB);
            });
            assert_eq!(run.finding(FindingKind::Growth, Running).host_bytes, expected);
        }
    }

    #[test]
    fn the_pile_goes_before_the_one_context_that_it_keeps() {
        let (run, context, queue) = MadeUpRun::with_queue();
        run.steps(5, queue, |_| run.buffer(7, context, MIB));
        run.release(context);
        let shown = || run.report(Exit(0)).findings_to_show().iter().map(|it| it.kind.clone()).collect::<Vec<_>>();
        assert_eq!(shown(), [FindingKind::Growth, FindingKind::LeakedContext]);
        run.release(queue);
        assert_eq!(shown(), [FindingKind::Growth]);
    }
}
