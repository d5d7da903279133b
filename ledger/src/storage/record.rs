//! The record that the ledger keeps for each object.

use super::fields::{Byte, CopyFrom, Half, RowNumber, Word, shared_structs};
use super::layout::SHARDS;
use crate::data::{Certainty, Detail, Holder, Key, Kind, Known, Lives, Marks, Object, Traits};

/// `Record::namespace` has this bit while the record is in the index.
const IN_INDEX: u8 = 1 << 7;

/// The parts of `Record::use_flags`.
pub const OPEN_MAPS: u8 = 0x3f;
pub const OF_TRANSFER: u8 = 0x40;
pub const EXPOSED: u8 = 0x80;

const _: () = assert!(size_of::<Record>() == 120);

shared_structs! {
    /// One object, alive or dead. It is written only under the lock of `shard`, which changes only while it is free.
    pub struct Record {
        /// This and `namespace` are its key.
        handle: Word,
        pub serial: Word,
        /// The bytes that its own site and scope are charged for. A pool's block is not charged for its parts.
        pub bytes: Word,
        /// The whole size of a block that has ever lent a part. For any other object this is 0.
        pub block_bytes: Word,
        /// This and `detail_tag` are its `Detail`.
        detail_word: Word,
        pub born: Word,
        /// The references of the program, of the manager, and of live children, in that order.
        pub refs: Half,
        pub kept: Half,
        pub holds: Half,
        /// The record that it keeps alive, other than its context. The serial shows whether that has been recycled.
        pub parent: Half,
        pub parent_serial: Half,
        pub context_serial: Half,
        pub scope: Half,
        pub label: Half,
        /// This is a program's `binary_bytes`, a part's `block_kind`, and `pinned_since` for other memory.
        by_kind: Half,
        /// The low half of the round of its creation, which is odd. It is made even once the site's history has its end.
        pub made: Half,
        /// The same for its last use, which is written without a lock. A use that only writes stores the odd round
        /// before its own. Until the first use, this is the round before `made`.
        pub used: Half,
        pub next_in_bucket: Half,
        pub next_dead: Half,
        /// The slot of its context. A context has its own slot here.
        pub context: RowNumber,
        pub site: RowNumber,
        pub release_site: RowNumber,
        pub destructor: RowNumber,
        /// A program's latest build.
        pub build: RowNumber,
        pub kind: Byte,
        namespace: Byte,
        detail_tag: Byte,
        pub shard: Byte,
        pub device: Byte,
        marks: Byte,
        pub alive: Byte,
        pub in_quarantine: Byte,
        /// How many more of its retains and releases are recorded with their sites.
        pub followed_calls: Byte,
        /// This is a queue's `has_commands`, and any other object's `use_flags`.
        activity: Byte,
    }
}

impl Record {
    #[inline(always)]
    pub fn key(&self) -> Key {
        Key::in_namespace(self.namespace.acquire(), self.handle.acquire())
    }

    pub fn is_in_index(&self) -> bool {
        self.namespace.get() & IN_INDEX != 0
    }

    /// Whether the index has it under this key. The caller holds its shard, or keeps the object alive.
    #[inline(always)]
    pub fn has_key(&self, key: Key) -> bool {
        self.handle.acquire() == key.handle && self.namespace.acquire() == key.namespace() | IN_INDEX
    }

    /// The same without a lock. The record may be recycled between two reads, so the handle is read once more.
    #[inline(always)]
    pub fn has_key_unlocked(&self, key: Key) -> bool {
        self.has_key(key) && self.handle.acquire() == key.handle
    }

    pub(super) fn set_key(&self, key: Key) {
        self.handle.publish(key.handle);
        self.namespace.publish(key.namespace() | IN_INDEX);
    }

    /// The object keeps its API, because its children may keep it alive.
    pub(super) fn clear_handle(&self) {
        self.namespace.publish(self.namespace.get() & !IN_INDEX);
        self.handle.publish(0);
    }

    #[inline(always)]
    pub fn detail(&self) -> Detail {
        Detail::unpack(self.detail_tag.get(), self.detail_word.get())
    }

    #[inline(always)]
    pub fn set_detail(&self, detail: Detail) {
        let (tag, word) = detail.pack();
        self.detail_word.set(word);
        self.detail_tag.set(tag);
    }

