//! Finds objects that the program has released but that the driver has not destroyed. They *linger*.
//!
//! The layer takes a `DestructorSlot` for an object and registers it with the driver's destructor callback. The slot is
//! free again when both the release and the callback have happened, in either order. The *resident* bytes are the live
//! bytes and the lingering ones together.

use serde::{Deserialize, Serialize};

use crate::data::{Key, Kind, Known};
use crate::storage::{
    DESTRUCTOR_SLOTS, DestructorSlot, Ledger, Record, SITE_LINGERING, SITE_LINGERING_BLOCKER, SITE_MOST_LINGERING,
    TOTAL_GAUGE,
};

const TAKEN: u32 = 1;
const RELEASED: u32 = 2;
const DESTROYED: u32 = 4;
/// A wait looks at this many slots.
const LATEST_SLOTS: u64 = 16;
/// No kind has this code, so an object that has it is never listed as lingering.
const UNLISTED: u32 = u8::MAX as u32;

/// The map or the unset user event that kept the driver from freeing memory when it was released. The default stands
/// for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Blocker(u32);

impl Blocker {
    /// There is none, and the program has waited for every command in the context.
    pub const NOTHING_QUEUED: Blocker = Blocker(u32::MAX);

    pub fn new(site: u32, is_certain: bool) -> Blocker {
        Blocker(site << 1 | u32::from(is_certain))
    }

    pub fn site(self) -> u32 {
        if self == Blocker::NOTHING_QUEUED { 0 } else { self.0 >> 1 }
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
    /// What kept the driver from destroying it.
    pub blocker: Blocker,
}

/// The most bytes from one site that lingered at once, and the `Lingering::blocker` of the last of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct MostLingering {
    pub bytes: u64,
    pub blocker: Blocker,
}

impl DestructorSlot {
    /// Frees a slot whose callback could not be registered.
    pub fn abandon(&self) {
        self.state.publish(0);
    }
}

