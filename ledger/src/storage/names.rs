//! A lock-free table of names that forgets unused ones when it needs their room. Labels and scopes each have one.
//!
//! A long run can therefore name each of its steps, up to two billion names in all. The name that has been unused
//! for longest is evicted first. A name's number combines its slot with the slot's generation, so a number that is kept
//! after the eviction finds no name, and never another's. An LRU crate would need a lock and the heap.

use super::fields::{Uncarved, Word};
use super::layout::NameSlot;
use super::wait::WaitBudget;

/// A new name takes the first empty slot among this many, or else that of the name which has been unused for longest.
const WINDOW: usize = 128;
/// A slot's count of users has this value while a thread is giving the slot a new name.
const FILLING: u32 = 1 << 31;

// The table's counters.
const MADE: usize = 0;
const FORGOTTEN: usize = 1;
const LONGEST_PROBE: usize = 2;

/// Whether a name that has no users may be forgotten.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Eviction {
    Allowed,
    /// It is evicted only if no other name in the window can be.
    LastResort,
    Forbidden,
}

#[derive(Clone, Copy)]
pub struct NameTable<'m> {
    counters: &'m [Word],
    /// A key is a hash that stands for the name. It is 0 in a slot that has never been used.
    keys: &'m [Word],
    slots: &'m [NameSlot],
    generations: u32,
    /// How far a name may lie from the slot that its key selects.
    reach: usize,
    is_read_only: bool,
}

enum Choice {
    /// The slot at this distance from the one that the key selects.
    Slot(usize),
    /// Another thread is filling a slot nearby, perhaps with the same name.
    LookAgain,
    Full,
}

impl<'m> NameTable<'m> {
    /// `size` is a power of two. The numbers stay below 2 to the power of `bits`.
    pub fn carve(block: &mut Uncarved<'m>, size: usize, reach: usize, bits: u32) -> Option<Self> {
        let generations = 1 << (bits - size.ilog2());
        Some(NameTable {
            counters: block.take(3)?,
            keys: block.take(size)?,
            slots: block.take(size)?,
            generations,
            reach,
            is_read_only: false,
        })
    }

    /// A view whose `retain` and `release` count no users.
    pub fn read_only(&self) -> Self {
        NameTable { is_read_only: true, ..*self }
    }

    pub fn slot_of(&self, number: u32) -> usize {
        number as usize & (self.slots.len() - 1)
    }

    fn number_of(&self, slot: usize) -> u32 {
        self.slots[slot].generation.acquire() << self.slots.len().ilog2() | slot as u32
    }

    /// False once the name has been forgotten. A slot can be refilled at any time, so ask after reading its data.
    pub fn is_current(&self, number: u32) -> bool {
        self.number_of(self.slot_of(number)) == number
    }

    fn probe(&self, key: u64, distance: usize) -> usize {
        ((key >> (64 - self.slots.len().ilog2())) as usize + distance) & (self.slots.len() - 1)
    }

    fn find(&self, key: u64) -> Option<usize> {
        let distances = 0..=self.counters[LONGEST_PROBE].acquire() as usize;
        let keys = distances.map(|distance| self.probe(key, distance)).map(|slot| (slot, self.keys[slot].acquire()));
        keys.take_while(|&(_, other)| other != 0).find(|&(_, other)| other == key).map(|(slot, _)| slot)
    }

