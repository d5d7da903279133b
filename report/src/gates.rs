//! `--fail-on` and `--max-peak`. A gate passes only on a report that proves it; docs/gates.md has the rules.

use super::{Gate, Report};
use crate::settings::Settings;
use crate::words::{bytes, counted, file_name, listed, printable};

/// The exit status after a failed gate, as in LeakSanitizer.
pub const GATE_STATUS: u8 = 23;

impl Report {
    /// Records the verdict of each gate that the settings ask for.
    pub fn judge(&mut self, settings: &Settings) {
        let asked = [
            settings.fail_on_leaks.then(|| ("leaks", self.leaks())),
            settings.fail_on_growth.then(|| ("growth", self.growth())),
            settings.fail_on_misuse.then(|| ("misuse", self.misuse())),
            settings.max_peak.map(|most| ("max-peak", self.excess(most))),
        ];
        let gate = |(name, fault): (&str, Option<String>)| {
            let fault = fault.or_else(|| self.blind_spot());
            Gate { name: name.to_owned(), passed: fault.is_none(), message: fault.unwrap_or_default() }
        };
        self.gates = asked.into_iter().flatten().map(gate).collect();
    }

    pub fn fails_a_gate(&self) -> bool {
        self.gates.iter().any(|gate| !gate.passed)
    }

    /// One line for each failed gate.
    pub fn gate_text(&self) -> String {
        let program = file_name(self.process.command.split(' ').next().unwrap_or_default());
        let line = |gate: &Gate| {
            let Gate { name, message, .. } = gate;
            printable(&format!("clmem: gate failed ({name}) in {program} (pid {}): {message}", self.process.pid)) + "\n"
        };
        self.gates.iter().filter(|gate| !gate.passed).map(line).collect()
    }

    fn tally(&self, kinds: impl IntoIterator<Item = (&'static str, &'static str)>) -> Option<String> {
        let part = |(kind, noun): (&str, &str)| {
            let of_kind = self.findings.iter().filter(|finding| finding.kind == kind);
            let count = of_kind.fold(0, |sum: u64, finding| sum.saturating_add(finding.count));
            (count > 0).then(|| counted(count, noun))
        };
        let parts: Vec<_> = kinds.into_iter().filter_map(part).collect();
        let unlisted = || format!("cannot tell, because {} did not fit", counted(self.omitted.findings, "finding"));
        (!parts.is_empty()).then(|| listed(&parts)).or_else(|| (self.omitted.findings > 0).then(unlisted))
    }

    fn leaks(&self) -> Option<String> {
        self.tally([("leaked-context", "leaked context"), ("leak", "leaked object")]).or_else(|| {
            // Only at a proper exit is everything that is still held a finding.
            let held = self.totals.live.sum().saturating_sub(self.totals.kept.sum());
            let is_running = self.process.state == "running";
            let fate = if is_running { "is still running" } else { "was cut short" };
            // The workers of a pool end by `_exit` or a signal, with their context and queue still in place.
            let may_have_leaked = is_running || self.totals.live_bytes > self.totals.kept_bytes;
            (self.process.state != "exited" && held > 0 && may_have_leaked)
                .then(|| format!("cannot tell, because it {fate} with {} live", counted(held, "object")))
        })
    }

    fn growth(&self) -> Option<String> {
        self.tally([("growth", "piled-up object")])
    }

    fn misuse(&self) -> Option<String> {
        self.tally([("over-release", "extra release"), ("use-after-release", "use-after-release call")])
    }

    fn excess(&self, most: u64) -> Option<String> {
        // The timeline remembers a peak that the program has since reset.
        let peak = self.timeline.iter().map(|point| point.peak_bytes).fold(self.totals.peak_bytes, u64::max);
        (peak > most).then(|| format!("the peak of {} is {} over {}", bytes(peak), bytes(peak - most), bytes(most)))
    }

    fn blind_spot(&self) -> Option<String> {
        match self.caveats.first() {
            Some(caveat) => Some(format!("cannot tell, because the report is {caveat}")),
            None => (!self.saw_calls).then(|| "cannot tell, because clmem saw no OpenCL call".to_owned()),
        }
    }
}
