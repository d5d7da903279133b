//! `growth`: the objects from one site keep rising while the program works, even if something frees them at exit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use clmem_ledger::{Kind, LEAST_RISES};

use super::rule::{Facts, FindingRule};
use crate::analysis::groups::{Group, in_scope};
use crate::analysis::piles::Pile;
use crate::analysis::trends::{Growth, Rate};
use crate::analysis::{Evidence, advice, retains, views};
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::settings::FailOn;
use crate::words::{bytes, counted};

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::Growth,
    suppression: Some("growth"),
    gate: Some((FailOn::Growth, "piled-up object")),
    needs_exact_counts: true,
    find: |facts: &Facts| find(facts.evidence, &facts.piles, &facts.groups),
};

pub fn find(evidence: &Evidence, piles: &[Pile], groups: &[Group]) -> Vec<Finding> {
    // What lies in piled-up contexts rises because they do.
    let mut explained: BTreeSet<u32> = piles.iter().flat_map(|pile| pile.keepers(evidence)).map(|it| it.site).collect();
    let in_piles =
        groups.iter().filter(|group| group.cause.is_some_and(|cause| cause.is_pile) && group.contexts.len() > 1);
    explained.extend(in_piles.map(|group| evidence.canonical(group.first.site)));
    if evidence.snapshot.objects.is_empty() {
        let is_piled = |site: u32| piles.iter().any(|pile| !pile.alive.is_empty() && pile.sites.contains(&site));
        let members = (0..).zip(&evidence.snapshot.histories).filter(|(_, history)| is_piled(history.context_site));
        explained.extend(members.map(|(site, _)| evidence.canonical(site)));
    }
    // Buffers that wait in clmem's pool still count under the site that last borrowed them.
    let pooled = evidence.snapshot.objects.iter().filter(|object| object.refs == 0 && object.kept > 0);
    let is_lent = |site: &u32| groups.iter().any(|group| group.count >= LEAST_RISES && group.sites.contains(site));
    let pool_sites: BTreeSet<u32> = pooled.map(|object| object.site).collect();
    explained.extend(pool_sites.into_iter().filter(|site| !is_lent(site)).map(|site| evidence.canonical(site)));

    let mut by_site: BTreeMap<u32, Vec<Growth>> = BTreeMap::new();
    for growth in (0..evidence.snapshot.histories.len() as u32).filter_map(|site| Growth::of(evidence, site)) {
        let is_watched = growth.past.is_some_and(|past| past.is_watched);
        let is_a_context = evidence.history(growth.site).kind == Some(Kind::Context);
        // Contexts that are all in use are healthy, and the others have a finding of their own.
        if !explained.contains(&evidence.canonical(growth.site)) && (!is_a_context || is_watched && piles.is_empty()) {
            by_site.entry(evidence.canonical(growth.site)).or_default().push(growth);
        }
    }
    let mut findings: Vec<_> = by_site.values().filter_map(|sites| finding(evidence, sites, groups)).collect();
    blame_views(evidence, &mut findings);
    findings.sort_by_key(|finding| Reverse((finding.bytes, finding.count)));
    join_related(evidence, &mut findings);
    findings
}

/// Buffers that the program did release rise because their views do. The finding on the views then tells of both.
fn blame_views(evidence: &Evidence, findings: &mut Vec<Finding>) {
    for at in (0..findings.len()).rev() {
        let (site, count, size) = (findings[at].sites[0], findings[at].count, findings[at].bytes);
        let pinning = evidence.history(site).pinning;
        if pinning.count == 0 || pinning.count < count / 2 {
            continue;
        }
        let is_of_views = |it: &Finding| evidence.canonical(it.sites[0]) == evidence.canonical(pinning.view_site);
        let (noun, of_views) = (views::noun(evidence, pinning.view_site), findings.iter().position(is_of_views));
        let (line, other_site) = match of_views {
            Some(_) => {
                let buffers = format!("{} ({})", counted(count, "released buffer"), bytes(size));
                (format!("these {noun}s kept {buffers} alive, created at {}", evidence.sites.summary(site)), site)
            }
            None => {
                let views = evidence.sites.summary(pinning.view_site);
                (
                    format!("the program released them, but they were kept alive by {noun}s from {views}"),
                    pinning.view_site,
                )
            }
        };
        let finding = &mut findings[of_views.unwrap_or(at)];
        finding.explanation.details.push(line);
        finding.explanation.fix = Some(format!("release each {noun} when you are done with it; {}", views::ADVICE));
        finding.bytes = finding.bytes.max(size);
        finding.related_sites.push(other_site);
        if of_views.is_some() {
            findings.remove(at);
        }
    }
}

