//! What a report and a merge both say around their findings.

use std::collections::HashSet;

use clmem_ledger::Kind;

use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::{Finding, Site, Suppression};
use crate::sites::describe_frame;
use crate::sums::{SaturatingSum, group_by_key, truncate};
use crate::words::{bytes, counted, counted_kinds, listed};

const PATTERNS_SHOWN: usize = 10;
const NOTES_SHOWN: usize = 3;

/// The sites that a finding names, each once however many stacks read the same.
fn sites_of<'s>(finding: &Finding, sites: &'s [Site]) -> Vec<&'s Site> {
    let mut seen = HashSet::new();
    let named = finding.sites.iter().chain(&finding.related_sites);
    let named = named.filter_map(|&id| sites.iter().find(|site| site.id == id));
    named.filter(|site| seen.insert((&site.call, &site.summary))).collect()
}

/// `--full-stacks`: the lines of a finding's explanation, and then every frame of its sites.
pub fn with_stacks(explanation: &Explanation, finding: &Finding, sites: &[Site]) -> Vec<String> {
    let mut lines = explanation.lines();
    for site in sites_of(finding, sites) {
        lines.push(format!("  the stack of {}:", site.call));
        lines.extend(site.all_frames().map(|frame| format!("    {}", describe_frame(frame, true))));
    }
    lines
}

/// Why some of the findings have no line of the user's.
pub fn site_notes<'f>(findings: impl IntoIterator<Item = &'f Finding>, sites: &[Site]) -> Vec<String> {
    let mut seen = HashSet::new();
    let named = findings.into_iter().flat_map(|finding| sites_of(finding, sites));
    let notes = named.map(|site| &site.note).filter(|note| !note.is_empty() && seen.insert(*note));
    notes.take(NOTES_SHOWN).map(|note| format!("note: {note}")).collect()
}

/// One line for the failures that the program got over, one for what is cheap, one for each pool's blocks, and one
/// for what was made once.
pub fn harmless_lines(findings: &[&Finding], sites: &[Site]) -> Vec<String> {
    let (recovered, made_once): (Vec<&Finding>, Vec<&Finding>) = findings.iter().partition(|finding| finding.recovered);
    let failures = recovered.iter().map(|finding| finding.count).saturating_sum();
    let failures = recovered.first().map(|last| {
        let at =
            sites_of(last, sites).first().map(|site| format!(", the last at {}", site.summary)).unwrap_or_default();
        format!("the program recovered from {} for lack of memory{at}", counted(failures, "failure"))
    });
    let (cheap, made_once): (Vec<&Finding>, Vec<&Finding>) = made_once.iter().partition(|finding| finding.cheap);
    let cheap: Vec<_> = cheap.into_iter().filter(|finding| finding.object != Kind::Context.key()).collect();
    let cheap = list(&cheap, sites).map(|list| format!("piled up in a cache, but cheap in one shared context: {list}"));
    let pool_of = |finding: &Finding| sites_of(finding, sites).first().map_or("", |site| site.unseen_pool.as_str());
    let key = |finding: &Finding| (pool_of(finding), finding.left_by_framework && pool_of(finding).is_empty());
    let by_pool = group_by_key(made_once.into_iter().map(|finding| (key(finding), finding)));
    let held = by_pool.iter().filter_map(|(&(pool, is_frameworks), findings)| match pool {
        "" if is_frameworks => Some(format!("left to exit by a framework, and no pile: {}", list(findings, sites)?)),
        "" => Some(format!("harmless, as they were made once or stayed in use: {}", list(findings, sites)?)),
        pool => Some(format!("held to exit by {pool}'s pool: {}", list(findings, sites)?)),
    });
    failures.into_iter().chain(cheap).chain(held).collect()
}

fn list(findings: &[&Finding], sites: &[Site]) -> Option<String> {
    let kind_of = |finding: &Finding| Kind::from_key(&finding.object);
    let objects = counted_kinds(findings.iter().filter_map(|finding| Some((kind_of(finding)?, finding.count))));
    // A context's bytes are those of its members, which have findings of their own.
    let of_members = findings.iter().filter(|finding| finding.kind == FindingKind::Leak);
    let size = of_members.flat_map(|finding| [finding.bytes, finding.driver_bytes]).saturating_sum();
    let size = if size > 0 { format!(" ({})", bytes(size)) } else { String::new() };
    let largest = findings.iter().max_by_key(|finding| (finding.kind == FindingKind::Leak, finding.bytes))?;
    let from = match sites_of(largest, sites).first() {
        Some(site) if findings.len() == 1 => format!(", from {}", site.summary),
        Some(site) => format!(", such as from {}", site.summary),
        None => String::new(),
    };
    Some(format!("{objects}{size}{from}"))
}

/// What was suppressed, and which patterns did nothing.
pub fn suppression_lines(rows: &[Suppression]) -> Vec<String> {
    let mut lines = Vec::new();
    let total = rows.iter().map(|row| row.findings).saturating_sum();
    if total > 0 {
        lines.push(format!("suppressed: {}", counted(total, "finding")));
    }
    lines.extend(rows.iter().filter(|row| row.findings > 0).take(PATTERNS_SHOWN).map(|row| {
        let size = if row.bytes > 0 { format!(", {}", bytes(row.bytes)) } else { String::new() };
        format!("  {} (count {}{size}) by {}", counted(row.findings, "finding"), row.count, row.pattern)
    }));
    let mut unused: Vec<_> =
        rows.iter().filter(|row| !row.used).map(|row| format!("{} (line {})", row.pattern, row.line)).collect();
    let more = truncate(&mut unused, PATTERNS_SHOWN);
    if more > 0 {
        unused.push(format!("{more} more"));
    }
    if !unused.is_empty() {
        lines.push(format!("unused suppressions: {}", listed(&unused)));
    }
    lines
}
