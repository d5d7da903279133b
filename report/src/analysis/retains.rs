//! Finds the retains of an object that have no release.
//!
//! OpenCL does not say which reference a release gives up, so this pairs them by where they happen:
//! 1. a release pairs with a retain whose stack is closer to it than the creation's is;
//! 2. the latest of the remaining releases pair with the creation;
//! 3. the rest pair with the nearest retain before them.

use std::collections::BTreeSet;

use clmem_ledger::{Kind, References};

use super::advice::release_call;
use super::evidence::Evidence;
use super::groups::Group;
use crate::explanation::indented;
use crate::model::StackFrame;
use crate::words::plural;

/// Pairing is quadratic in the number of sites.
const MAX_SITES: usize = 512;
/// Where the record of an object stops early, a few retains may only seem to have no release.
const LEAST_IF_CUT_SHORT: u64 = 4;
const RETAINS_SHOWN: usize = 4;

/// The sites of the retains that are left over, the most frequent first.
pub fn unbalanced(evidence: &Evidence, group: &Group) -> Vec<u32> {
    // Records that stop early say nothing about objects that have only the one reference that their creation gave.
    let is_cut_short = group.sites.iter().any(|&site| evidence.history(site).was_cut_short);
    if group.first.kind != Kind::Context && (!group.were_retained || is_cut_short && group.most_references == 1) {
        return Vec::new();
    }
    // A call that is still in progress holds a few references of its own.
    left_over(evidence, &group.sites, true, !evidence.finished)
}

/// The retains that were balanced only when their context had long been idle, as a cache's are at exit.
pub fn balanced_late(evidence: &Evidence, sites: &BTreeSet<u32>) -> Vec<u32> {
    left_over(evidence, sites, false, true)
}

fn left_over(evidence: &Evidence, sites: &BTreeSet<u32>, counts_late: bool, drops_rare: bool) -> Vec<u32> {
    let mut left: Vec<(u32, u64)> = Vec::new();
    for &created_at in sites {
        // The manager's own reference is not the program's to release.
        let history = evidence.history(created_at);
        let created = match history.kind {
            _ if evidence.ledger.is_managed(created_at) => 0,
            Some(Kind::Context) | None => evidence.gauge(created_at).objects,
            Some(_) => history.followed,
        };
        let least = if history.was_cut_short { LEAST_IF_CUT_SHORT } else { 1 };
        for retain in unpaired(evidence, created_at, created, counts_late).into_iter().filter(|it| it.count >= least) {
            match left.iter_mut().find(|(site, _)| evidence.canonical(*site) == evidence.canonical(retain.site)) {
                Some((_, count)) => *count = count.saturating_add(retain.count),
                None => left.push((retain.site, retain.count)),
            }
        }
    }
    left.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let most = left.first().map_or(0, |&(_, count)| count);
    left.into_iter().filter(|&(_, count)| !drops_rare || count > most / 2).map(|(site, _)| site).collect()
}

/// Other retains in the same call of the same function, any of which a release there may have been meant for.
fn other_candidates(evidence: &Evidence, group: &Group, blamed: u32) -> BTreeSet<u32> {
    let frames = |site: u32| evidence.sites.get(site).frames.as_slice();
    let of_group = evidence.snapshot.references.iter().filter(|entry| group.sites.contains(&entry.created_at));
    let retains = of_group.filter(|entry| !entry.is_release);
    let alongside = retains.filter(|entry| divergence(frames(entry.site), frames(blamed)) == (0, 0));
    alongside.map(|entry| evidence.canonical(entry.site)).collect()
}

/// The retains that have no release, for the objects of one site. `created` is the number of references that the
/// program got by creating them, and `counts_late` says whether the release of a context that was already idle counts.
fn unpaired(evidence: &Evidence, created_at: u32, mut created: u64, counts_late: bool) -> Vec<References> {
    let of_site = evidence.snapshot.references.iter().filter(|entry| entry.created_at == created_at);
    let mut entries: Vec<_> = of_site.take(MAX_SITES).copied().collect();
    for release in entries.iter_mut().filter(|entry| entry.is_release && !counts_late) {
        release.count = release.count.saturating_sub(release.late);
    }
    let frames = |site: u32| evidence.sites.get(site).frames.as_slice();
    let (releases, retains): (Vec<usize>, Vec<usize>) = (0..entries.len()).partition(|&at| entries[at].is_release);

    let mut pairs = Vec::new();
    for &release in &releases {
        let stack = frames(entries[release].site);
        let to_creation = divergence(stack, frames(created_at)).0;
        for &retain in &retains {
            let apart = divergence(stack, frames(entries[retain].site));
            let is_local = apart.0 < to_creation;
            // Within one function the earlier retain is usually a local variable, and the later one is stored.
            let order = if is_local { retain } else { release.abs_diff(retain) };
            // A persistent context is shared by MEX files, each of which releases its own references.
            let is_foreign =
                evidence.sites.mex_path(entries[release].site) != evidence.sites.mex_path(entries[retain].site);
            // The pairs are tried in the order of this tuple.
            pairs.push((!is_local, (is_foreign, apart), retain > release, order, release, retain));
        }
    }
    pairs.sort_unstable();
    let (local, distant) = pairs.split_at(pairs.partition_point(|pair| !pair.0));

    let cancel = |entries: &mut [References], release: usize, retain: usize| {
        let both = entries[release].count.min(entries[retain].count);
        entries[release].count -= both;
        entries[retain].count -= both;
    };
    local.iter().for_each(|&(.., release, retain)| cancel(&mut entries, release, retain));
    for &release in releases.iter().rev() {
        let both = entries[release].count.min(created);
        entries[release].count -= both;
        created -= both;
    }
    distant.iter().for_each(|&(.., release, retain)| cancel(&mut entries, release, retain));
    entries.retain(|entry| !entry.is_release && entry.count > 0);
    entries
}

