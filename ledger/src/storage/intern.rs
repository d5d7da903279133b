//! A lock-free hash table that gives each distinct key a small number and a few counters, and never forgets a key.
//!
//! The usual interning crates keep their data on the heap, where another process cannot read it.

use std::ops::Range;

use super::fields::{CopyFrom, Half, Uncarved, Word};

/// Longer texts are cut, so that a single one cannot fill the table.
const MAX_TEXT_BYTES: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Interner<'m> {
    /// How many entries, and how many words, have been given out.
    used: &'m [Word],
    slots: &'m [Half],
    /// Each key's offset and length in `words`.
    extents: &'m [Word],
    words: &'m [Word],
    values: &'m [Word],
    values_each: usize,
    is_read_only: bool,
}

impl<'m> Interner<'m> {
    pub fn carve(block: &mut Uncarved<'m>, entries: usize, words: usize, values_each: usize) -> Option<Self> {
        Some(Interner {
            used: block.take(2)?,
            slots: block.take(2 * entries)?,
            extents: block.take(entries)?,
            words: block.take(words)?,
            values: block.take(entries * values_each)?,
            values_each,
            is_read_only: false,
        })
    }

    /// A view that finds the same keys and adds none. Its counters are those of `private`.
    pub fn read_only(&self, private: &Self) -> Self {
        Interner { values: private.values, is_read_only: true, ..*self }
    }

    pub fn copy_values_from(&self, source: &Self) {
        self.values.copy_from(&source.values[..source.ids().end as usize * source.values_each]);
    }

    /// Fills an empty table. The keys keep their numbers, but the slots are made anew, since they could be damaged.
    pub fn copy_from(&self, source: &Self) {
        for id in source.ids().take_while(|_| !self.overflowed()) {
            let key: Vec<_> = source.key(id).iter().map(Word::get).collect();
            let id = self.append(&key);
            self.find_or_add(&key, id);
        }
        if source.overflowed() {
            self.used[0].set(self.extents.len() as u64);
        }
        self.copy_values_from(source);
    }

    /// The key's number, or 0 for a new key once the table is full.
    #[inline]
    pub fn intern(&self, key: &[u64]) -> u32 {
        self.find_or_add(key, 0)
    }

    /// `fresh` is the number with which the key has been appended, or 0 if it has not.
    #[inline]
    fn find_or_add(&self, key: &[u64], mut fresh: u32) -> u32 {
        // A stack is a long key, so each word costs only a rotation and an addition. One multiplication mixes them.
        let folded = key.iter().fold(0_u64, |hash, word| hash.rotate_left(7).wrapping_add(*word));
        let mask = self.slots.len() - 1;
        let mut slot = ((folded ^ (folded >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize & mask;
        // At most half of the slots are ever taken, so only a damaged table has no empty one.
        for _ in 0..=mask {
            let mut id = self.slots[slot].acquire();
            if id == 0 {
                if self.is_read_only {
                    break;
                }
                if fresh == 0 {
                    fresh = self.append(key);
                }
                match self.slots[slot].compare_exchange(0, fresh) {
                    Ok(_) => return fresh,
                    Err(winner) => id = winner,
                }
            }
            let stored = self.key(id);
            if stored.len() == key.len() && stored.iter().zip(key).all(|(a, b)| a.get() == *b) {
                return id;
            }
            slot = (slot + 1) & mask;
        }
        0
    }

    #[cold]
    fn append(&self, key: &[u64]) -> u32 {
        let id = self.used[0].add_shared(1) as usize + 1;
        let offset = self.used[1].add_shared(key.len() as u64) as usize;
        let (Some(extent), Some(words)) = (self.extents.get(id), self.words.get(offset..offset + key.len())) else {
            return 0;
        };
        words.iter().zip(key).for_each(|(word, value)| word.set(*value));
        extent.set((offset as u64) << 32 | key.len() as u64);
        id as u32
    }

    /// The key is empty for a number that was never given out.
    #[inline]
    pub fn key(&self, id: u32) -> &'m [Word] {
        let extent = self.extents.get(id as usize).map_or(0, Word::get);
        let offset = (extent >> 32) as usize;
        self.words.get(offset..offset + extent as u32 as usize).unwrap_or_default()
    }

    /// The key's word at `position`, or 0.
    #[inline]
    pub fn key_word(&self, id: u32, position: usize) -> u64 {
        self.key(id).get(position).map_or(0, Word::get)
    }

    /// The entry's counters. Entry 0 collects the counts of all keys that did not fit.
    pub fn values(&self, id: u32) -> &'m [Word] {
        let id = if (id as usize) < self.extents.len() { id as usize } else { 0 };
        &self.values[id * self.values_each..][..self.values_each]
    }

    pub fn ids(&self) -> Range<u32> {
        1..self.used[0].get().saturating_add(1).min(self.extents.len() as u64) as u32
    }

    pub fn is_fuller_than(&self, percent: usize) -> bool {
        let share = |room: usize| (room * percent / 100) as u64;
        self.used[0].get() >= share(self.extents.len()) || self.used[1].get() >= share(self.words.len())
    }

    pub fn overflowed(&self) -> bool {
        self.used[0].get() >= self.extents.len() as u64 || self.used[1].get() > self.words.len() as u64
    }

    /// The text's number. The empty text has the number 0.
    pub fn intern_text(&self, text: &str) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let bytes = &text.as_bytes()[..text.len().min(MAX_TEXT_BYTES)];
        let padded = |chunk: &[u8]| std::array::from_fn(|at| chunk.get(at).copied().unwrap_or(0));
        self.intern(&bytes.chunks(8).map(padded).map(u64::from_le_bytes).collect::<Vec<_>>())
    }

    pub fn text(&self, id: u32) -> String {
        let bytes = self.key(id).iter().take(MAX_TEXT_BYTES / 8).flat_map(|word| word.get().to_le_bytes());
        String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into_owned()
    }
}