/// One object of a library may own several handles, as an array owns its buffer and the event that filled it. They rise
/// in step, from the same line of the user's, so the finding on the largest of them covers the others.
fn join_related(evidence: &Evidence, findings: &mut [Finding]) {
    let source = |finding: &Finding| {
        let site = finding.sites[0];
        evidence.sites.library(site).map(|library| (&library.name, evidence.sites.place(site)))
    };
    for part in 1..findings.len() {
        let (heads, [part, ..]) = findings.split_at_mut(part) else { continue };
        let is_its_head = |head: &&mut Finding| {
            let pace = head.launches_per_step.zip(part.launches_per_step);
            let is_in_step = pace.is_some_and(|(head, part)| (head - part).abs() <= head / 10.0);
            head.part_of.is_none() && head.object != part.object && is_in_step && source(head) == source(part)
        };
        if source(part).is_some()
            && part.part_of.is_none()
            && let Some(head) = heads.iter_mut().find(is_its_head)
        {
            let noun = evidence.history(part.sites[0]).kind.map_or("object", Kind::noun);
            head.explanation.details.push(format!("with them came {}", counted(part.count, noun)));
            part.part_of = Some(head.sites[0]);
        }
    }
}

fn finding(evidence: &Evidence, sites: &[Growth], groups: &[Group]) -> Option<Finding> {
    let leader = sites.iter().max_by_key(|growth| growth.rise.steps())?;
    let (site, rate) = (leader.site, Rate::of(evidence, sites)?);
    let piles = sites.iter().map(|growth| growth.pile(evidence));
    let (count, size) = piles.fold((0_u64, 0_u64), |sum, it| (sum.0.saturating_add(it.0), sum.1.saturating_add(it.1)));
    let group = groups.iter().filter(|group| group.sites.contains(&site)).max_by_key(|group| group.count);
    let held = group.filter(|group| group.count >= leader.rise.to.sample.objects);
    let (count, size) = match held {
        Some(held) if evidence.finished || held.count <= count + 1 => (held.count, held.bytes),
        _ => (count, size),
    };

    let amount = match held.filter(|held| held.count == count) {
        Some(held) => held.describe(evidence),
        None if size > 0 => format!("{} ({})", counted(count, rate.kind.noun()), bytes(size)),
        None => counted(count, rate.kind.noun()),
    };
    let is_resized = leader.rise.gain(|it| it.objects) == 0;
    let verdict = match held {
        _ if is_resized => format!("kept getting larger{}", evidence.in_mex(site)),
        Some(_) if evidence.finished => format!("leaked{}", evidence.by_mex(site)),
        _ => format!("piled up{}", evidence.in_mex(site)),
    };
    let origin = held.map_or_else(
        || format!("created at {}{}", evidence.sites.summary(site), in_scope(evidence, evidence.history(site).scope)),
        |held| held.origin(evidence),
    );
    let blame = held.map(|held| retains::blame(evidence, held)).unwrap_or_default();
    let fix = match is_resized {
        true => "each step replaces it with a larger one; check how its size is worked out".to_owned(),
        false => blame.fix.unwrap_or_else(|| advice::release(evidence, rate.kind, site, count)),
    };
    let headline = format!("{amount} {verdict}, growing by {}", rate.words());
    let details = [origin].into_iter().chain(blame.lines).chain([history_line(evidence, leader, held.is_some())]);
    let mut finding = Finding {
        bytes: size,
        sites: sites.iter().map(|growth| growth.site).collect(),
        related_sites: blame.sites,
        chain: held.map(|held| held.chain(evidence)).unwrap_or_default(),
        per_second: held.filter(|_| leader.past.is_none()).and_then(Group::per_second),
        part_of: held.and_then(|held| held.cause).map(|cause| cause.site),
        ..RULE.finding(Some(rate.kind), count, Explanation::new(headline, details, fix))
    };
    rate.fill_in(&mut finding);
    Some(finding)
}

/// How long it rose, and what became of it.
fn history_line(evidence: &Evidence, growth: &Growth, is_held: bool) -> String {
    let (kept, made) = (growth.rise.gain(|it| it.objects), growth.rise.gain(|it| it.created));
    let is_watched = growth.past.is_some_and(|past| past.is_watched);
    let share = match kept {
        1.. if made / kept >= 3 && !is_watched => format!("about 1 in {} made here stayed; ", (made + kept / 2) / kept),
        _ => String::new(),
    };
    let until = match growth.past {
        Some(_) if is_watched => "clmem's watch saw it rise",
        Some(_) => "it rose until its library was unloaded",
        None if evidence.finished => "it rose for as long as the program worked",
        None if is_held => "it is still rising",
        None => "it rose up to the latest work",
    };
    let ending = match (is_held, evidence.finished) {
        (true, true) => ", and was never released",
        (true, false) => "",
        (false, _) if growth.past.is_some() => ", and it has been freed since",
        (false, _) => ", and was freed only afterwards",
    };
    format!("{share}{until}{ending}")
}

#[cfg(test)]
mod tests {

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
        assert_eq!(freed.details[1], "it rose for as long as the program worked, and was freed only afterwards");
    }

    #[test]
    fn set_up_and_temporaries_are_no_growth() {
        let (run, context, queue) = MadeUpRun::with_queue();
        run.steps(40, queue, |_| run.release(run.buffer(8, context, MIB)));
        run.steps(10, queue, |_| run.buffer(7, context, MIB));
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
            explanation.details[2],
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
        assert_eq!([findings[0].part_of, findings[1].part_of], [None, Some(of_buffers)]);
    }
}
