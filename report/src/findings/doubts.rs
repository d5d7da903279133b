//! What clmem cannot tell. A report with a doubt gives no all-clear.

use std::cmp::Reverse;
use std::collections::HashSet;

use clmem_ledger::Kind;

use super::rule::Facts;
use crate::analysis::idle::IdleObjects;
use crate::analysis::lines::handles_in;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::words::{bytes, counted};

const PILES_TOLD: usize = 3;

/// The lines that may have grown, and have no finding that says so.
pub fn find(Facts { evidence, lines, .. }: &Facts, findings: &[Finding]) -> Vec<String> {
    let shown =
        findings.iter().filter(|it| !it.is_harmless() && matches!(it.kind, FindingKind::Leak | FindingKind::Growth));
    let named: HashSet<u32> = shown.flat_map(|it| it.sites.iter().chain(&it.related_sites)).copied().collect();
    let untold = lines.all.iter().filter(|line| !line.sites.iter().any(|site| named.contains(site)));
    let mut piles: Vec<_> =
        untold.filter_map(|line| Some((line.doubt(evidence)?, line.kind, line.verdict.pile()?))).collect();
    piles.sort_by_key(|(.., pile)| Reverse(pile.all.bytes));
    let mut origins = HashSet::new();
    piles.retain(|(.., pile)| {
        let site = pile.members[0].site;
        evidence.handle_call(site).is_none() || origins.insert(evidence.line_of(site))
    });
    let sentence = |(doubt, kind, pile): (&str, Kind, &IdleObjects)| {
        let size = if pile.all.bytes > 0 { format!(" ({})", bytes(pile.all.bytes)) } else { String::new() };
        let what = handles_in(evidence, pile).map_or_else(|| counted(pile.all.count, kind.noun()), |it| it.words());
        let place = evidence.sites.place(pile.members[0].site);
        format!("cannot tell whether {what}{size} that piled up at {place} were needed, because {doubt}")
    };
    piles.into_iter().take(PILES_TOLD).map(sentence).collect()
}
