//! The sections that the page of a report and the page of a merge have in common.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::flame;
use super::markup::{MAX_ROWS, escaped, preformatted, rest_note, section, table};
use crate::explanation::Explanation;
use crate::model::{Finding, Site, Totals};
use crate::words::{bytes, counted};

const FINDINGS_OPEN: usize = 4;

pub fn caveat_lines(caveats: &[String]) -> Vec<String> {
    caveats.iter().map(|caveat| format!("This report is {caveat}")).collect()
}

/// `shown` has each finding with the explanation to show for it.
pub fn findings(shown: Vec<(&Finding, Explanation)>, notes: Vec<String>) -> String {
    let mut html = String::new();
    for (at, (finding, explanation)) in shown.iter().enumerate().take(MAX_ROWS) {
        let (headline, kind) = (escaped(&explanation.headline), escaped(finding.kind.name()));
        let headline =
            if finding.made_once { format!("{headline} (harmless: made once, or stayed in use)") } else { headline };
        let open = if at < FINDINGS_OPEN && !finding.is_harmless() { " open" } else { "" };
        html += &format!(
            "<details class=\"finding\" data-kind=\"{kind}\"{open}><summary><span>{kind}</span> {headline}</summary>{}</details>\n",
            preformatted(explanation.body())
        );
    }
    html += &rest_note(shown.len());
    if !notes.is_empty() {
        html += &preformatted(notes);
    }
    section("findings", "Findings", "", &html)
}

pub fn flames(sites: &[Site], totals: &Totals, peak: (&str, u64), end: &str) -> String {
    let at_peak = flame::graph(sites, |site| site.bytes_at_peak, peak.1, bytes);
    // Leaked kernels and events hold no bytes, and should still be seen.
    let (at_end, note) = match totals.live_bytes {
        0 => {
            (flame::graph(sites, |site| site.live, totals.live.sum(), |count| counted(count, "object")), "live objects")
        }
        live => (flame::graph(sites, |site| site.live_bytes, live, bytes), "live bytes"),
    };
    let both =
        section("flame-peak", peak.0, "click a frame to zoom", &at_peak) + &section("flame-end", end, note, &at_end);
    format!("<div class=\"pair\">{both}</div>")
}

pub fn site_table(sites: &[Site]) -> String {
    // Stacks that read the same are one row.
    let mut alike: BTreeMap<_, Site> = BTreeMap::new();
    for site in sites {
        alike.entry((&site.call, &site.summary)).and_modify(|sum| sum.add(site)).or_insert_with(|| site.clone());
    }
    let mut sites: Vec<_> = alike.values().filter(|site| site.live > 0 || site.peak_bytes > 0).collect();
    sites.sort_by_key(|site| Reverse((site.live_bytes, site.bytes_at_peak, site.live)));
    let row = |site: &Site| {
        let place = format!("{} at {}", site.call, site.summary);
        [place, bytes(site.live_bytes), bytes(site.bytes_at_peak), site.live.to_string(), site.created.to_string()]
    };
    let titles = ["site", "live", "at the peak", "live objects", "created"];
    section("sites", "Sites", "", &table(titles, sites.into_iter().map(row).collect()))
}

pub fn leaked_contexts(chains: &str) -> String {
    section("chains", "Leaked contexts", "each object keeps the next one alive", chains)
}
