//! Where objects were retained and released, so that a report can name a retain that has no release.
//!
//! Finding a call's site costs more than the driver's retain does. So every context is *followed*, but of other kinds
//! only the first objects from each site are, and each of those for a limited number of calls.

use super::tallies::Topic;
use crate::data::{Key, Kind};
use crate::storage::{Ledger, Record, SITE_GAUGES, SITE_WAS_CUT_SHORT};

/// The retains, or the releases, that `site` made on followed objects from the site `created_at`.
#[derive(Clone, Copy, Debug)]
pub struct References {
    pub created_at: u32,
    pub site: u32,
    pub is_release: bool,
    pub count: u64,
    /// The part of `count` that came only when the context had become idle.
    pub late: u64,
}

impl Ledger<'_> {
    /// From now on every object is followed for its whole life.
    pub fn follow_every_object(&self) {
        self.header.followed_objects.set(u64::MAX);
    }

    /// Whether the caller should give `add_reference` the site of a retain or a release of this handle.
    pub fn is_followed(&self, key: Key) -> bool {
        let record = self.peek(key);
        if record.is(Kind::Context) || record.followed_calls.get() == 0 {
            return record.is(Kind::Context);
        }
        // These calls must leave room in the tables for what the counts depend on.
        let has_room = !self.sites.is_fuller_than(25) && !self.tallies.is_fuller_than(50);
        if !has_room {
            self.stop_following(record);
        }
        has_room
    }

    pub(crate) fn stop_following(&self, record: &Record) {
        record.followed_calls.set(0);
        self.sites.values(record.site.get())[SITE_WAS_CUT_SHORT].set(1);
    }

    pub(crate) fn apply_reference(&self, record: &Record, site: u32, is_release: bool) {
        let is_context = record.is(Kind::Context);
        let key = [Topic::Reference as u32, record.site.get(), site, is_release.into()];
        let values = self.tally(&key.map(u64::from));
        values[0].add_shared(1);
        values[1].add_shared((is_context && self.may_be_piled(record.context.get())).into());
        if !is_context && self.header.followed_objects.get() != u64::MAX {
            match record.followed_calls.get() {
                0 | 1 => self.stop_following(record),
                calls => record.followed_calls.set(calls - 1),
            }
        }
    }

    /// How many of a site's objects were followed, unless they are contexts.
    pub(crate) fn followed_from(&self, site: usize) -> u64 {
        self.sum(SITE_GAUGES + site, |cell| cell.objects.get().min(self.header.followed_objects.get()))
    }

    pub(crate) fn references(&self) -> Vec<References> {
        let row = |([created_at, site, is_release], [count, late]): ([u32; 3], [u64; 2])| References {
            created_at,
            site,
            is_release: is_release != 0,
            count,
            late,
        };
        self.tallies_of(Topic::Reference).map(row).collect()
    }
}
