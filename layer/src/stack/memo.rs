//! Remembers whole walks, because a loop makes the same call from the same stack again and again.
//!
//! A walk depends only on where it starts and on the words that it reads. If those still hold the same values,
//! it would give the same site. Checking them takes independent loads, where walking takes dependent ones.

use std::sync::atomic::{AtomicU64, Ordering, fence};

use super::Registers;

const ENTRY_BITS: u32 = 9;
const MAX_READS: usize = 34;
/// A read is one word: the value, under the distance in words from the stack pointer.
const VALUE_BITS: u32 = 47;
const VALUE_MASK: u64 = (1 << VALUE_BITS) - 1;

/// What a walk starts from, apart from rbp.
#[derive(Clone, Copy)]
pub struct Start {
    pub at: Registers,
    pub stack_end: usize,
    /// The call's text and the unload epoch.
    pub tag: u64,
}

/// The words that one walk depended on.
pub struct Trail {
    sp: usize,
    reads: [u64; MAX_READS],
    /// Past `MAX_READS` if the walk cannot be remembered.
    count: usize,
    used_first_bp: bool,
}

impl Trail {
    #[inline]
    pub fn from(sp: usize) -> Trail {
        Trail { sp, reads: [0; MAX_READS], count: 0, used_first_bp: false }
    }

    /// `address` is 0 for the rbp that the walk started with.
    #[inline(always)]
    pub fn note(&mut self, address: usize, value: usize) {
        if address == 0 {
            self.used_first_bp = true;
            return;
        }
        let distance = (address - self.sp) as u64;
        let fits = distance.is_multiple_of(8) && (distance / 8) >> (64 - VALUE_BITS) == 0 && value as u64 <= VALUE_MASK;
        match self.reads.get_mut(self.count).filter(|_| fits) {
            Some(read) => (*read, self.count) = ((distance / 8) << VALUE_BITS | value as u64, self.count + 1),
            None => self.spoil(),
        }
    }

    #[inline]
    pub fn spoil(&mut self) {
        self.count = MAX_READS + 1;
    }
}

/// A sequence lock: `version` is odd while the entry is being written.
#[repr(C, align(64))]
struct Entry {
    version: AtomicU64,
    pc: AtomicU64,
    sp: AtomicU64,
    /// Zero if the walk did not depend on it.
    bp: AtomicU64,
    tag: AtomicU64,
    site_and_count: AtomicU64,
    reads: [AtomicU64; MAX_READS],
}

pub struct Memo(Box<[Entry; 1 << ENTRY_BITS]>);

impl Memo {
    pub fn new() -> Memo {
        // SAFETY: zeros are valid atomics.
        Memo(unsafe { Box::new_zeroed().assume_init() })
    }

    #[inline(always)]
    fn entry(&self, at: Registers) -> &Entry {
        &self.0[((at.pc.wrapping_add(at.sp) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ENTRY_BITS)) as usize]
    }

    /// # Safety
    /// The stack is readable from the start's `sp` to its end.
    #[inline(always)]
    pub unsafe fn recall(&self, Start { at, stack_end, tag }: Start) -> Option<u32> {
        let get = |word: &AtomicU64| word.load(Ordering::Relaxed);
        let entry = self.entry(at);
        let version = entry.version.load(Ordering::Acquire);
        let mut differs = (get(&entry.pc) ^ at.pc as u64) | (get(&entry.sp) ^ at.sp as u64) | (get(&entry.tag) ^ tag);
        let (bp, site_and_count) = (get(&entry.bp), get(&entry.site_and_count));
        if differs | (version & 1) != 0 || (bp != 0 && bp != at.bp as u64) {
            return None;
        }
        let words_on_stack = (stack_end - at.sp) / 8;
        for read in entry.reads.get(..site_and_count as u32 as usize)?.iter().map(get) {
            let distance = (read >> VALUE_BITS) as usize;
            // SAFETY: the caller's promise. Even a torn entry cannot lead outside the stack.
            let value =
                (distance < words_on_stack).then(|| unsafe { (at.sp as *const u64).add(distance).read_volatile() })?;
            differs |= value ^ (read & VALUE_MASK);
        }
        fence(Ordering::Acquire);
        (differs == 0 && get(&entry.version) == version).then_some((site_and_count >> 32) as u32)
    }

    pub fn keep(&self, Start { at, tag, .. }: Start, trail: &Trail, site: u32) {
        let entry = self.entry(at);
        let version = entry.version.load(Ordering::Relaxed) & !1;
        let Some(reads) = trail.reads.get(..trail.count).filter(|_| !(trail.used_first_bp && at.bp == 0)) else {
            return;
        };
        if entry.version.compare_exchange(version, version + 1, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return;
        }
        fence(Ordering::Release);
        let set = |word: &AtomicU64, value: u64| word.store(value, Ordering::Relaxed);
        set(&entry.pc, at.pc as u64);
        set(&entry.sp, at.sp as u64);
        set(&entry.bp, if trail.used_first_bp { at.bp as u64 } else { 0 });
        set(&entry.tag, tag);
        set(&entry.site_and_count, u64::from(site) << 32 | reads.len() as u64);
        entry.reads.iter().zip(reads).for_each(|(word, &read)| set(word, read));
        entry.version.store(version + 2, Ordering::Release);
    }
}