/// How many frames of each stack lie inside the innermost call that they share.
fn divergence(a: &[StackFrame], b: &[StackFrame]) -> (usize, usize) {
    let same_call = |i: usize, j: usize| {
        let same_function = a[i].function == b[j].function && (!a[i].function.is_empty() || a[i] == b[j]);
        let same_place = |(x, y): (&StackFrame, &StackFrame)| {
            if x.line == 0 { x == y } else { (x.line, &x.file) == (y.line, &y.file) }
        };
        same_function && a[i + 1..].iter().zip(&b[j + 1..]).all(same_place)
    };
    let mut positions = (0..a.len()).flat_map(|i| (0..b.len()).map(move |j| (i, j)));
    positions.find(|&(i, j)| same_call(i, j)).unwrap_or((usize::MAX, usize::MAX))
}

/// What a finding on held objects other than contexts says about their retains.
#[derive(Default)]
pub struct Blame {
    pub sites: Vec<u32>,
    pub lines: Vec<String>,
    /// It is set if the user's own retain is at fault.
    pub fix: Option<String>,
}

pub fn blame(evidence: &Evidence, group: &Group) -> Blame {
    let sites = unbalanced(evidence, group);
    let mut lines = lines(evidence, group, &sites);
    // A pool has a reference of its own to each block that it has lent.
    if group.most_references > 1 && evidence.sites.get(group.first.site).pool.is_none() {
        let some = plural(group.count, "it", "some");
        lines.push(format!("the program retained {some} too, and holds up to {} references", group.most_references));
    }
    let is_known = |&site: &u32| {
        !evidence.history(site).was_cut_short && evidence.history(site).followed == evidence.gauge(site).objects
    };
    // Bindings retain all the time, so there the hint would be on every finding.
    let is_own = evidence.sites.library(group.first.site).is_none();
    if sites.is_empty() && group.were_retained && is_own && !group.sites.iter().all(is_known) {
        lines.push("a retain may be the cause; with --check, clmem follows all of them".to_owned());
    }
    let release = release_call(evidence, group.first.kind, group.first.site);
    let own_retain = sites.first().filter(|&&site| evidence.sites.library(site).is_none());
    let fix = own_retain.map(|_| match group.most_references {
        1 => format!("balance that retain with {release}, or remove it if that code takes the caller's reference over"),
        _ => format!("call {release} once for the creation, and once for each retain"),
    });
    Blame { sites, lines, fix }
}

/// The lines of a finding that name each of these retains.
pub fn lines(evidence: &Evidence, group: &Group, retains: &[u32]) -> Vec<String> {
    let mut lines = Vec::new();
    for &site in retains.iter().take(RETAINS_SHOWN) {
        // With reuse, a request for a context is a reference like any other.
        let retain = evidence.sites.get(site);
        let is_request = retain.api().context_requests.has(&retain.call);
        let what = if is_request { "created, and not released," } else { "unbalanced retain" };
        lines.push(format!("{what} at {}", evidence.sites.summary(site)));
        let is_unnamed = |other: &u32| retains.iter().all(|&named| evidence.canonical(named) != *other);
        let other_candidates = other_candidates(evidence, group, site).into_iter().filter(is_unnamed).take(2);
        lines.extend(
            other_candidates.map(|other| indented(format!("or, less likely, at {}", evidence.sites.summary(other)))),
        );
    }
    lines
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};

    fn blamed(evidence: &Evidence) -> Blame {
        blame(evidence, &crate::analysis::groups::held(evidence, |_| None)[0])
    }

    #[test]
    fn a_release_pairs_with_the_retain_in_its_own_function() {
        let run = MadeUpRun::new(Api::OpenCl);
        let buffer = run.buffer(7, run.context(1), MIB);
        let inside = |call, function, line| run.site_through(call, &[(function, "/src/parts.c", 30)], line);
        run.retain(buffer, inside("clRetainMemObject", "borrow", 8));
        run.release_at(buffer, inside("clReleaseMemObject", "borrow", 8));
        assert_eq!(run.ask(blamed).fix, None);

        let stored = inside("clRetainMemObject", "store", 9);
        run.retain(buffer, stored);
        run.release_at(buffer, run.site("clReleaseMemObject", 10));
        let Blame { sites, lines, fix } = run.ask(blamed);
        assert_eq!((sites, &*lines[0]), (vec![stored], "unbalanced retain at store (parts.c:30) <- main (app.c:9)"));
        assert!(fix.unwrap().starts_with("balance that retain with clReleaseMemObject"));
    }
}
