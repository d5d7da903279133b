//! What keeps each leaked context alive, drawn as a chain.

use std::collections::{HashMap, HashSet};

use super::markup::escaped;
use crate::finding_kind::FindingKind;
use crate::model::{ContextRow, Finding, ObjectRow, Report, Site};
use crate::sums::SaturatingSum;
use crate::words::{bytes, counted};

const CHAINS_OPEN: usize = 3;

fn is_leaked_context(finding: &Finding) -> bool {
    finding.kind == FindingKind::LeakedContext
}

fn link(name: &str, note: &str, site: &str) -> String {
    format!("<li title=\"{}\"><b>{}</b> {}</li>", escaped(site), escaped(name), escaped(note))
}

fn chain(links: &str, origin: &str) -> String {
    format!("<div class=\"chain\"><ol>{links}</ol><span class=\"note\">{}</span></div>\n", escaped(origin))
}

fn folded(mut chains: Vec<String>) -> String {
    let rest = chains.split_off(chains.len().min(CHAINS_OPEN));
    if rest.is_empty() {
        return chains.concat();
    }
    format!("{}<details><summary>and {} more</summary>{}</details>", chains.concat(), rest.len(), rest.concat())
}

pub fn of_contexts(report: &Report) -> String {
    let leaks = || report.findings.iter().filter(|finding| is_leaked_context(finding));
    let leaked: HashSet<_> = leaks().flat_map(|finding| &finding.sites).collect();
    let sites: HashMap<u32, &str> = report.sites.iter().map(|site| (site.id, site.summary.as_str())).collect();
    let objects: HashMap<&str, &ObjectRow> =
        report.objects.iter().map(|object| (object.name.as_str(), object)).collect();
    let made_at = |name: &str, site: u32| sites.get(&site).map(|site| format!("{name} was created at {site}"));
    let origin = |name: &str| objects.get(name).and_then(|object| made_at(name, object.site));

    let row = |context: &ContextRow| {
        let is_held = context.state == "held";
        let mut links = link("the program", "", "");
        let pins = context.pinned_by.iter().filter(|name| !is_held && **name != context.name);
        for name in pins.clone() {
            let labelled = objects.get(name.as_str()).filter(|object| !object.label.is_empty());
            let label = labelled.map(|object| format!("\"{}\"", object.label)).unwrap_or_default();
            links += &link(name, &label, &origin(name).unwrap_or_default());
        }
        let state = if is_held { counted(context.references.into(), "reference") } else { "released".to_owned() };
        let size = if context.live_bytes > 0 { format!(", {}", bytes(context.live_bytes)) } else { String::new() };
        let own_origin = made_at(&context.name, context.site).unwrap_or_default();
        links += &link(&context.name, &format!("{state}{size}"), &own_origin);
        chain(&links, &pins.take(1).find_map(|name| origin(name)).unwrap_or(own_origin))
    };
    let contexts = report.contexts.iter().filter(|context| context.state != "kept" && leaked.contains(&context.site));
    let chains: Vec<_> = contexts.map(row).collect();
    let is_alive = |finding: &&Finding| report.contexts.iter().any(|context| finding.sites.contains(&context.site));
    let all = leaks().filter(is_alive).map(|finding| finding.count).saturating_sum();
    let note = match all.saturating_sub(chains.len() as u64) {
        0 => String::new(),
        unlisted => format!("<p class=\"note\">The report has no row for {}.</p>", counted(unlisted, "more context")),
    };
    folded(chains) + &note + &of_kinds(leaks().filter(|finding| !is_alive(finding)), &report.sites)
}

/// Draws each finding's chain of kinds. A merge has no single objects to draw, nor has a report on freed contexts.
pub fn of_kinds<'f>(findings: impl Iterator<Item = &'f Finding>, sites: &[Site]) -> String {
    let row = |finding: &Finding| {
        let pins = finding.chain.iter().filter(|kind| *kind != "context").map(|kind| link(kind, "", ""));
        let contexts = link(&counted(finding.count, "context"), "", "");
        let links = link("the program", "", "") + &pins.collect::<String>() + &contexts;
        let site = sites.iter().find(|site| finding.sites.first() == Some(&site.id));
        chain(&links, &site.map(|site| format!("created at {}", site.summary)).unwrap_or_default())
    };
    folded(findings.filter(|finding| is_leaked_context(finding)).map(row).collect())
}
