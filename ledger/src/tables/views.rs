//! Buffers that the program has released, and that live on because a *view* of them does. A view is a sub-buffer, or an
//! image that was made from a buffer.

use crate::data::Key;
use crate::storage::{Ledger, Record, SITE_PINNED, SITE_PINNED_AT_PEAK, SITE_PINNED_EPOCH, SITE_VIEW};

/// What views have done to the buffers from one site.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pinning {
    /// The site of the latest view.
    pub view_site: u32,
    /// How many of the buffers were released while they had a view.
    pub count: u64,
    /// The bytes that only views kept alive at the peak, in buffers that have since been freed.
    pub bytes_at_peak: u64,
}

impl Ledger<'_> {
    pub fn note_view(&self, parent: Key, site: u32) {
        self.sites.values(self.peek(parent).site.get())[SITE_VIEW].set(site.into());
    }

    /// Notes the last release of a buffer that has views. The caller holds its shard.
    pub(crate) fn begin_pinning(&self, buffer: &Record) {
        buffer.pinned_since().set(self.header.peak_epoch.get() as u32);
        self.sites.values(buffer.site.get())[SITE_PINNED].add_shared(1);
    }

    /// Whether the total has reached a new peak since `begin_pinning`.
    pub(crate) fn was_pinned_at_peak(&self, buffer: &Record) -> bool {
        let is_pinned = buffer.bytes.get() != 0 && !buffer.is_held();
        is_pinned && buffer.pinned_since().get() != self.header.peak_epoch.get() as u32
    }

    /// Notes that a parent has lost its last child. The caller holds its shard.
    pub(crate) fn end_pinning(&self, parent: &Record) {
        if self.was_pinned_at_peak(parent) {
            let (values, epoch) = (self.sites.values(parent.site.get()), self.header.peak_epoch.get());
            if values[SITE_PINNED_EPOCH].swap(epoch) != epoch {
                values[SITE_PINNED_AT_PEAK].set(0);
            }
            values[SITE_PINNED_AT_PEAK].add_shared(parent.bytes.get());
        }
    }

    pub(crate) fn pinning(&self, site: u32) -> Pinning {
        let value = |at: usize| self.sites.values(site)[at].get();
        let is_current = value(SITE_PINNED_EPOCH) == self.header.peak_epoch.get();
        Pinning {
            view_site: value(SITE_VIEW) as u32,
            count: value(SITE_PINNED),
            bytes_at_peak: if is_current { value(SITE_PINNED_AT_PEAK) } else { 0 },
        }
    }
}