    /// For a program, the size of its binaries, or 0 if that is unknown.
    #[inline(always)]
    pub fn binary_bytes(&self) -> &Half {
        &self.by_kind
    }

    /// For a program, a number for its kernels of this name. Programs that were built alike give the same one.
    pub fn function(&self, name: Option<u32>) -> u64 {
        u64::from(self.build.get()) << 32 | u64::from(name.unwrap_or(0))
    }

    /// For a buffer that only its views keep alive, the `LedgerHeader::peak_epoch` of its release.
    pub fn pinned_since(&self) -> &Half {
        &self.by_kind
    }

    /// For a part, the code of its block's kind.
    #[inline(always)]
    pub fn block_kind(&self) -> &Half {
        &self.by_kind
    }

    /// For a queue: it may have commands that have not completed.
    #[inline(always)]
    pub fn has_commands(&self) -> &Byte {
        &self.activity
    }

    #[inline(always)]
    pub fn use_flags(&self) -> &Byte {
        &self.activity
    }

    /// `now` is the present round. A round that lies more than 2^32 back is taken for a later one.
    pub fn life(&self, now: u64) -> Lives {
        // Other threads may have stored rounds since `now` was read.
        let ahead = now.saturating_add(1 << 24);
        let widen = |half: u32| ahead.saturating_sub((ahead as u32).wrapping_sub(half).into());
        let (stored, used) = (self.made.get() | 1, self.used.get());
        let (made, flags) = (widen(stored), if self.is(Kind::Queue) { 0 } else { self.use_flags().get() });
        let mut traits = match used {
            _ if used == stored - 1 => Traits::empty(),
            _ if used & 1 == 1 => Traits::WRITTEN,
            _ => Traits::READ,
        };
        traits.set(Traits::EXPOSED, flags & (EXPOSED | OPEN_MAPS) != 0);
        traits.set(Traits::OF_TRANSFER, flags & OF_TRANSFER != 0);
        traits.set(Traits::ON_HOST, self.marks().contains(Marks::HOST));
        let (bytes, last_used) = (self.bytes.get(), widen(used).max(made));
        let (first_made, last_made, first_idle) = (made, made, last_used);
        Lives { count: 1, bytes, first_made, last_made, first_idle, last_used, steps: 1, freed: Lives::ALIVE, traits }
    }

    /// Whether it is memory that is in use, and has `bytes` that are not lent yet.
    #[inline(always)]
    pub fn can_lend(&self, bytes: u64) -> bool {
        self.is_alive() && self.is_held() && self.whole_bytes() != 0 && bytes <= self.bytes.get()
    }

    /// Its size, with any parts that it has lent.
    #[inline(always)]
    pub fn whole_bytes(&self) -> u64 {
        // The first take stores the whole size before it lowers `bytes`, so a reader without a lock reads it last.
        self.bytes.acquire().max(self.block_bytes.get())
    }

    /// Whether the program or the manager has a reference.
    #[inline(always)]
    pub fn is_held(&self) -> bool {
        self.refs.get() | self.kept.get() != 0
    }

    pub fn may_have_parts(&self) -> bool {
        self.block_bytes.get() != 0 && self.holds.get() != 0
    }

    #[inline(always)]
    pub fn set_marks(&self, marks: Marks) {
        self.marks.set(marks.bits());
    }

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
        Marks::from_bits_retain(self.marks.get())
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
            bytes: self.whole_bytes(),
            detail: self.detail(),
            marks: self.marks(),
            device: self.device.get(),
            site: self.site.get(),
            release_site: self.release_site.get(),
            certainty: Certainty::Exact,
        })
    }

    /// `now` is the present round.
    pub fn object(&self, index: u32, now: u64) -> Option<Object> {
        let Lives { first_made: made, last_used, traits, .. } = self.life(now);
        Some(Object {
            record: index,
            kind: Kind::from_code(self.kind.get())?,
            serial: self.serial.get(),
            key: self.key(),
            bytes: self.bytes.get(),
            detail: self.detail(),
            born: self.born.get(),
            refs: self.refs.get(),
            kept: self.kept.get(),
            parent: self.parent.get(),
            context: self.context.get(),
            site: self.site.get(),
            scope: self.scope.get(),
            label: self.label.get(),
            device: self.device.get(),
            marks: self.marks(),
            was_pinned_at_peak: false,
            made,
            last_used,
            traits,
        })
    }
}
