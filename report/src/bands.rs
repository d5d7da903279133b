//! Adds the sites of the timeline's points up by the user's line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::Evidence;
use crate::finding_kind::FindingKind;
use crate::model::{Band, Finding};

/// More colours than this cannot be told apart. The page's style sheet has one for each.
pub const MOST_BANDS: usize = 8;
/// A line that never held one of this many parts of the peak would be too thin to see.
const PARTS_OF_PEAK: u64 = 100;

pub fn of(evidence: &Evidence, findings: &[Finding]) -> Vec<Band> {
    // A line in a helper can pile up for one caller and not for the others.
    let piles = BTreeSet::from_iter(findings.iter().filter(|it| it.is_piling_up()).flat_map(Finding::holding_sites));
    // What the line of piled-up contexts has made along with them lies in that pile.
    let of_contexts = findings.iter().filter(|it| it.is_piling_up() && it.kind == FindingKind::LeakedContext);
    let lines_of_contexts =
        BTreeSet::from_iter(of_contexts.filter_map(|it| Some(evidence.sites.place(*it.sites.first()?))));
    let points = &evidence.snapshot.timeline_sites;
    let nothing = || Vec::from_iter(points.iter().map(|sites| (!sites.is_empty()).then_some(0_u64)));
    let mut by_line = BTreeMap::new();
    for (at, sites) in points.iter().enumerate() {
        for &(site, size) in sites.iter().filter(|(site, _)| evidence.sites.has(*site)) {
            let line = evidence.sites.place(site);
            let key = (line, piles.contains(&site) && !lines_of_contexts.contains(line));
            let (sites, bytes) = by_line.entry(key).or_insert_with(|| (BTreeSet::new(), nothing()));
            sites.insert(site);
            bytes[at] = bytes[at].map(|sum| sum.saturating_add(size));
        }
    }
    let mut bands =
        Vec::from_iter(by_line.into_values().map(|(sites, bytes)| Band { sites: Vec::from_iter(sites), bytes }));
    let most = |band: &Band| band.bytes.iter().flatten().copied().max().unwrap_or(0);
    bands.retain(|band| most(band) >= evidence.snapshot.stats.peak_bytes / PARTS_OF_PEAK);
    bands.sort_by_cached_key(|band| Reverse(most(band)));
    bands.truncate(MOST_BANDS);
    bands
}
