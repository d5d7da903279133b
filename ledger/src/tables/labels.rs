//! The texts that a program gives to its objects and scopes, and the names of its kernels.
//!
//! Most labels count their users and can be forgotten when they have none. Kernels' names, and labels that do not fit
//! in that table, are kept for good in `Ledger::lasting_labels`.

use std::hash::{DefaultHasher, Hasher};

use crate::storage::{Eviction, LABEL_PIECES, LABELS, LabelPiece, Ledger, Record, read_bytes, write_bytes};

const MAX_LABEL_LETTERS: usize = 256;
const PIECE_BYTES: usize = size_of::<LabelPiece>();
/// A label whose number has this bit is in `Ledger::labels`. Any other is in `Ledger::lasting_labels`.
const COUNTED: u32 = 1 << 31;

fn shortened(label: &str) -> &str {
    &label[..label.char_indices().nth(MAX_LABEL_LETTERS).map_or(label.len(), |(end, _)| end)]
}

impl Ledger<'_> {
    /// A label that is never forgotten, such as a kernel's name.
    pub fn label(&self, label: &str) -> u32 {
        self.lasting_labels.intern_text(shortened(label))
    }

    /// A label that lasts until `release_label`. The empty text has the number 0.
    pub(crate) fn acquire_label(&self, label: &str) -> u32 {
        let bytes = shortened(label).as_bytes();
        if bytes.is_empty() || bytes.len() > LABEL_PIECES * PIECE_BYTES {
            return self.label(label);
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        let fill = |slot: usize| {
            self.label_lengths[slot].publish(bytes.len() as u32);
            self.pieces(slot).zip(bytes.chunks(PIECE_BYTES)).for_each(|(piece, bytes)| write_bytes(&piece.text, bytes));
        };
        match self.labels.acquire(hasher.finish().max(1), |_| Eviction::Allowed, fill) {
            Some(number) => number | COUNTED,
            None => self.label(label),
        }
    }

    /// The first pieces of all labels lie together, so that short labels touch few pages.
    fn pieces(&self, slot: usize) -> impl Iterator<Item = &LabelPiece> {
        self.label_pieces.iter().skip(slot).step_by(LABELS)
    }

    /// Adds a user to the label. False if the label has been forgotten.
    pub(crate) fn retain_label(&self, label: u32) -> bool {
        label & COUNTED == 0 || self.labels.retain(label & !COUNTED)
    }

    pub(crate) fn release_label(&self, label: u32) {
        if label & COUNTED != 0 {
            self.labels.release(label & !COUNTED);
        }
    }

    /// Passes the caller's use of `label` on to the record, unless the record is dead. The caller holds the shard.
    pub(crate) fn relabel(&self, record: &Record, label: u32) {
        if !record.is_alive() {
            return self.release_label(label);
        }
        let old = record.label.get();
        record.label.set(label);
        self.release_label(old);
    }

    /// The text is empty for a label that has been forgotten.
    pub fn label_text(&self, label: u32) -> String {
        if label & COUNTED == 0 {
            return self.lasting_labels.text(label);
        }
        let slot = self.labels.slot_of(label);
        let mut bytes = vec![0; (self.label_lengths[slot].acquire() as usize).min(LABEL_PIECES * PIECE_BYTES)];
        self.pieces(slot).zip(bytes.chunks_mut(PIECE_BYTES)).for_each(|(piece, bytes)| read_bytes(&piece.text, bytes));
        if self.labels.is_current(label & !COUNTED) {
            String::from_utf8_lossy(&bytes).into_owned()
        } else {
            String::new()
        }
    }
}
