//! Finds objects that the program has released but that the driver has not destroyed.
//!
//! The layer takes a `Watch` for an object and registers it with the driver's destructor callback. The watch is free
//! again when both the release and the callback have happened, in either order.

use crate::data::Kind;
use crate::storage::{Ledger, Record, WATCHES, Watch};

const TAKEN: u32 = 1;
const RELEASED: u32 = 2;
const DESTROYED: u32 = 4;

/// An object that the program has let go and the driver has not destroyed.
#[derive(Clone, Copy, Debug)]
pub struct Lingering {
    pub kind: Kind,
    pub serial: u64,
    pub bytes: u64,
    pub site: u32,
    pub device: u8,
    pub released_at: u64,
}

impl Watch {
    /// Call this from the driver's destructor callback.
    pub fn destroyed(&self) {
        self.finish(DESTROYED);
    }

    /// Frees a watch whose callback could not be registered.
    pub fn abandon(&self) {
        self.state.publish(0);
    }

    /// Gives up on an object that the ledger has no room for. The watch is free again once the driver has called back.
    pub(crate) fn forget(&self) {
        // No kind has this code, so the object is never listed as lingering.
        self.kind.set(u8::MAX.into());
        self.finish(RELEASED);
    }

    pub(crate) fn released(&self, record: &Record, now: u64) {
        self.kind.set(u32::from(record.kind.get()));
        self.site.set(record.site.get());
        self.device.set(u32::from(record.device.get()));
        self.serial.set(record.serial.get());
        self.bytes.set(record.bytes.get());
        self.released_at.set(now);
        self.finish(RELEASED);
    }

    fn finish(&self, side: u32) {
        if self.state.set_bits(side) | side == TAKEN | RELEASED | DESTROYED {
            self.abandon();
        }
    }
}

impl<'m> Ledger<'m> {
    /// Takes a watch, and returns it with its number for `Creation::watch`. Returns `None` if too many are in use.
    pub fn watch(&self) -> Option<(u32, &'m Watch)> {
        (0..64).find_map(|_| {
            let number = 1 + self.header.watch_cursor.add_shared(1) as usize % (WATCHES - 1);
            let watch = &self.watches[number];
            let taken = watch.state.compare_exchange(0, TAKEN);
            taken.ok().map(|_| (number as u32, watch))
        })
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
                })
            })
            .collect()
    }
}
