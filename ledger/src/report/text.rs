//! The report as text: the answer first, and at most a screen or two.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::{DriverView, Finding, Report, Site};
use crate::words::{bytes, counted, file_name, listed, printable};
use crate::{Counts, Kind};

const MAX_FINDING_LINES: usize = 50;
const ROWS: usize = 3;

const NOT_ATTACHED: &str = "clmem: not attached, so it cannot tell what leaked. Start the program with `clmem run`, \
                            or call clmem_start() before OpenCL is used.";
const NO_CALLS: &str = "clmem: saw no OpenCL call, so there is nothing to report. If the program does use OpenCL, \
                        `clmem doctor` says how to attach.";

impl Report {
    pub fn to_text(&self) -> String {
        let mut lines = vec![self.headline()];
        lines.extend(self.caveats.iter().map(|caveat| format!("  this report is {caveat}")));
        let findings = self.findings_to_tell();
        let mut shown = 0;
        for finding in &findings {
            if lines.len() >= MAX_FINDING_LINES {
                break;
            }
            lines.push(String::new());
            lines.extend(finding.message.lines().map(str::to_owned));
            shown += 1;
        }
        let more = ((findings.len() - shown) as u64).saturating_add(self.omitted.findings);
        if more > 0 {
            lines.extend([
                String::new(),
                format!("and {}: see the JSON report (--report)", counted(more, "smaller finding")),
            ]);
        }
        let details = self.details();
        if !findings.is_empty() && !details.is_empty() {
            lines.push(String::new());
        }
        lines.extend(details);
        lines.extend(super::suppression_lines(&self.suppressions));
        // A stored report is foreign text from start to end.
        lines.iter().map(|line| printable(line) + "\n").collect::<String>() + &self.gate_text()
    }

    /// All but the leaks that a `leaked-context` finding already tells of.
    pub fn findings_to_tell(&self) -> Vec<&Finding> {
        let folds = self.findings.iter().any(|finding| finding.kind == "leaked-context");
        self.findings.iter().filter(|finding| !(folds && finding.pins_leaked_context)).collect()
    }

    pub fn headline(&self) -> String {
        if !self.saw_calls && self.findings.is_empty() && self.totals.live.sum() == 0 {
            return (if self.attached == "none" && self.process.state == "running" { NOT_ATTACHED } else { NO_CALLS })
                .to_owned();
        }
        let findings = self.findings_to_tell().len() as u64;
        let held = self.held_by_program();
        let verdict = match findings {
            0 if !self.caveats.is_empty() => "nothing found in the part that clmem saw of".to_owned(),
            0 if self.suppressions.iter().any(|row| row.findings > 0) => "only suppressed findings in".to_owned(),
            0 if held.sum() > 0 => "nothing is piling up in".to_owned(),
            0 => "no leaks in".to_owned(),
            _ if self.complete && held.sum() == 0 && self.findings.iter().all(|finding| finding.kind == "churn") => {
                "no leaks, but repeated work in".to_owned()
            }
            _ => format!("{} in", counted(findings.saturating_add(self.omitted.findings), "finding")),
        };
        let process = &self.process;
        let program = file_name(process.command.split(' ').next().unwrap_or_default());
        let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        let fate = match (process.signal, process.state.as_str()) {
            (Some(signal), _) => format!(", killed by signal {signal}"),
            (None, "ended") => ", ended abruptly".to_owned(),
            _ => String::new(),
        };
        let (live, peak) = (bytes(self.totals.live_bytes), bytes(self.totals.peak_bytes));
        format!("clmem: {verdict} {program} (pid {}{rank}{fate}); {live} live, peak {peak}", process.pid)
    }

    fn held_by_program(&self) -> Counts {
        let mut held = self.totals.live;
        Kind::ALL.iter().for_each(|&kind| held[kind] = held[kind].saturating_sub(self.totals.kept[kind]));
        held
    }

