//! `--log`: a line on standard error for each allocation and release.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clmem_report::Sites;
use clmem_report::words::{bytes, counted};

use super::locks::Locked;
use super::memory::Change;
use crate::hooks::Call;
use crate::linux;

#[derive(Default)]
pub struct Log {
    sites: Locked<HashMap<u32, String>>,
    /// Lines lost since standard error stalled; 0 while it flows.
    stalled: AtomicU64,
}

impl Log {
    pub fn tell(&self, call: &Call, changes: &[Change]) {
        let site = self.describe(call, call.site());
        for Change { block, is_free, live_bytes } in changes {
            let verb = if *is_free { "released " } else { "allocated" };
            let size =
                block.parent.map_or(bytes(block.bytes), |(kind, serial)| format!("part of {}", kind.name(serial)));
            let name = block.name.0.name(block.name.1);
            self.write(&format!("clmem: {verb} {name} ({size}), {} live, at {site}\n", bytes(*live_bytes)));
        }
    }

    fn describe(&self, call: &Call, site: u32) -> String {
        self.sites.with(|sites| sites.get(&site).cloned()).unwrap_or_else(|| {
            let resolved = call.process.with_symbols(|symbols| Sites::resolve(call.ledger(), symbols, [site]));
            let summary = resolved.summary(site).to_owned();
            self.sites.with(|sites| sites.insert(site, summary.clone()));
            summary
        })
    }

    /// A pipe that nobody reads costs the host one wait, and not one for each line.
    fn write(&self, text: &str) {
        if self.stalled.load(Relaxed) != 0 && !linux::stderr_has_room() {
            self.stalled.fetch_add(1, Relaxed);
            return;
        }
        if let skipped @ 1.. = self.stalled.swap(0, Relaxed) {
            linux::write_stderr(&format!(
                "clmem: skipped {} while standard error was full\n",
                counted(skipped, "line")
            ));
        }
        let started = Instant::now();
        linux::write_stderr(text);
        if started.elapsed() >= Duration::from_secs(2) && !linux::stderr_has_room() {
            self.stalled.fetch_add(1, Relaxed);
        }
    }
}
