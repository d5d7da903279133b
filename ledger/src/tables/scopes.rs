//! Named, nested scopes. A scope's figures include those of the scopes inside it. Scope 0 means outside of any scope.
//!
//! A scope is remembered while it is open, has a live object, or has a remembered scope inside it. Any other can be
//! evicted when a new one needs its room, and those that held memory at the peak are evicted last.

use super::gauges::{GaugeCells, scope_gauge};
use crate::data::{Scope, ScopeSpan, TOO_MANY_SCOPES};
use crate::storage::{Eviction, Ledger, SCOPE_GAUGES, SCOPES, SPANS, ScopeDetails, StoredSpan};

const FORGOTTEN_NAME: &str = "(forgotten)";
/// The paths in a damaged ledger could fill a reader's memory, so another process's paths are cut to this length.
const LONGEST_FOREIGN_PATH: usize = 8 << 10;

impl Ledger<'_> {
    /// Opens the scope `name` inside `parent`, which must be open. Returns `None` if too many scopes are in use.
    pub fn enter_scope(&self, parent: u32, name: &str, location: &str) -> Option<u32> {
        let name = self.acquire_label(name);
        if name == 0 {
            return None;
        }
        // Multiplying by an odd number mixes the bits, and keeps different keys different.
        let key = (u64::from(parent) << 32 | u64::from(name)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let scope =
            self.scopes.acquire(key, |slot| self.eviction_of_scope(slot), |slot| self.fill_scope(slot, parent, name));
        self.release_label(name);
        let Some(scope) = scope else {
            self.add_caveat(TOO_MANY_SCOPES);
            return None;
        };
        let details = self.scope(scope);
        details.entered.add_shared(1);
        if !location.is_empty() {
            self.release_label(details.location.swap(self.acquire_label(location)));
        }
        Some(scope)
    }

    /// Ends a scope that began at `start`. The newest spans are kept for the timeline.
    pub fn leave_scope(&self, scope: u32, start: u64, now: u64) {
        self.scope(scope).left.add_shared(1);
        let span = &self.spans[self.header.spans_used.add_shared(1) as usize % SPANS];
        span.scope.set(u64::from(scope));
        span.start.set(start);
        span.end.set(now);
        self.release_scope(scope);
    }

    /// The most bytes that the objects of an open scope have held at once.
    pub fn scope_peak(&self, scope: u32) -> u64 {
        // Taking the locks enters whatever waits in the journal.
        let _all = self.lock_to_read(0);
        self.gauge(scope_gauge(scope)).peak_bytes
    }

    #[inline(always)]
    fn scope(&self, scope: u32) -> &ScopeDetails {
        &self.scope_details[scope as usize % SCOPES]
    }

    /// Keeps a scope from being forgotten until `release_scope`. False if it has been forgotten already.
    pub(crate) fn retain_scope(&self, scope: u32) -> bool {
        scope == 0 || self.scopes.retain(scope)
    }

    pub(crate) fn release_scope(&self, scope: u32) {
        if scope != 0 {
            self.scopes.release(scope);
        }
    }

    /// Counts an object into or out of its scope. Once the count is 0, another thread may evict the scope and clear its
    /// gauge, so call this after every other use of that gauge.
    #[inline(always)]
    pub(crate) fn count_in_scope(&self, cells: GaugeCells, change: i32) {
        if cells.ids.scope != 0 {
            let members = &cells.shard.scope_members[cells.ids.scope as usize % SCOPES];
            members.publish(members.get().wrapping_add_signed(change));
        }
    }

    /// This is asked only of a scope that is not open. Such a scope gains no objects, so no lock is needed.
    fn eviction_of_scope(&self, slot: usize) -> Eviction {
        if self.each_shard().any(|shard| shard.scope_members[slot].acquire() != 0) {
            Eviction::Forbidden
        } else if self.bytes_at_peak(SCOPE_GAUGES + slot) != 0 {
            Eviction::LastResort
        } else {
            Eviction::Allowed
        }
    }

    fn fill_scope(&self, slot: usize, parent: u32, name: u32) {
        let details = &self.scope_details[slot];
        self.retain_scope(parent);
        self.release_scope(details.parent.swap(parent));
        self.retain_label(name);
        self.release_label(details.name.swap(name));
        self.release_label(details.location.swap(0));
        details.entered.set(0);
        details.left.set(0);
        self.clear_gauge(SCOPE_GAUGES + slot);
    }

    /// The scope if it is still remembered, or else 0.
    pub(crate) fn scope_if_remembered(&self, scope: u32) -> u32 {
        if scope != 0 && self.scopes.is_current(scope) { scope } else { 0 }
    }

    /// The scope's name with those of its ancestors, as in `outer/inner`.
    pub fn scope_path(&self, scope: u32) -> String {
        self.remembered_path(scope).unwrap_or_else(|| FORGOTTEN_NAME.to_owned())
    }

    fn remembered_path(&self, scope: u32) -> Option<String> {
        let (mut names, mut bytes) = (Vec::new(), 0);
        for ancestor in self.scope_and_ancestors(scope) {
            let name = self.label_text(self.scope(ancestor).name.acquire());
            bytes += name.len() + 1;
            if bytes > LONGEST_FOREIGN_PATH && !self.is_own {
                names.push("...".to_owned());
                break;
            }
            names.push(name);
        }
        names.reverse();
        // A remembered scope keeps its ancestors and their names, so this one check covers all that was read.
        if self.scope_if_remembered(scope) == scope { Some(names.join("/")) } else { None }
    }

    pub(crate) fn scope_rows(&self) -> Vec<Scope> {
        let row = |scope: u32| {
            let (gauge, details) = (self.gauge(scope_gauge(scope)), self.scope(scope));
            let entered = details.entered.get();
            if entered == 0 {
                return None;
            }
            Some(Scope {
                location: self.label_text(details.location.acquire()),
                entered,
                open: entered.saturating_sub(details.left.get()),
                created: gauge.objects,
                live_bytes: gauge.live_bytes,
                peak_bytes: gauge.peak_bytes,
                bytes_at_peak: gauge.bytes_at_peak,
                name: self.remembered_path(scope)?,
            })
        };
        self.scopes.numbers().into_iter().filter_map(row).collect()
    }

    pub(crate) fn scope_spans(&self, since: u64) -> Vec<ScopeSpan> {
        let row = |span: &StoredSpan| {
            Some(ScopeSpan {
                name: self.remembered_path(span.scope.get() as u32)?,
                start_seconds: span.start.get() as f64 / 1e6,
                end_seconds: span.end.get() as f64 / 1e6,
            })
        };
        let used = self.spans.iter().take(self.header.spans_used.get() as usize);
        let mut spans: Vec<_> = used.filter(|span| span.start.get() >= since).filter_map(row).collect();
        spans.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        spans
    }
}