    /// Makes the caller a user of the name with this key, which must not be 0. Returns `None` if there is no room.
    ///
    /// For a new name, `fill` is called with its slot, which may still hold the data of an evicted name.
    pub fn acquire(&self, key: u64, eviction: impl Fn(usize) -> Eviction, fill: impl FnOnce(usize)) -> Option<u32> {
        let mut budget = WaitBudget::default();
        loop {
            let found = self.find(key);
            if let Some(slot) = found {
                if self.add_user(slot, || self.keys[slot].get() == key) {
                    self.slots[slot].last_used.set(self.counters[MADE].get());
                    return Some(self.number_of(slot));
                }
                // Another thread is filling the slot. If it takes too long, the name gets a second slot.
                if budget.wait() {
                    continue;
                }
            }
            let distance = match self.choose(key, &eviction, &mut budget) {
                Choice::Slot(distance) => distance,
                Choice::LookAgain => continue,
                Choice::Full => return None,
            };
            let at = self.probe(key, distance);
            let slot = &self.slots[at];
            if slot.users.compare_exchange(0, FILLING).is_err() {
                continue;
            }
            if self.eviction_of(at, &eviction) == Eviction::Forbidden || self.find(key) != found {
                slot.users.publish(0);
                continue;
            }
            self.counters[LONGEST_PROBE].raise_to(distance as u64);
            if self.keys[at].swap(key) != 0 {
                self.counters[FORGOTTEN].add_shared(1);
            }
            slot.generation.add_shared(1);
            let made = self.counters[MADE].add_shared(1) + 1;
            slot.made.set(made);
            slot.last_used.set(made);
            fill(at);
            slot.users.publish(1);
            return Some(self.number_of(at));
        }
    }

    /// A slot whose generations have run out is never evicted, because its numbers would repeat.
    fn eviction_of(&self, slot: usize, eviction: impl Fn(usize) -> Eviction) -> Eviction {
        if self.slots[slot].generation.get() + 1 >= self.generations { Eviction::Forbidden } else { eviction(slot) }
    }

    fn choose(&self, key: u64, eviction: impl Fn(usize) -> Eviction, budget: &mut WaitBudget) -> Choice {
        let mut best: Option<((Eviction, u64), usize)> = None;
        for distance in 0..self.reach {
            if distance % WINDOW == 0 && best.is_some() {
                break;
            }
            let at = self.probe(key, distance);
            let (users, last_used) = (self.slots[at].users.acquire(), self.slots[at].last_used.get());
            if users == FILLING && budget.wait() {
                return Choice::LookAgain;
            }
            if users != 0 || best.is_some_and(|(rank, _)| rank <= (Eviction::Allowed, last_used)) {
                continue;
            }
            if self.keys[at].acquire() == 0 {
                return Choice::Slot(distance);
            }
            let rank = (self.eviction_of(at, &eviction), last_used);
            if rank.0 != Eviction::Forbidden && best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, distance));
            }
        }
        best.map_or(Choice::Full, |(_, distance)| Choice::Slot(distance))
    }

    fn add_user(&self, slot: usize, is_the_name: impl FnOnce() -> bool) -> bool {
        let users = &self.slots[slot].users;
        if users.update(|count| if count == FILLING { None } else { Some(count + 1) }).is_err() {
            return false;
        }
        let is_the_name = is_the_name();
        if !is_the_name {
            users.add_shared(u32::MAX);
        }
        is_the_name
    }

    /// Adds a user to a number. False if its name has been forgotten.
    pub fn retain(&self, number: u32) -> bool {
        if self.is_read_only {
            return self.is_current(number);
        }
        self.add_user(self.slot_of(number), || self.is_current(number))
    }

    pub fn release(&self, number: u32) {
        if !self.is_read_only {
            self.slots[self.slot_of(number)].users.add_shared(u32::MAX);
        }
    }

    pub fn forgotten(&self) -> u64 {
        self.counters[FORGOTTEN].get()
    }

    pub fn used_slots(&self) -> impl Iterator<Item = usize> {
        // Even reading a page of shared memory allocates it, so an empty table is not scanned.
        let end = if self.counters[MADE].get() == 0 { 0 } else { self.keys.len() };
        (0..end).filter(|&slot| self.keys[slot].get() != 0)
    }

    /// Every name's number, from the oldest to the newest.
    pub fn numbers(&self) -> Vec<u32> {
        let filled = self.used_slots().filter(|&slot| self.slots[slot].users.acquire() != FILLING);
        let mut numbers: Vec<_> = filled.map(|slot| (self.slots[slot].made.get(), self.number_of(slot))).collect();
        numbers.sort_unstable();
        numbers.into_iter().map(|(_, number)| number).collect()
    }
}
