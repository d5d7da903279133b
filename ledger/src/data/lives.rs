//! When objects were made, last used and freed.
//!
//! The clock counts *rounds*. It goes up to an odd number when an object is made, and to an even one when any is used.
//! So it orders creations and uses, and stands still while a program does only one of the two.

use serde::{Deserialize, Serialize};

/// What a call does with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Use {
    /// Any use that the others do not describe, such as a launch, a read or a wait.
    Read,
    /// It only puts data into memory.
    Write,
    Map,
    Unmap,
    /// It opens a way to the object that clmem cannot follow.
    Expose,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits(u8);

bitflags::bitflags! {
    impl Traits: u8 {
        /// Its last use only wrote to it. An object with neither this nor `READ` has never been used.
        const WRITTEN = 1;
        const READ = 2;
        /// It can be used without any call, as mapped or pinned memory can.
        const EXPOSED = 4;
        /// It is the event of a transfer.
        const OF_TRANSFER = 8;
        const ON_HOST = 16;
    }
}

/// The life of one object, or the sum of several from one site. The times are rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lives {
    pub count: u64,
    pub bytes: u64,
    pub first_made: u64,
    pub last_made: u64,
    /// The earliest and the latest of their last uses. For an object that was never used, that is its creation.
    pub first_idle: u64,
    pub last_used: u64,
    /// In how many rounds they were made. This can be too high if they were freed in another order.
    pub steps: u64,
    /// When the last of them was freed, or `Lives::ALIVE`.
    pub freed: u64,
    /// What any of them has.
    pub traits: Traits,
}

impl Lives {
    pub const ALIVE: u64 = u64::MAX;

    /// The steps are added up, so the caller takes off any that both have.
    pub fn and(self, other: Lives) -> Lives {
        if self.count == 0 {
            return other;
        }
        Lives {
            count: self.count.saturating_add(other.count),
            bytes: self.bytes.saturating_add(other.bytes),
            first_made: self.first_made.min(other.first_made),
            last_made: self.last_made.max(other.last_made),
            first_idle: self.first_idle.min(other.first_idle),
            last_used: self.last_used.max(other.last_used),
            steps: self.steps.saturating_add(other.steps),
            freed: self.freed.max(other.freed),
            traits: self.traits | other.traits,
        }
    }
}

/// The bytes that the host had in memory in one round, and those that were live in the ledger then.
#[derive(Clone, Copy, Debug)]
pub struct HostSample {
    pub round: u64,
    pub resident_bytes: u64,
    pub live_bytes: u64,
}
