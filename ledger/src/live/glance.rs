//! What `clmem top` reads every second. Unlike a snapshot, it copies no object.

use super::layout::*;
use super::{Gauge, Ledger};

impl Ledger<'_> {
    /// Counting stopped at some point, so the figures are out of date.
    pub fn is_unreliable(&self) -> bool {
        self.header.unreliable.get() != 0
    }

    /// Each site's gauge and its number of live objects, by the site's number. It neither writes nor waits.
    pub fn site_usage(&self) -> Vec<(Gauge, u64)> {
        let mut sites: Vec<_> =
            (0..self.sites.ids().end).map(|id| (self.gauge(SITE_GAUGES + id as usize), 0)).collect();
        for record in self.records.iter().take(self.records_used() as usize).filter(|record| record.alive.get() != 0) {
            if let Some((_, live)) = sites.get_mut(record.site.get() as usize) {
                *live += 1;
            }
        }
        sites
    }
}
