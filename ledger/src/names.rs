//! A table of names that forgets those which nobody uses, once it needs their room. Labels and scopes each have one.
//!
//! A name's number is its slot and that slot's generation. No number is given out twice, so one that has been kept
//! for too long finds no name, and never another's. The table takes no lock.

use super::layout::{Block, NameSlot, Word};
use super::lock::Patience;

/// A new name takes the first empty slot among this many, or else that of the name which has been unused for longest.
const WINDOW: usize = 128;
/// In a slot's count of users, it says that one thread is giving the slot a new name.
const FILLING: u32 = 1 << 31;

// The table's counters.
const MADE: usize = 0;
const FORGOTTEN: usize = 1;
const LONGEST_PROBE: usize = 2;

/// Whether a name that has no users may be forgotten.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    None,
    /// It goes only if no other in the window can.
    Slight,
    Strict,
}

pub struct Names<'m> {
    counters: &'m [Word],
    /// A key is a hash that stands for the name. It is 0 in a slot that has never been used.
    keys: &'m [Word],
    slots: &'m [NameSlot],
    generations: u32,
    /// How far from its own slot a name may lie.
    reach: usize,
}

enum Choice {
    Slot {
        distance: usize,
    },
    /// Another thread is filling a slot nearby, perhaps with the same name.
    LookAgain,
    Full,
}

impl<'m> Names<'m> {
    /// `size` is a power of two. The numbers stay below 2 to the power of `bits`.
    pub fn carve(block: &mut Block<'m>, size: usize, reach: usize, bits: u32) -> Option<Self> {
        let generations = 1 << (bits - size.ilog2());
        Some(Names { counters: block.take(3)?, keys: block.take(size)?, slots: block.take(size)?, generations, reach })
    }

    pub fn slot_of(&self, number: u32) -> usize {
        number as usize & (self.slots.len() - 1)
    }

    fn number_of(&self, slot: usize) -> u32 {
        self.slots[slot].generation.acquire() << self.slots.len().ilog2() | slot as u32
    }

    /// False once the name has been forgotten. Ask after reading whatever belongs to its slot.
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

    /// Makes the caller a user of the name with this key, which is not 0. For a new name `fill` is given the slot, and
    /// finds there whatever the forgotten name has left. `None` if every name within reach is in use.
    pub fn acquire(&self, key: u64, need: impl Fn(usize) -> Need, fill: impl FnOnce(usize)) -> Option<u32> {
        let mut patience = Patience::default();
        loop {
            let found = self.find(key);
            if let Some(slot) = found {
                if self.add_user(slot, || self.keys[slot].get() == key) {
                    self.slots[slot].last_used.set(self.counters[MADE].get());
                    return Some(self.number_of(slot));
                }
                // If the thread that fills it is paused, the name gets a second slot.
                if patience.wait() {
                    continue;
                }
            }
            let distance = match self.choose(key, &need, &mut patience) {
                Choice::Slot { distance } => distance,
                Choice::LookAgain => continue,
                Choice::Full => return None,
            };
            let at = self.probe(key, distance);
            let slot = &self.slots[at];
            if slot.users.compare_exchange(0, FILLING).is_err() {
                continue;
            }
            if self.is_needed(at, &need) == Need::Strict || self.find(key) != found {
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

    fn is_needed(&self, slot: usize, need: impl Fn(usize) -> Need) -> Need {
        if self.slots[slot].generation.get() + 1 >= self.generations { Need::Strict } else { need(slot) }
    }

    fn choose(&self, key: u64, need: impl Fn(usize) -> Need, patience: &mut Patience) -> Choice {
        let mut best: Option<((Need, u64), usize)> = None;
        for distance in 0..self.reach {
            if distance % WINDOW == 0 && best.is_some() {
                break;
            }
            let at = self.probe(key, distance);
            let (users, last_used) = (self.slots[at].users.acquire(), self.slots[at].last_used.get());
            if users == FILLING && patience.wait() {
                return Choice::LookAgain;
            }
            if users != 0 || best.is_some_and(|(rank, _)| rank <= (Need::None, last_used)) {
                continue;
            }
            if self.keys[at].acquire() == 0 {
                return Choice::Slot { distance };
            }
            let rank = (self.is_needed(at, &need), last_used);
            if rank.0 != Need::Strict && best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, distance));
            }
        }
        best.map_or(Choice::Full, |(_, distance)| Choice::Slot { distance })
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
        self.add_user(self.slot_of(number), || self.is_current(number))
    }

    pub fn release(&self, number: u32) {
        self.slots[self.slot_of(number)].users.add_shared(u32::MAX);
    }

    pub fn forgotten(&self) -> u64 {
        self.counters[FORGOTTEN].get()
    }

    /// The slots that have a name.
    pub fn used_slots(&self) -> impl Iterator<Item = usize> {
        // Reading a page of shared memory allocates it, so an empty table is left alone.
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
