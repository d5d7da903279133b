//! The page for the report of one process.

use super::markup::{header, page, section, table};
use super::sections::{caveat_lines, findings, flames, leaked_contexts, site_table};
use super::{chains, timeline};
use crate::model::{Device, Report};
use crate::text::{site_notes, suppression_lines};
use crate::words::{bytes, program_name, seconds};

pub fn of_report(report: &Report) -> String {
    let Report { process, totals, .. } = report;
    let program = program_name(&process.command);
    let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    let ending = process.signal.map_or(process.state.clone(), |signal| format!("killed by signal {signal}"));
    let subtitle =
        format!("pid {}{rank} on {}, {ending} after {}", process.pid, process.host, seconds(process.seconds));
    let shown = report.findings_to_show();
    let end = if process.state == "running" { "At the last look" } else { "At the end" };
    let harmful = shown.iter().filter(|finding| !finding.is_harmless()).count() as u64;
    let tiles = [
        ("peak", bytes(totals.peak_bytes)),
        ("live", bytes(totals.live_bytes)),
        ("live objects", totals.live.sum().to_string()),
        ("findings", harmful.saturating_add(report.omitted.findings).to_string()),
    ];
    let mut warnings = caveat_lines(&report.caveats);
    warnings.extend(report.notes.iter().map(|note| format!("Note: {note}")));
    if !report.saw_calls && report.sites.is_empty() {
        warnings.push(report.headline());
    }
    warnings.extend(report.gate_text().lines().map(str::to_owned));

    let scopes = report.scopes.iter().map(|scope| {
        [scope.name.clone(), bytes(scope.live_bytes), bytes(scope.bytes_at_peak), scope.entered.to_string()]
    });
    let devices = report.devices.iter().map(|Device { id, info, live_bytes, peak_bytes, driver }| {
        let used = driver.used_bytes.map_or("unknown".to_owned(), bytes);
        [format!("{id}: {}", info.name), bytes(*live_bytes), bytes(*peak_bytes), used, bytes(info.global_bytes)]
    });
    let objects = report.objects.iter().map(|object| {
        let label = if object.label.is_empty() { String::new() } else { format!(" \"{}\"", object.label) };
        [format!("{}{label}", object.name), bytes(object.bytes), object.context.clone(), object.scope.clone()]
    });
    let failure = report.last_failure().map(|failure| failure.seconds);
    let chart = timeline::chart(&report.timeline, &report.scope_spans, process.seconds, failure);
    let notes = [site_notes(shown.iter().copied(), &report.sites), suppression_lines(&report.suppressions)].concat();
    let shown = shown.into_iter().map(|finding| (finding, finding.message.clone())).collect();
    let device_titles = ["device", "live", "peak", "in use by the driver's count", "size"];
    let body = [
        header(program, &subtitle, tiles, &warnings),
        findings(shown, notes),
        section("timeline", "Memory over time", "", &chart),
        flames(&report.sites, totals, ("At the peak", totals.peak_bytes), end),
        leaked_contexts(&chains::of_contexts(report)),
        site_table(&report.sites),
        section("scopes", "Scopes", "", &table(["scope", "live", "at the peak", "entered"], scopes.collect())),
        section("devices", "Devices", "", &table(device_titles, devices.collect())),
        section("objects", "Live objects", "", &table(["object", "bytes", "context", "scope"], objects.collect())),
    ];
    page(program, &body)
}
