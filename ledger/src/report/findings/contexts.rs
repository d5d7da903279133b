//! Leaked contexts: released but pinned by their members, or never fully released.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::leaks::Group;
use super::{Evidence, plural, unbalanced};
use crate::Kind;
use crate::report::Finding;
use crate::settings::REUSE_CONTEXTS;
use crate::words::{bytes, counted, listed};

const PINS_SHOWN: usize = 4;
/// Drivers may destroy a context a moment after its last release.
const GRACE_SECONDS: f64 = 1.0;

pub fn find<'a>(evidence: &Evidence<'a>, members: &[Group<'a>]) -> Vec<Finding> {
    let pinned: HashSet<u32> =
        members.iter().filter(|group| group.pins.is_some()).flat_map(|group| group.contexts.iter().copied()).collect();
    let mut groups = BTreeMap::new();
    for context in evidence.snapshot.objects.iter().filter(|object| object.kind == Kind::Context) {
        if context.refs > 0 || pinned.contains(&context.context) {
            // By device too: one context for each of two cards is not a pile.
            let key = (evidence.twin(context.site), context.device, context.refs > 0, context.kept > 0);
            groups.entry(key).or_insert_with(|| Group::new(context, None)).add(context);
        }
    }
    let mut findings = not_destroyed(evidence);
    for ((site, device, held, kept), group) in groups {
        if !held {
            let pins = members.iter().filter(|member| member.pins == Some((site, device))).collect();
            findings
                .push(Finding { pinned_group: Some((site, device)), ..released_but_pinned(evidence, &group, pins) });
        } else if kept {
            findings.extend(shared_references(evidence, &group));
        } else if evidence.finished || group.count > 1 {
            findings.push(never_released(evidence, &group));
        }
    }
    findings
}

fn released_but_pinned<'a>(evidence: &Evidence<'a>, contexts: &Group, mut pins: Vec<&Group<'a>>) -> Finding {
    // Kernels and events come first: they are the far end of a chain.
    pins.sort_by_key(|pin| Reverse((pin.contexts.len(), pin.bytes, pin.chain(evidence).len(), pin.count)));
    let mut by_kind: BTreeMap<Kind, u64> = BTreeMap::new();
    pins.iter().for_each(|pin| *by_kind.entry(pin.first.kind).or_default() += pin.count);
    let culprits: Vec<_> = by_kind.iter().map(|(kind, &count)| counted(count, kind.noun())).collect();

    let subject = plural(contexts.count, "it was released, but is", "each was released, but they are");
    let mut details = vec![format!("{subject} kept alive by {}", listed(&culprits))];
    for pin in pins.iter().take(PINS_SHOWN) {
        let growth = if pin.count > 4 * contexts.count { pin.growth() } else { String::new() };
        details.push(format!("{}: {}{growth}", pin.chain(evidence).join(" -> "), pin.describe(evidence)));
        details.push(format!("  {}", pin.origin(evidence)));
    }
    if pins.len() > PINS_SHOWN {
        details.push(format!("and objects from {}", counted((pins.len() - PINS_SHOWN) as u64, "more site")));
    }
    let mut calls: Vec<_> = pins.iter().map(|pin| pin.release_call(evidence)).collect();
    calls.sort_unstable();
    calls.dedup();
    let others = other_fixes(evidence, contexts);
    let fix = format!(
        "release {} with the context ({}){others}",
        plural(by_kind.values().sum(), "it", "them"),
        calls.join(", ")
    );
    Finding {
        related_sites: pins.iter().flat_map(|pin| pin.sites.iter().copied()).collect(),
        chain: pins.first().map(|pin| pin.chain(evidence)).unwrap_or_default(),
        ..leaked(evidence, contexts, details, &fix)
    }
}

/// What helps against a pile of contexts.
fn other_fixes(evidence: &Evidence, contexts: &Group) -> String {
    match evidence.or_reuse(REUSE_CONTEXTS) {
        _ if contexts.count == 1 => String::new(),
        "" => ", or create the context once".to_owned(),
        or_reuse => format!(", create the context once{or_reuse}"),
    }
}

fn never_released(evidence: &Evidence, contexts: &Group) -> Finding {
    let retains = unbalanced::retains(evidence, contexts);
    let subject = plural(contexts.count, "it", "each");
    let mut details = match retains.is_empty() {
        true => vec![format!("{subject} was never released")],
        false => vec![format!("{subject} was retained more often than it was released")],
    };
    details.extend(retain_lines(evidence, contexts, &retains));
    let fix = match retains.is_empty() {
        true => "call clReleaseContext when you are done",
        false => "balance that retain with clReleaseContext (for a cache, drop the context's entries)",
    };
    let others = other_fixes(evidence, contexts);
    Finding { related_sites: retains, ..leaked(evidence, contexts, details, &format!("{fix}{others}")) }
}