impl<'m> Ledger<'m> {
    fn destructor_slot(&self, number: u32) -> &'m DestructorSlot {
        &self.destructors[number as usize % DESTRUCTOR_SLOTS]
    }

    /// Takes a slot, and returns it with its number for `Creation::destructor`. Returns `None` if too many are in use.
    pub fn take_destructor_slot(&self) -> Option<(u32, &'m DestructorSlot)> {
        (0..64).find_map(|_| {
            let number = 1 + self.header.destructor_cursor.add_shared(1) as usize % (DESTRUCTOR_SLOTS - 1);
            let slot = &self.destructors[number];
            slot.state.compare_exchange(0, TAKEN).ok()?;
            slot.blocker.set(0);
            Some((number as u32, slot))
        })
    }

    /// Call this from the driver's destructor callback. A slot from before a fork is ignored.
    pub fn note_destruction(&self, slot: &DestructorSlot) {
        if self.destructors.as_ptr_range().contains(&std::ptr::from_ref(slot)) {
            self.finish_destructor(slot, DESTROYED);
        }
    }

    /// Whether memory that is about to be released could linger, and if so, whether it has a slot already.
    pub fn lingering_risk(&self, memory: Key, known: &Known) -> Option<bool> {
        let record = self.peek(memory);
        (record.serial.get() == known.serial && self.may_linger(record)).then(|| record.destructor.get() != 0)
    }

    /// Gives the record the slot `number`, unless that is 0. The caller holds its shard.
    pub(crate) fn apply_destructor(&self, record: &Record, number: u32, blocker: Blocker) {
        if number != 0 && (record.destructor.get() != 0 || !record.is_alive()) {
            self.forget_destructor(number);
        } else if number != 0 {
            record.destructor.set(number);
        }
        if record.is_alive() {
            self.destructor_slot(record.destructor.get()).blocker.set(blocker.0);
        }
    }

    /// Gives up on an object that the ledger does not have. The slot is free again once the driver has called back.
    pub(crate) fn forget_destructor(&self, number: u32) {
        let slot = self.destructor_slot(number);
        slot.kind.set(UNLISTED);
        self.finish_destructor(slot, RELEASED);
    }

    pub(crate) fn begin_lingering(&self, record: &Record, now: u64) {
        let (slot, bytes) = (self.destructor_slot(record.destructor.get()), record.bytes.get());
        slot.kind.set(u32::from(record.kind.get()));
        slot.site.set(record.site.get());
        slot.device.set(u32::from(record.device.get()));
        slot.serial.set(record.serial.get());
        slot.released_at.set(now);
        if slot.blocker.get() == 0 && self.context_slot(record.context.get()).busy_queues.get() == 0 {
            slot.blocker.set(Blocker::NOTHING_QUEUED.0);
        }
        self.header.lingering_bytes.add_shared(bytes);
        let values = self.sites.values(record.site.get());
        let of_site = values[SITE_LINGERING].add_shared(bytes).wrapping_add(bytes);
        if of_site > values[SITE_MOST_LINGERING].get() {
            values[SITE_MOST_LINGERING].set(of_site);
            values[SITE_LINGERING_BLOCKER].set(slot.blocker.get().into());
        }
        slot.bytes.set(bytes);
        self.finish_destructor(slot, RELEASED);
    }

    /// Call it after a wait on this queue. If that has left no command anywhere, none holds up the latest releases.
    #[inline]
    pub fn note_lingering_after_wait(&self, queue: Key) {
        // A slot does not know its context, so with several this cannot tell.
        let has_one_context = || self.counts(|kind| &kind.live).context == 1;
        if self.header.lingering_bytes.get() == 0 || self.busy_queues(queue) != 0 || !has_one_context() {
            return;
        }
        let cursor = self.header.destructor_cursor.get();
        for taken in cursor.saturating_sub(LATEST_SLOTS)..cursor {
            let slot = &self.destructors[1 + taken as usize % (DESTRUCTOR_SLOTS - 1)];
            if slot.state.acquire() == TAKEN | RELEASED {
                let _ = slot.blocker.compare_exchange(0, Blocker::NOTHING_QUEUED.0);
            }
        }
    }

    /// Stops counting a resurrected object as lingering, since it counts as live again.
    pub(crate) fn cancel_lingering(&self, record: &Record) {
        let slot = self.destructor_slot(record.destructor.get());
        let is_its_own = slot.serial.get() == record.serial.get() && slot.kind.get() == u32::from(record.kind.get());
        if record.destructor.get() != 0 && is_its_own && slot.state.acquire() == TAKEN | RELEASED {
            slot.kind.set(UNLISTED);
            self.end_lingering(slot);
        }
    }

    fn end_lingering(&self, slot: &DestructorSlot) {
        let change = slot.bytes.swap(0).wrapping_neg();
        self.header.lingering_bytes.add_shared(change);
        self.sites.values(slot.site.get())[SITE_LINGERING].add_shared(change);
    }

    fn finish_destructor(&self, slot: &DestructorSlot, side: u32) {
        if slot.state.set_bits(side) | side == TAKEN | RELEASED | DESTROYED {
            self.end_lingering(slot);
            slot.abandon();
        }
    }

    pub(crate) fn resident_bytes(&self) -> u64 {
        self.header.lingering_bytes.get().saturating_add(self.live_bytes(TOTAL_GAUGE))
    }

    pub(crate) fn most_lingering(&self, site: u32) -> MostLingering {
        let value = |at: usize| self.sites.values(site)[at].get();
        MostLingering { bytes: value(SITE_MOST_LINGERING), blocker: Blocker(value(SITE_LINGERING_BLOCKER) as u32) }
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
        let used = self.destructors.iter().take(self.header.destructor_cursor.get().saturating_add(1) as usize);
        used.filter(|slot| slot.state.acquire() == TAKEN | RELEASED)
            .filter_map(|slot| {
                Some(Lingering {
                    kind: Kind::from_code(slot.kind.get() as u8)?,
                    serial: slot.serial.get(),
                    bytes: slot.bytes.get(),
                    site: slot.site.get(),
                    device: slot.device.get() as u8,
                    released_at: slot.released_at.get(),
                    blocker: Blocker(slot.blocker.get()),
                })
            })
            .collect()
    }
}
