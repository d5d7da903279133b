//! Remembers whole walks, because a loop makes the same call from the same stack again and again.
//!
//! A walk depends only on where it starts and on the words that it reads. If those still hold the same values,
//! it would give the same site. Checking them takes independent loads, where walking takes dependent ones.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering, fence};

use super::rules::Registers;
use crate::arch::ADDRESS_BITS;
use crate::heap::sparse_table;

const ENTRY_BITS: u32 = 10;
/// The number of walks that are kept for one call at one depth. An interpreter gets there by several paths.
const WAYS: usize = 8;
const MAX_READS: usize = 120;
/// Each read is packed into one word. The low bits are the value, and the rest is its distance from the stack pointer.
const VALUE_BITS: u32 = ADDRESS_BITS;
const VALUE_MASK: u64 = (1 << VALUE_BITS) - 1;

/// What a walk starts from, apart from the frame pointer.
#[derive(Clone, Copy)]
pub(super) struct WalkStart {
    pub at: Registers,
    pub stack_end: usize,
    /// The call and the unload epoch.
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

    /// `address` is 0 for the frame pointer that the walk started with.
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
struct KeptWalk {
    version: AtomicU64,
    /// This is not part of the entry. For walks whose first way this is, it says in which way the last one was found.
    likeliest_way: AtomicUsize,
    pc: AtomicU64,
    sp: AtomicU64,
    /// Zero if the walk did not depend on it.
    bp: AtomicU64,
    tag: AtomicU64,
    site: AtomicU64,
    count: AtomicU64,
    reads: [AtomicU64; MAX_READS],
}

impl KeptWalk {
    /// # Safety
    /// The stack is readable from the start's `sp` to its end.
    #[inline(always)]
    unsafe fn recall(&self, WalkStart { at, stack_end, tag }: WalkStart) -> Option<u32> {
        let get = |word: &AtomicU64| word.load(Ordering::Relaxed);
        let version = self.version.load(Ordering::Acquire);
        if get(&self.pc) != at.pc as u64 || get(&self.sp) != at.sp as u64 || get(&self.tag) != tag {
            return None;
        }
        let bp = get(&self.bp);
        if bp != 0 && bp != at.bp as u64 {
            return None;
        }
        let words_on_stack = (stack_end - at.sp) / 8;
        for read in self.reads.get(..get(&self.count) as usize)?.iter().map(get) {
            let distance = (read >> VALUE_BITS) as usize;
            if distance >= words_on_stack {
                return None;
            }
            // SAFETY: the distance has been checked, so even an entry that is being written cannot lead off the stack.
            if unsafe { (at.sp as *const u64).add(distance).read_volatile() } != read & VALUE_MASK {
                return None;
            }
        }
        let site = get(&self.site) as u32;
        fence(Ordering::Acquire);
        (get(&self.version) == version & !1).then_some(site)
    }
}

pub struct Memo(&'static [KeptWalk; 1 << ENTRY_BITS]);

impl Memo {
    pub fn new() -> Memo {
        // SAFETY: zeros are valid atomics.
        Memo(unsafe { sparse_table() })
    }

    #[inline(always)]
    fn entry(&self, at: Registers, way: usize) -> &KeptWalk {
        let hash = (at.pc.wrapping_add(at.sp) as u32).wrapping_mul(0x9e37_79b9) >> (32 - ENTRY_BITS);
        &self.0[hash as usize ^ (way % WAYS)]
    }

    /// # Safety
    /// The stack is readable from the start's `sp` to its end.
    #[inline(always)]
    pub(super) unsafe fn recall_likeliest(&self, start: WalkStart) -> Option<u32> {
        // SAFETY: this function requires the same readable stack as `KeptWalk::recall`.
        unsafe { self.entry(start.at, self.entry(start.at, 0).likeliest_way.load(Ordering::Relaxed)).recall(start) }
    }

    /// # Safety
    /// As for `recall_likeliest`.
    #[inline(always)]
    pub(super) unsafe fn recall(&self, start: WalkStart) -> Option<u32> {
        let likeliest = &self.entry(start.at, 0).likeliest_way;
        let first = likeliest.load(Ordering::Relaxed);
        (first..first + WAYS).find_map(|way| {
            // SAFETY: this function requires the same readable stack as `KeptWalk::recall`.
            let site = unsafe { self.entry(start.at, way).recall(start) }?;
            if way != first {
                likeliest.store(way % WAYS, Ordering::Relaxed);
            }
            Some(site)
        })
    }

    pub(super) fn keep(&self, WalkStart { at, tag, .. }: WalkStart, trail: &Trail, site: u32) {
        let version_of = |way| self.entry(at, way).version.load(Ordering::Relaxed);
        // The way that has been written least often: an empty one, or else each in turn.
        let entry = self.entry(at, (0..WAYS).min_by_key(|&way| version_of(way)).unwrap_or(0));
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
        set(&entry.site, site.into());
        set(&entry.count, reads.len() as u64);
        entry.reads.iter().zip(reads).for_each(|(word, &read)| set(word, read));
        entry.version.store(version + 2, Ordering::Release);
    }
}
