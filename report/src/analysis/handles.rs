//! Counts libraries' handles and plans, of which the ledger has only the buffers, events and other parts.
//!
//! Each place in a library is a site of its own, and most places make one object for each handle. So the number of
//! objects that most of a caller's sites have made is the number of its handles.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use clmem_ledger::{Kind, SiteHistory, Snapshot};

use crate::known::KnownHandle;
use crate::sites::Sites;
use crate::sums::{SaturatingSum, group_by_key, sum_by_key};
use crate::words::counted;

/// A number of handles of one sort.
#[derive(Clone, Copy)]
pub struct HandleCount {
    pub known: &'static KnownHandle,
    pub count: u64,
    /// One call may have made several sets of parts in the same way, so the count may be too high.
    is_at_most: bool,
}

impl HandleCount {
    pub fn words(&self) -> String {
        format!("{}{}", if self.is_at_most { "up to " } else { "" }, counted(self.count, self.known.noun))
    }
}

/// A site that makes objects for each of a caller's handles.
struct Part {
    known: &'static KnownHandle,
    /// The caller's site that has one object for each handle, and how many of those are alive.
    marker: u32,
    alive: u64,
    for_each: u64,
    may_repeat: bool,
}

pub struct Handles(HashMap<u32, Part>);

struct SiteTotals<'s> {
    site: u32,
    known: &'static KnownHandle,
    may_repeat: bool,
    objects: u64,
    history: &'s SiteHistory,
}

impl Handles {
    pub(super) fn new(snapshot: &Snapshot, sites: &Sites, ids: impl Iterator<Item = u32>) -> Handles {
        let with_caller = |site: u32| {
            let (resolved, history) = (sites.get(site), snapshot.histories.get(site as usize)?);
            // Libraries load modules on first use, so those tell nothing of the count.
            let call =
                resolved.handle.filter(|it| history.kind.is_some_and(|kind| kind != Kind::Module && it.owns(kind)))?;
            let caller = resolved.frames[call.frame + 1..].iter().map(|it| (&it.module, &it.offset, &it.file, it.line));
            let objects = Some(snapshot.sites.get(site as usize)?.0.objects).filter(|&objects| objects > 0)?;
            let may_repeat = call.known.may_repeat_in(&resolved.frames[call.frame].function);
            Some((Vec::from_iter(caller), SiteTotals { site, known: call.known, may_repeat, objects, history }))
        };
        let mut parts = HashMap::new();
        for all in group_by_key(ids.filter_map(with_caller)).into_values() {
            let Some(marker) = marker_among(&all) else { continue };
            for &SiteTotals { site, known, may_repeat, objects, .. } in
                all.iter().filter(|it| it.objects >= marker.objects)
            {
                let for_each = objects.div_ceil(marker.objects);
                parts.insert(
                    site,
                    Part { known, marker: marker.site, alive: marker.history.live, for_each, may_repeat },
                );
            }
        }
        Handles(parts)
    }

    /// The handles that own so many objects from each of these sites. `None` unless they are all of one sort, and own
    /// most of the objects.
    pub fn owning(&self, objects: impl Iterator<Item = (u32, u64)>, are_alive: bool) -> Option<HandleCount> {
        let (mut by_caller, mut sort, mut is_at_most) = (BTreeMap::new(), None, false);
        let (owned, others): (Vec<_>, Vec<_>) = objects.partition(|(site, _)| self.0.contains_key(site));
        if others.iter().map(|it| it.1).saturating_sum() > owned.iter().map(|it| it.1).saturating_sum() {
            return None;
        }
        for (site, count) in sum_by_key(owned) {
            let part = &self.0[&site];
            is_at_most |= part.may_repeat;
            Some(()).filter(|()| *sort.get_or_insert(part.known) == part.known)?;
            // What outlasts every handle is the library's own.
            let handles = count.div_ceil(part.for_each).min(if are_alive { part.alive } else { u64::MAX });
            by_caller.entry(part.marker).and_modify(|most| *most = handles.max(*most)).or_insert(handles);
        }
        let count = Some(by_caller.into_values().saturating_sum()).filter(|&count| count > 0)?;
        Some(HandleCount { known: sort?, count, is_at_most: is_at_most && count > 1 })
    }
}

fn marker_among<'a, 's>(all: &'a [SiteTotals<'s>]) -> Option<&'a SiteTotals<'s>> {
    // A library also makes some things only once. A site that made more after a launch is not one of those.
    let came_back = |it: &SiteTotals| it.history.uses.iter().any(|it| it.launches[0] != it.launches[1]);
    let votes = |one: &SiteTotals| all.iter().filter(|other| other.objects == one.objects).count();
    // Many sites may each make several objects for a handle, so a count that is well supported gets their votes too.
    let most_votes = all.iter().map(votes).max()?;
    let support = |one: &SiteTotals| match one.objects > 2 && 2 * votes(one) > most_votes {
        true => all.iter().filter(|other| other.objects.is_multiple_of(one.objects)).count(),
        false => votes(one),
    };
    // Of the sites that make as many, some make only temporaries.
    all.iter()
        .max_by_key(|it| (came_back(it), support(it), it.history.live, it.history.allocated_bytes, Reverse(it.objects)))
}