    /// A site's bytes, less those that wait in the pool. The list of objects may have been cut short.
    fn held_bytes(&self, site: &Site) -> u64 {
        let pooled =
            self.objects.iter().filter(|object| object.site == site.id && object.kept && object.references == 0);
        let held = pooled.fold(site.live_bytes, |rest, object| rest.saturating_sub(object.bytes));
        held.min(self.totals.live_bytes.saturating_sub(self.totals.kept_bytes))
    }

    /// What follows the findings. A clean program has none of it.
    fn details(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let held = self.held_by_program();
        if held.sum() > 0 {
            let host = self.totals.host_bytes;
            let host = if host > 0 { format!("; {} of it is host-pointer memory", bytes(host)) } else { String::new() };
            lines.push(format!("live: {}{host}", inventory(&held)));
            let told: HashSet<_> = self.findings.iter().flat_map(|finding| &finding.sites).collect();
            let holders = self.sites_by(|site| if told.contains(&site.id) { 0 } else { self.held_bytes(site) });
            lines.extend(
                holders.map(|site| format!("  {} still held from {}", bytes(self.held_bytes(site)), site.summary)),
            );
        }
        if self.totals.kept.sum() > 0 {
            lines.push(format!(
                "kept by clmem until a purge: {}, {}",
                inventory(&self.totals.kept),
                bytes(self.totals.kept_bytes)
            ));
        }
        lines.extend(self.reuse.lines());
        lines.extend(self.cache.lines().into_iter().chain(self.pool.line()));
        let queued: Vec<_> = self.not_yet_freed.iter().filter(|object| object.bytes > 0).collect();
        if !queued.is_empty() {
            let size = bytes(queued.iter().fold(0, |sum: u64, object| sum.saturating_add(object.bytes)));
            let what = counted(queued.len() as u64, "large buffer");
            lines.push(format!(
                "released but not yet freed: {what} ({size}) that queued commands may still use; no leak"
            ));
        }
        if self.findings.is_empty() {
            return lines;
        }
        if self.totals.peak_bytes > self.totals.live_bytes {
            lines.push(format!("at the peak of {}:", bytes(self.totals.peak_bytes)));
            let holders = self.sites_by(|site| site.bytes_at_peak);
            lines.extend(holders.map(|site| format!("  {} from {}", bytes(site.bytes_at_peak), site.summary)));
            let mut scopes: Vec<_> = self.scopes.iter().filter(|scope| scope.bytes_at_peak > 0).collect();
            scopes.sort_by_key(|scope| Reverse(scope.bytes_at_peak));
            lines.extend(
                scopes
                    .iter()
                    .take(ROWS)
                    .map(|scope| format!("  {} in scope \"{}\"", bytes(scope.bytes_at_peak), scope.name)),
            );
        }
        for device in &self.devices {
            let requested = bytes(device.live_bytes);
            lines.extend(
                device.driver.sentence().map(|view| format!("{}: {requested} requested; {view}", device.info.name)),
            );
        }
        lines
    }

    fn sites_by(&self, size: impl Fn(&Site) -> u64) -> impl Iterator<Item = &Site> {
        let mut sites: Vec<_> =
            self.sites.iter().map(|site| (size(site), site)).filter(|(size, _)| *size > 0).collect();
        sites.sort_by_key(|(size, _)| Reverse(*size));
        sites.into_iter().take(ROWS).map(|(_, site)| site)
    }
}

fn inventory(counts: &Counts) -> String {
    let present = Kind::ALL.iter().filter(|&&kind| counts[kind] > 0);
    listed(&present.map(|&kind| counted(counts[kind], kind.noun())).collect::<Vec<_>>())
}

impl DriverView {
    pub(super) fn sentence(&self) -> Option<String> {
        let mut sentence = format!("the driver last showed {} in use", bytes(self.used_bytes?));
        for (figure, whose) in [(self.process_bytes, "this process"), (self.other_processes_bytes, "others")] {
            sentence += &figure.map(|figure| format!(", {} by {whose}", bytes(figure))).unwrap_or_default();
        }
        Some(sentence)
    }
}
