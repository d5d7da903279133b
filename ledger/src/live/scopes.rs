//! Named, nested scopes. A scope's figures include those of the scopes inside it.

use super::Ledger;
use super::layout::{SCOPE_GAUGES, SPANS, Span};
use crate::report;

// A scope's counters.
const ENTERED: usize = 0;
const LEFT: usize = 1;
const LOCATION: usize = 2;

impl Ledger<'_> {
    /// The scope `name` inside `parent`; `None` when there are too many different ones.
    pub fn enter_scope(&self, parent: u32, name: &str, location: &str) -> Option<u32> {
        let name = Some(self.label(name)).filter(|&name| name != 0)?;
        let scope = Some(self.scopes.intern(&[u64::from(parent), u64::from(name)])).filter(|&scope| scope != 0)?;
        let values = self.scopes.values(scope);
        values[ENTERED].add_shared(1);
        if !location.is_empty() {
            values[LOCATION].set(u64::from(self.label(location)));
        }
        Some(scope)
    }

    /// Ends a scope that began at `start`. The newest spans are kept for the timeline.
    pub fn leave_scope(&self, scope: u32, start: u64, now: u64) {
        self.scopes.values(scope)[LEFT].add_shared(1);
        let span = &self.spans[self.header.spans_used.add_shared(1) as usize % SPANS];
        span.scope.set(u64::from(scope));
        span.start.set(start);
        span.end.set(now);
    }

    #[inline(always)]
    pub(super) fn scope_and_ancestors(&self, mut scope: u32) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let current = Some(scope).filter(|&scope| scope != 0)?;
            // A parent is always older, which also ends the walk in a damaged ledger.
            scope = Some(self.scopes.key_word(current, 0) as u32).filter(|&parent| parent < current).unwrap_or(0);
            Some(current)
        })
    }

    /// `outer/inner`
    pub fn scope_path(&self, scope: u32) -> String {
        let name = |scope| self.labels.text(self.scopes.key_word(scope, 1) as u32);
        let mut names: Vec<_> = self.scope_and_ancestors(scope).take(256).map(name).collect();
        names.reverse();
        names.join("/")
    }

    pub(super) fn scope_row(&self, id: u32) -> report::Scope {
        let (gauge, values) = (self.gauge(SCOPE_GAUGES + id as usize), self.scopes.values(id));
        report::Scope {
            name: self.scope_path(id),
            location: self.label_text(values[LOCATION].get() as u32),
            entered: values[ENTERED].get(),
            open: values[ENTERED].get().saturating_sub(values[LEFT].get()),
            created: gauge.objects,
            live_bytes: gauge.live_bytes,
            peak_bytes: gauge.peak_bytes,
            bytes_at_peak: gauge.bytes_at_peak,
        }
    }

    pub(super) fn scope_spans(&self) -> Vec<report::ScopeSpan> {
        let row = |span: &Span| report::ScopeSpan {
            name: self.scope_path(span.scope.get() as u32),
            start_seconds: span.start.get() as f64 / 1e6,
            end_seconds: span.end.get() as f64 / 1e6,
        };
        let mut spans: Vec<_> = self.spans.iter().take(self.header.spans_used.get() as usize).map(row).collect();
        spans.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        spans
    }
}
