//! Facts about kernels that every launch reads, so that no lock may guard them.
//!
//! Nothing here is ever freed, and a place that is given up goes to the next handle that comes by. So a reader that races
//! with the release of its own kernel gets another kernel's words, and never freed memory.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use once_cell::race::OnceBox;

const ROOT_BITS: u32 = 10;
const BRANCH_BITS: u32 = 2;
const CHUNK_WORDS: usize = 8;

#[derive(Default)]
struct Place<T> {
    /// This is 0 while the place is free.
    handle: AtomicU64,
    value: T,
    below: [OnceBox<Place<T>>; 1 << BRANCH_BITS],
}

/// A hash trie from handles to values that are made of atomics.
pub struct HandleMap<T> {
    roots: [OnceBox<Place<T>>; 1 << ROOT_BITS],
}

impl<T: Default> Default for HandleMap<T> {
    fn default() -> Self {
        HandleMap::new()
    }
}

impl<T: Default> HandleMap<T> {
    pub const fn new() -> Self {
        HandleMap { roots: [const { OnceBox::new() }; _] }
    }

    /// Follows the handle's path to the first place that `is_it`. `open` gives the place behind a link, or ends the walk.
    #[inline(always)]
    fn walk(
        &self,
        handle: u64,
        open: impl Fn(&OnceBox<Place<T>>) -> Option<&Place<T>>,
        is_it: impl Fn(&Place<T>) -> bool,
    ) -> Option<&Place<T>> {
        let mut hash = handle.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(ROOT_BITS);
        let mut place = open(&self.roots[hash as usize % (1 << ROOT_BITS)])?;
        while !is_it(place) {
            hash = hash.rotate_left(BRANCH_BITS);
            place = open(&place.below[hash as usize % (1 << BRANCH_BITS)])?;
        }
        Some(place)
    }

    #[inline(always)]
    fn find(&self, handle: u64) -> Option<&Place<T>> {
        self.walk(handle, OnceBox::get, |place| place.handle.load(Acquire) == handle).filter(|_| handle != 0)
    }

    #[inline(always)]
    pub fn get(&self, handle: u64) -> Option<&T> {
        self.find(handle).map(|place| &place.value)
    }

    /// The value may be left over from any earlier handle. Threads that add one handle at once may each get a place.
    pub fn get_or_add(&self, handle: u64) -> Option<&T> {
        let take = |place: &Place<T>| place.handle.compare_exchange(0, handle, AcqRel, Relaxed).is_ok();
        let add = || self.walk(handle, |link| Some(link.get_or_init(Box::default)), take);
        self.find(handle).or_else(|| add().filter(|_| handle != 0)).map(|place| &place.value)
    }

    pub fn remove(&self, handle: u64) {
        self.find(handle).inspect(|place| place.handle.store(0, Release));
    }
}

/// A list of words that grows as it is written.
#[derive(Default)]
pub struct WordList {
    words: [AtomicU64; CHUNK_WORDS],
    rest: OnceBox<WordList>,
}

impl WordList {
    #[inline(always)]
    pub fn set(&self, index: usize, word: u64) {
        match self.words.get(index) {
            Some(place) => place.store(word, Relaxed),
            None => self.set_further(index, word),
        }
    }

    #[inline(never)]
    fn set_further(&self, index: usize, word: u64) {
        let chunk = (0..index / CHUNK_WORDS).fold(self, |chunk, _| chunk.rest.get_or_init(Box::default));
        chunk.words[index % CHUNK_WORDS].store(word, Relaxed);
    }

    /// Visits each word that is not 0, with its index.
    #[inline(always)]
    pub fn each(&self, mut visit: impl FnMut(usize, u64)) {
        let (mut next, mut first) = (Some(self), 0);
        while let Some(chunk) = next {
            for (at, word) in chunk.words.iter().enumerate() {
                if let word @ 1.. = word.load(Relaxed) {
                    visit(first + at, word);
                }
            }
            (next, first) = (chunk.rest.get(), first + CHUNK_WORDS);
        }
    }

    pub fn clear(&self) {
        self.each(|index, _| self.set(index, 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_keep_their_own_handles_while_places_are_reused() {
        let map = HandleMap::<AtomicU64>::new();
        let work = |thread: u64| {
            for round in 0..4 {
                let handles = || (1..5000).map(move |at| (at + 5000 * round) << 8 | thread << 4);
                handles().for_each(|handle| map.get_or_add(handle).unwrap().store(handle, Relaxed));
                assert!(handles().all(|handle| map.get(handle).unwrap().load(Relaxed) == handle));
                handles().for_each(|handle| map.remove(handle));
                assert!(handles().all(|handle| map.get(handle).is_none()));
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
        assert!(map.get(0).is_none() && map.get_or_add(0).is_none());
    }

    #[test]
    fn a_list_grows_to_any_index() {
        let (list, mut seen) = (WordList::default(), Vec::new());
        [(40, 3), (0, 1), (8, 2)].into_iter().for_each(|(index, word)| list.set(index, word));
        list.each(|index, word| seen.push((index, word)));
        assert_eq!(seen, [(0, 1), (8, 2), (40, 3)]);
        list.clear();
        list.each(|index, _| panic!("{index} is left"));
    }
}