/// References to a context that the manager keeps. The context itself would stay anyway.
fn shared_references(evidence: &Evidence, contexts: &Group) -> Option<Finding> {
    let is_member =
        |object: &&crate::live::Object| object.kind == Kind::Context && contexts.contexts.contains(&object.context);
    let count: u64 = evidence.snapshot.objects.iter().filter(is_member).map(|context| u64::from(context.refs)).sum();
    (evidence.finished || count > 2 * contexts.count).then_some(())?;
    let retains = unbalanced::retains(evidence, contexts);
    let mut lines = vec![format!("{} to a persistent context not released", counted(count, "reference"))];
    lines.extend(retain_lines(evidence, contexts, &retains));
    lines.push("fix: call clReleaseContext for each; until then a purge cannot free the context".to_owned());
    let sites = if retains.is_empty() { vec![contexts.first.site] } else { retains };
    Some(Finding { sites, ..Finding::new("leak", Some(Kind::Context), count, &lines) })
}

fn retain_lines(evidence: &Evidence, contexts: &Group, retains: &[u32]) -> Vec<String> {
    let mut lines = Vec::new();
    for &site in retains.iter().take(PINS_SHOWN) {
        // With reuse, a request for a context is a reference like any other.
        let is_request = evidence.sites.get(site).call.starts_with("clCreateContext");
        let what = if is_request { "created, and not released," } else { "unbalanced retain" };
        lines.push(format!("{what} at {}", evidence.sites.summary(site)));
        let is_unnamed = |rival: &u32| retains.iter().all(|&named| evidence.twin(named) != *rival);
        let rivals = unbalanced::rivals(evidence, contexts, site).into_iter().filter(is_unnamed).take(2);
        lines.extend(rivals.map(|rival| format!("  or, less likely, at {}", evidence.sites.summary(rival))));
    }
    lines
}

fn leaked(evidence: &Evidence, contexts: &Group, details: Vec<String>, fix: &str) -> Finding {
    let Group { first, count, .. } = *contexts;
    let gauges = contexts.contexts.iter().filter_map(|&slot| evidence.snapshot.contexts.get(slot as usize));
    let inside = gauges.fold(0, |sum: u64, gauge| sum.saturating_add(gauge.live_bytes));
    let mut headline = format!("{} leaked{}", contexts.describe(evidence), evidence.by_mex(first.site));
    if inside > 0 {
        headline += &format!(", holding {}", bytes(inside));
    }
    let mut lines = vec![headline];
    lines.extend(details);
    lines.push(format!("{} {}", plural(count, "the context was", "the contexts were"), contexts.origin(evidence)));
    let device = evidence.snapshot.devices.get(usize::from(first.device));
    if let Some(cost) = device.and_then(|device| device.driver.context_cost_bytes).filter(|&cost| cost > 0) {
        lines.push(format!(
            "a context takes about {} on this device, so about {} in all (estimate)",
            bytes(cost),
            bytes(cost.saturating_mul(count))
        ));
    }
    lines.push(format!("fix: {fix}"));
    Finding {
        bytes: inside,
        sites: contexts.sites.iter().copied().collect(),
        per_second: contexts.per_second(),
        ..Finding::new("leaked-context", Some(Kind::Context), count, &lines)
    }
}

/// Contexts that the program freed and the driver kept.
fn not_destroyed(evidence: &Evidence) -> Vec<Finding> {
    let overdue = |released_at: u64| match evidence.finished {
        true => released_at <= evidence.snapshot.settled,
        false => evidence.seconds - released_at as f64 / 1e6 > GRACE_SECONDS,
    };
    let mut counts: BTreeMap<u32, u64> = BTreeMap::new();
    for context in
        evidence.snapshot.lingering.iter().filter(|object| object.kind == Kind::Context && overdue(object.released_at))
    {
        *counts.entry(evidence.twin(context.site)).or_default() += 1;
    }
    let finding = |(site, count): (u32, u64)| {
        let lines = [
            format!("{} released by the program, but not destroyed by the driver", counted(count, "context")),
            format!("created at {}", evidence.sites.summary(site)),
            "the program holds nothing in there: either commands are still queued, or the driver leaks".to_owned(),
            "fix: call clFinish before the last release; if this remains, create the context once or update the driver"
                .to_owned(),
        ];
        Finding { sites: vec![site], ..Finding::new("not-destroyed", Some(Kind::Context), count, &lines) }
    };
    counts.into_iter().map(finding).collect()
}
