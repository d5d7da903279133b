//! Finds objects that the program has released but that the driver has not destroyed. They *linger*.
//!
//! The layer takes a `Watch` for an object and registers it with the driver's destructor callback. The watch is free
//! again when both the release and the callback have happened, in either order. The *resident* bytes are the live bytes
//! and the lingering ones together.

use serde::{Deserialize, Serialize};

use crate::data::{Kind, Known};
use crate::storage::{
    Ledger, Record, SITE_LINGERING, SITE_LINGERING_BEHIND, SITE_MOST_LINGERING, TOTAL_GAUGE, WATCHES, Watch,
};

const TAKEN: u32 = 1;
const RELEASED: u32 = 2;
const DESTROYED: u32 = 4;
/// No kind has this code, so an object that has it is never listed as lingering.
const UNLISTED: u32 = u8::MAX as u32;

/// The map or the unset user event that held memory up when it was released. The default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holdup(u32);

impl Holdup {
    pub fn new(site: u32, is_certain: bool) -> Holdup {
        Holdup(site << 1 | u32::from(is_certain))
    }

    pub fn site(self) -> u32 {
        self.0 >> 1
    }

    pub fn is_certain(self) -> bool {
        self.0 & 1 == 1
    }
}

/// An object that the program has let go and the driver has not destroyed.
#[derive(Clone, Copy, Debug)]
pub struct Lingering {
    pub kind: Kind,
    pub serial: u64,
    pub bytes: u64,
    pub site: u32,
    pub device: u8,
    pub released_at: u64,
    pub behind: Holdup,
}

/// The most bytes from one site that lingered at once, and the `Lingering::behind` of the last of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct MostLingering {
    pub bytes: u64,
    pub behind: Holdup,
}

impl Watch {
    /// Frees a watch whose callback could not be registered.
    pub fn abandon(&self) {
        self.state.publish(0);
    }
}

impl<'m> Ledger<'m> {
    /// Takes a watch, and returns it with its number for `Creation::watch`. Returns `None` if too many are in use.
    pub fn watch(&self) -> Option<(u32, &'m Watch)> {
        (0..64).find_map(|_| {
            let number = 1 + self.header.watch_cursor.add_shared(1) as usize % (WATCHES - 1);
            let watch = &self.watches[number];
            watch.state.compare_exchange(0, TAKEN).ok()?;
            watch.behind.set(0);
            Some((number as u32, watch))
        })
    }

    /// Call this from the driver's destructor callback. A watch from before a fork is ignored.
    pub fn note_destruction(&self, watch: &Watch) {
        if self.watches.as_ptr_range().contains(&std::ptr::from_ref(watch)) {
            self.finish_watch(watch, DESTROYED);
        }
    }

    /// Whether memory that is about to be released could linger, and if so, whether it has a watch already.
    pub fn lingering_risk(&self, memory: u64, known: &Known) -> Option<bool> {
        let record = self.peek(memory);
        (record.serial.get() == known.serial && self.may_linger(record)).then(|| record.watch.get() != 0)
    }

    /// Gives the record the watch `number`, unless that is 0. The caller holds its shard.
    pub(crate) fn apply_watch(&self, record: &Record, number: u32, behind: Holdup) {
        if number != 0 && (record.watch.get() != 0 || !record.is_alive()) {
            self.forget_watch(number);
        } else if number != 0 {
            record.watch.set(number);
        }
        if record.is_alive() {
            self.watches[record.watch.get() as usize].behind.set(behind.0);
        }
    }

    /// Gives up on an object that the ledger does not have. The watch is free again once the driver has called back.
    pub(crate) fn forget_watch(&self, number: u32) {
        let watch = &self.watches[number as usize];
        watch.kind.set(UNLISTED);
        self.finish_watch(watch, RELEASED);
    }

    pub(crate) fn begin_lingering(&self, record: &Record, now: u64) {
        let (watch, bytes) = (&self.watches[record.watch.get() as usize], record.bytes.get());
        watch.kind.set(u32::from(record.kind.get()));
        watch.site.set(record.site.get());
        watch.device.set(u32::from(record.device.get()));
        watch.serial.set(record.serial.get());
        watch.released_at.set(now);
        self.header.lingering_bytes.add_shared(bytes);
        let values = self.sites.values(record.site.get());
        let of_site = values[SITE_LINGERING].add_shared(bytes).wrapping_add(bytes);
        if of_site > values[SITE_MOST_LINGERING].get() {
            values[SITE_MOST_LINGERING].set(of_site);
            values[SITE_LINGERING_BEHIND].set(watch.behind.get().into());
        }
        watch.bytes.set(bytes);
        self.finish_watch(watch, RELEASED);
    }

    /// Stops counting a resurrected object as lingering, since it counts as live again.
    pub(crate) fn cancel_lingering(&self, record: &Record) {
        let watch = &self.watches[record.watch.get() as usize];
        let is_its_own = watch.serial.get() == record.serial.get() && watch.kind.get() == u32::from(record.kind.get());
        if record.watch.get() != 0 && is_its_own && watch.state.acquire() == TAKEN | RELEASED {
            watch.kind.set(UNLISTED);
            self.end_lingering(watch);
        }
    }

    fn end_lingering(&self, watch: &Watch) {
        let change = watch.bytes.swap(0).wrapping_neg();
        self.header.lingering_bytes.add_shared(change);
        self.sites.values(watch.site.get())[SITE_LINGERING].add_shared(change);
    }

    fn finish_watch(&self, watch: &Watch, side: u32) {
        if watch.state.set_bits(side) | side == TAKEN | RELEASED | DESTROYED {
            self.end_lingering(watch);
            watch.abandon();
        }
    }

    pub(crate) fn resident_bytes(&self) -> u64 {
        self.header.lingering_bytes.get().saturating_add(self.live_bytes(TOTAL_GAUGE))
    }

    pub(crate) fn most_lingering(&self, site: u32) -> MostLingering {
        let value = |at: usize| self.sites.values(site)[at].get();
        MostLingering { bytes: value(SITE_MOST_LINGERING), behind: Holdup(value(SITE_LINGERING_BEHIND) as u32) }
    }

    /// The caller holds every shard.
    pub(crate) fn reset_resident_peak(&self) {
        self.header.resident_peak.set(self.resident_bytes());
        for values in self.sites.ids().map(|site| self.sites.values(site)) {
            values[SITE_MOST_LINGERING].set(values[SITE_LINGERING].get());
        }
    }

    /// Whether the driver has yet to destroy a context that the program has freed.
    pub fn awaits_a_context(&self) -> bool {
        self.lingering().iter().any(|object| object.kind == Kind::Context)
    }

    /// Notes that the driver has had time to destroy whatever was released before `time`.
    pub fn mark_settled(&self, time: u64) {
        self.header.settled.set(time);
    }

    pub(crate) fn lingering(&self) -> Vec<Lingering> {
        let used = self.watches.iter().take(self.header.watch_cursor.get().saturating_add(1) as usize);
        used.filter(|watch| watch.state.acquire() == TAKEN | RELEASED)
            .filter_map(|watch| {
                Some(Lingering {
                    kind: Kind::from_code(watch.kind.get() as u8)?,
                    serial: watch.serial.get(),
                    bytes: watch.bytes.get(),
                    site: watch.site.get(),
                    device: watch.device.get() as u8,
                    released_at: watch.released_at.get(),
                    behind: Holdup(watch.behind.get()),
                })
            })
            .collect()
    }
}
