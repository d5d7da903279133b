//! Named, nested scopes. A scope's figures include those of the scopes inside it.
//!
//! A scope is remembered while it is open, has a live object, or has a scope inside it that is remembered. Any other
//! gives way when a new one needs its room. Scope 0 is the outside.

use super::Ledger;
use super::gauges::Share;
use super::layout::*;
use super::names::Need;

const TOO_MANY: &str = "incomplete: too many different scopes were open or held objects, so some count as their parent";
const FORGOTTEN_NAME: &str = "(forgotten)";
/// Deeper than scopes nest. It ends the walk in a damaged ledger.
const MOST_ANCESTORS: usize = 256;
/// Past this, a path in another process's ledger loses its outer names. A damaged ledger could fill the memory with them.
const LONGEST_FOREIGN_PATH: usize = 8 << 10;

impl Ledger<'_> {
    /// The scope `name` inside `parent`, which is open; `None` when too many different ones are in use.
    pub fn enter_scope(&self, parent: u32, name: &str, location: &str) -> Option<u32> {
        let name = Some(self.acquire_label(name)).filter(|&name| name != 0)?;
        // Multiplying by an odd number mixes the bits, and keeps different keys different.
        let key = (u64::from(parent) << 32 | u64::from(name)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let scope = self.scopes.acquire(key, |slot| self.need_for(slot), |slot| self.fill_scope(slot, parent, name));
        self.release_label(name);
        let Some(scope) = scope else {
            self.add_caveat(TOO_MANY);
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

    #[inline(always)]
    fn scope(&self, scope: u32) -> &ScopeDetails {
        &self.scope_details[scope as usize % SCOPES]
    }

    /// Keeps a scope from being forgotten until `release_scope`. False if it is too late.
    pub(super) fn retain_scope(&self, scope: u32) -> bool {
        scope == 0 || self.scopes.retain(scope)
    }

    pub(super) fn release_scope(&self, scope: u32) {
        if scope != 0 {
            self.scopes.release(scope);
        }
    }

    /// Counts an object's birth or death. After a death the scope's slot may go to another at once, so it comes last.
    #[inline(always)]
    pub(super) fn count_in_scope(&self, share: Share, change: i32) {
        if share.account.scope != 0 {
            let members = &share.shard.scope_members[share.account.scope as usize % SCOPES];
            members.publish(members.get().wrapping_add_signed(change));
        }
    }

    /// A scope without users gains no objects, so the shards need not be held to see that it has none.
    fn need_for(&self, slot: usize) -> Need {
        if self.shards[self.active_shards()].iter().any(|shard| shard.scope_members[slot].acquire() != 0) {
            Need::Strict
        } else if self.bytes_at_peak(SCOPE_GAUGES + slot) != 0 {
            Need::Slight
        } else {
            Need::None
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

    #[inline(always)]
    pub(super) fn scope_and_ancestors(&self, scope: u32) -> impl Iterator<Item = u32> {
        let inside = |scope: u32| Some(scope).filter(|&scope| scope != 0);
        std::iter::successors(inside(scope), move |&scope| inside(self.scope(scope).parent.acquire()))
            .take(MOST_ANCESTORS)
    }

    /// The scope if it is still remembered, and else the outside.
    pub(super) fn scope_if_remembered(&self, scope: u32) -> u32 {
        if scope != 0 && self.scopes.is_current(scope) { scope } else { 0 }
    }

    /// `outer/inner`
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
        // Its ancestors and all of their names last for as long as it does.
        if self.scope_if_remembered(scope) == scope { Some(names.join("/")) } else { None }
    }

    pub(super) fn scope_rows(&self) -> Vec<crate::Scope> {
        let row = |scope: u32| {
            let (gauge, details) = (self.gauge(SCOPE_GAUGES + scope as usize % SCOPES), self.scope(scope));
            let entered = Some(details.entered.get()).filter(|&entered| entered > 0)?;
            Some(crate::Scope {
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

    pub(super) fn note_on_forgotten_scopes(&self) -> Option<String> {
        let forgotten = Some(self.scopes.forgotten()).filter(|&forgotten| forgotten > 0)?;
        let scopes = if forgotten == 1 { "scope" } else { "scopes" };
        Some(format!("{forgotten} {scopes} that had ended and held nothing gave way to newer ones"))
    }

    pub(super) fn scope_spans(&self) -> Vec<crate::ScopeSpan> {
        let row = |span: &Span| {
            Some(crate::ScopeSpan {
                name: self.remembered_path(span.scope.get() as u32)?,
                start_seconds: span.start.get() as f64 / 1e6,
                end_seconds: span.end.get() as f64 / 1e6,
            })
        };
        let mut spans: Vec<_> = self.spans.iter().take(self.header.spans_used.get() as usize).filter_map(row).collect();
        spans.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        spans
    }
}
