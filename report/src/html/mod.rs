//! The report as one page with no script and nothing to fetch. All foreign text goes through `escaped`.

pub mod chains;
mod flame;
pub mod timeline;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Finding, Report, Site, Totals, site_notes, suppression_lines};
use crate::words::{bytes, counted, file_name, printable, seconds};

const STYLE: &str = include_str!("style.css");
/// Should any text ever get past `escaped`, it still cannot run or fetch anything.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const FINDINGS_OPEN: usize = 4;
const MAX_ROWS: usize = 100;

/// Safe between tags and inside a quoted attribute.
fn escaped(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    for letter in printable(text).chars() {
        match letter {
            '&' => html += "&amp;",
            '<' => html += "&lt;",
            '>' => html += "&gt;",
            '"' => html += "&quot;",
            '\'' => html += "&#39;",
            _ => html.push(letter),
        }
    }
    html
}

pub fn preformatted<'t>(lines: impl IntoIterator<Item = &'t str>) -> String {
    format!("<pre>{}</pre>", lines.into_iter().map(escaped).collect::<Vec<_>>().join("\n"))
}

/// Nothing if `body` is empty.
pub fn section(id: &str, title: &str, note: &str, body: &str) -> String {
    if body.is_empty() {
        return String::new();
    }
    format!("<section id=\"{id}\"><h2>{} <small>{}</small></h2>\n{body}</section>\n", escaped(title), escaped(note))
}

/// The first column is text, and the others are figures.
pub fn table<const COLUMNS: usize>(titles: [&str; COLUMNS], rows: Vec<[String; COLUMNS]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut html = format!("<table><tr>{}</tr>\n", titles.map(|title| format!("<th>{title}</th>")).concat());
    for row in rows.iter().take(MAX_ROWS) {
        html += &format!("<tr>{}</tr>\n", row.each_ref().map(|cell| format!("<td>{}</td>", escaped(cell))).concat());
    }
    html + "</table>" + &rest_note(rows.len())
}

fn rest_note(rows: usize) -> String {
    if rows > MAX_ROWS {
        format!("<p class=\"note\">and {} more in the JSON</p>", rows - MAX_ROWS)
    } else {
        String::new()
    }
}

pub fn header(title: &str, subtitle: &str, tiles: [(&str, String); 4], warnings: &[String]) -> String {
    let tiles = tiles.map(|(name, value)| format!("<div><b>{}</b>{name}</div>", escaped(&value))).concat();
    let warnings: String =
        warnings.iter().take(MAX_ROWS).map(|text| format!("<p class=\"warning\">{}</p>", escaped(text))).collect();
    format!(
        "<header><div><h1><span>clmem</span> {}</h1><p class=\"note\">{}</p></div>\
         <div class=\"tiles\">{tiles}</div></header>{warnings}\n",
        escaped(title),
        escaped(subtitle)
    )
}

pub fn page(title: &str, body: &[String]) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <title>clmem: {}</title>\n<style>\n{STYLE}</style></head>\n<body><main>\n{}</main></body></html>\n",
        escaped(title),
        body.concat()
    )
}

pub fn caveat_lines(caveats: &[String]) -> Vec<String> {
    caveats.iter().map(|caveat| format!("This report is {caveat}")).collect()
}

/// `told` has each finding with its text.
pub fn findings(told: Vec<(&Finding, String)>, notes: Vec<String>) -> String {
    let mut html = String::new();
    for (at, (finding, text)) in told.iter().enumerate().take(MAX_ROWS) {
        let mut lines = text.lines().map(|line| line.strip_prefix("  ").unwrap_or(line));
        let (headline, kind) = (escaped(lines.next().unwrap_or_default()), escaped(&finding.kind));
        let headline =
            if finding.made_once { format!("{headline} (harmless: made once, and held to exit)") } else { headline };
        let open = if at < FINDINGS_OPEN && !finding.is_harmless() { " open" } else { "" };
        html += &format!(
            "<details class=\"finding\" data-kind=\"{kind}\"{open}><summary><span>{kind}</span> {headline}</summary>{}</details>\n",
            preformatted(lines)
        );
    }
    html += &rest_note(told.len());
    if !notes.is_empty() {
        html += &preformatted(notes.iter().map(String::as_str));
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

pub fn of_report(report: &Report) -> String {
    let Report { process, totals, .. } = report;
    let program = file_name(process.command.split(' ').next().unwrap_or_default());
    let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    let fate = process.signal.map_or(process.state.clone(), |signal| format!("killed by signal {signal}"));
    let subtitle = format!("pid {}{rank} on {}, {fate} after {}", process.pid, process.host, seconds(process.seconds));
    let told = report.findings_to_tell();
    let end = if process.state == "running" { "At the last look" } else { "At the end" };
    let tiles = [
        ("peak", bytes(totals.peak_bytes)),
        ("live", bytes(totals.live_bytes)),
        ("live objects", totals.live.sum().to_string()),
        (
            "findings",
            (told.iter().filter(|finding| !finding.is_harmless()).count() as u64)
                .saturating_add(report.omitted.findings)
                .to_string(),
        ),
    ];
    let mut warnings = caveat_lines(&report.caveats);
    warnings.extend(report.notes.iter().map(|note| format!("Note: {note}")));
    warnings.extend((!report.saw_calls && report.sites.is_empty()).then(|| report.headline()));
    warnings.extend(report.gate_text().lines().map(str::to_owned));

    let scopes = report.scopes.iter().map(|scope| {
        [scope.name.clone(), bytes(scope.live_bytes), bytes(scope.bytes_at_peak), scope.entered.to_string()]
    });
    let devices = report.devices.iter().map(|device| {
        let driver = device.driver.used_bytes.map_or("unknown".to_owned(), bytes);
        [
            format!("{}: {}", device.id, device.info.name),
            bytes(device.live_bytes),
            bytes(device.peak_bytes),
            driver,
            bytes(device.info.global_bytes),
        ]
    });
    let objects = report.objects.iter().map(|object| {
        let label = if object.label.is_empty() { String::new() } else { format!(" \"{}\"", object.label) };
        [format!("{}{label}", object.name), bytes(object.bytes), object.context.clone(), object.scope.clone()]
    });
    let failure = report.last_failure().map(|failure| failure.seconds);
    let chart = timeline::chart(&report.timeline, &report.scope_spans, process.seconds, failure);
    let notes = [site_notes(told.iter().copied(), &report.sites), suppression_lines(&report.suppressions)].concat();
    let told = told.into_iter().map(|finding| (finding, finding.message.clone())).collect();
    let device_titles = ["device", "live", "peak", "in use by the driver's count", "size"];
    let body = [
        header(program, &subtitle, tiles, &warnings),
        findings(told, notes),
        section("timeline", "Memory over time", "", &chart),
        flames(&report.sites, totals, ("At the peak", totals.peak_bytes), end),
        section("chains", "Leaked contexts", "each object keeps the next one alive", &chains::of_contexts(report)),
        site_table(&report.sites),
        section("scopes", "Scopes", "", &table(["scope", "live", "at the peak", "entered"], scopes.collect())),
        section("devices", "Devices", "", &table(device_titles, devices.collect())),
        section("objects", "Live objects", "", &table(["object", "bytes", "context", "scope"], objects.collect())),
    ];
    page(program, &body)
}
