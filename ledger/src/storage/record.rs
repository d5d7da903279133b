//! The record that the ledger keeps for each object.

use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use super::fields::{Byte, Half, Word};
use super::layout::SHARDS;
use crate::data::{Certainty, Holder, Kind, Known, Marks, Object};

/// One object, alive or dead. It is written only under the lock of `shard`, which changes only while it is free.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Record {
    /// This is 0 while the record is not in the index.
    pub handle: Word,
    pub serial: Word,
    pub bytes: Word,
    /// See `Creation::detail`.
    pub detail: Word,
    pub born: Word,
    /// The references of the program, of the manager, and of live children, in that order.
    pub refs: Half,
    pub kept: Half,
    pub holds: Half,
    /// The record that this object keeps alive, other than its context. The serial shows whether it has been recycled.
    pub parent: Half,
    pub parent_serial: Half,
    /// The slot of its context. A context has its own slot here.
    pub context: Half,
    pub context_serial: Half,
    pub site: Half,
    pub release_site: Half,
    pub scope: Half,
    pub label: Half,
    pub destructor: Half,
    /// A program's latest build.
    pub build: Half,
    /// For a program, the size of its binaries if known. For a pinned buffer, the `LedgerHeader::peak_epoch` of its release.
    pub extra: Half,
    pub next_in_bucket: Half,
    pub next_dead: Half,
    pub kind: Byte,
    pub shard: Byte,
    pub device: Byte,
    pub marks: Byte,
    pub alive: Byte,
    pub in_quarantine: Byte,
    /// How many more of its retains and releases are recorded with their sites.
    pub followed_calls: Byte,
    /// For a queue: it may have commands that have not completed.
    pub has_commands: Byte,
}

impl Record {
    #[inline(always)]
    pub fn references(&self, holder: Holder) -> &Half {
        match holder {
            Holder::Program => &self.refs,
            Holder::Manager => &self.kept,
        }
    }

    #[inline(always)]
    pub fn is_unreferenced(&self) -> bool {
        self.refs.get() == 0 && self.kept.get() == 0 && self.holds.get() == 0
    }

    #[inline(always)]
    pub fn is_alive(&self) -> bool {
        self.alive.get() != 0
    }

    #[inline(always)]
    pub fn is(&self, kind: Kind) -> bool {
        self.kind.get() == kind as u8
    }

    /// Like `is`, but an image or a pipe also has the type `Buffer`, because all three are a `cl_mem`.
    #[inline(always)]
    pub fn has_type(&self, kind: Kind) -> bool {
        self.is(kind) || Kind::from_code(self.kind.get()).is_some_and(|own| own.handle_type() == kind)
    }

    #[inline(always)]
    pub fn marks(&self) -> Marks {
        Marks(self.marks.get())
    }

    #[inline(always)]
    pub fn shard_index(&self) -> usize {
        usize::from(self.shard.get()) % SHARDS
    }

    pub fn known(&self) -> Option<Known> {
        Some(Known {
            kind: Kind::from_code(self.kind.get())?,
            serial: self.serial.get(),
            alive: self.alive.get() != 0,
            refs: self.refs.get(),
            kept: self.kept.get(),
            bytes: self.bytes.get(),
            detail: self.detail.get(),
            marks: Marks(self.marks.get()),
            device: self.device.get(),
            site: self.site.get(),
            release_site: self.release_site.get(),
            certainty: Certainty::Exact,
        })
    }

    pub fn object(&self, index: u32) -> Option<Object> {
        Some(Object {
            record: index,
            kind: Kind::from_code(self.kind.get())?,
            serial: self.serial.get(),
            handle: self.handle.get(),
            bytes: self.bytes.get(),
            detail: self.detail.get(),
            born: self.born.get(),
            refs: self.refs.get(),
            kept: self.kept.get(),
            parent: self.parent.get(),
            context: self.context.get(),
            site: self.site.get(),
            scope: self.scope.get(),
            label: self.label.get(),
            device: self.device.get(),
            marks: Marks(self.marks.get()),
            was_pinned_at_peak: false,
        })
    }
}
