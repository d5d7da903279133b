//! What is known of each return address, without a lock, and only for as long as its module stays loaded.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use clmem_ledger::Ledger;
use clmem_report::symbols::{StackEnd, interpreter_of, pack_frame};

use super::{Rule, with_room};
use crate::linux::{self, Module, Role};

const ENTRY_BITS: u32 = 14;
const ENTRIES: usize = 1 << ENTRY_BITS;
const WAYS: usize = 4;
const MODULES: usize = 1 << 14;

/// Changes in most of its bits at each unload. It is part of every key, so another module at the same address
/// starts afresh.
static EPOCH: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn epoch() -> u64 {
    EPOCH.load(Relaxed)
}

/// The seal is made from the key and both values, so an entry that two threads tore is simply a miss.
#[repr(align(32))]
struct Entry {
    seal: AtomicU64,
    rule: AtomicU64,
    frame: AtomicU64,
}

impl Entry {
    fn clear(&self) {
        [&self.seal, &self.rule, &self.frame].iter().for_each(|word| word.store(0, Relaxed));
    }
}

#[inline(always)]
fn seal(key: u64, rule: u64, frame: u64) -> u64 {
    key ^ rule.wrapping_mul(0xff51_afd7_ed55_8ccd) ^ frame.wrapping_mul(0xc4ce_b9fe_1a85_ec53)
}

pub struct FrameCache {
    entries: &'static [Entry; ENTRIES],
    /// By the ledger's module number: the address at which an unload is being watched for.
    watched: &'static [AtomicUsize; MODULES],
}

impl FrameCache {
    pub fn new() -> FrameCache {
        // SAFETY: zeros are valid atomics.
        unsafe { FrameCache { entries: linux::sparse_table(), watched: linux::sparse_table() } }
    }

    #[inline(always)]
    fn way(&self, pc: usize, way: usize) -> &Entry {
        &self.entries[((pc as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ENTRY_BITS)) as usize ^ way]
    }

    /// The rule and the packed frame for a return address on this thread's stack.
    #[inline(always)]
    pub fn get(&self, ledger: &Ledger, pc: usize, epoch: u64) -> (Rule, u64) {
        self.read(pc, epoch, 0).unwrap_or_else(|| self.get_slowly(ledger, pc, epoch))
    }

    #[inline(always)]
    fn read(&self, pc: usize, epoch: u64, way: usize) -> Option<(Rule, u64)> {
        let entry = self.way(pc, way);
        let (rule, frame) = (entry.rule.load(Relaxed), entry.frame.load(Relaxed));
        (entry.seal.load(Relaxed) == seal(pc as u64 ^ epoch, rule, frame)).then_some((Rule(rule), frame))
    }

    #[inline(never)]
    fn get_slowly(&self, ledger: &Ledger, pc: usize, epoch: u64) -> (Rule, u64) {
        if let Some(found) = (1..WAYS).find_map(|way| self.read(pc, epoch, way)) {
            return found;
        }
        with_room(|| self.learn(ledger, pc, epoch))
    }

    fn learn(&self, ledger: &Ledger, pc: usize, epoch: u64) -> (Rule, u64) {
        // Generated code has no module. The walk ends there, wherever the address leads later.
        let Some(module) = Module::containing(pc - 1) else {
            return self.keep(pc, epoch, Rule::default(), StackEnd::GeneratedCode as u64);
        };
        // SAFETY: the module has a frame on this thread's stack, so it stays loaded.
        let (rule, number) = unsafe { (Rule::find(&module, pc), self.number_of(ledger, &module, epoch)) };
        let rule = if module.role == Role::Other { rule } else { rule.hidden() };
        let is_interpreter = interpreter_of(&ledger.module_details(number).path).is_some();
        let rule = if is_interpreter { rule.in_interpreter() } else { rule };
        // One byte back is inside the call instruction, and so on the calling line.
        let frame = pack_frame(number, (pc - 1 - module.base) as u64);
        if self.will_hear_of_unload(&module, number) {
            self.keep(pc, epoch, rule, frame)
        } else {
            (rule.fleeting(), frame)
        }
    }

    /// Naming a module can mean reading /proc/self/maps, so its number is kept too, under an address that no call
    /// returns to. It holds until another module is loaded: a destructor can still call once the epoch has ended.
    ///
    /// # Safety
    /// The module stays loaded.
    unsafe fn number_of(&self, ledger: &Ledger, module: &Module, epoch: u64) -> u32 {
        let (header, loads) = (module.span().start, if module.is_permanent() { 0 } else { linux::loads_so_far() });
        let way = (0..WAYS).find_map(|way| Some((way, self.read(header, epoch, way)?)));
        if let Some((_, (_, kept))) = way.filter(|(_, (_, kept))| kept >> 32 == loads) {
            return kept as u32;
        }
        way.inspect(|&(way, _)| self.way(header, way).clear());
        // SAFETY: the caller's promise.
        let number = ledger.module(&unsafe { module.identity() });
        self.keep(header, epoch, Rule::default().hidden(), loads << 32 | u64::from(number));
        number
    }

    fn keep(&self, pc: usize, epoch: u64, rule: Rule, frame: u64) -> (Rule, u64) {
        let is_free = |&way: &usize| {
            let entry = self.way(pc, way);
            let key = seal(entry.seal.load(Relaxed), entry.rule.load(Relaxed), entry.frame.load(Relaxed));
            // An entry of an earlier epoch does not unseal to a user-space address.
            key == 0 || (key ^ epoch) >> 47 != 0
        };
        let entry = self.way(pc, (0..WAYS).find(is_free).unwrap_or(pc % WAYS));
        entry.rule.store(rule.0, Relaxed);
        entry.frame.store(frame, Relaxed);
        entry.seal.store(seal(pc as u64 ^ epoch, rule.0, frame), Relaxed);
        (rule, frame)
    }

    fn will_hear_of_unload(&self, module: &Module, number: u32) -> bool {
        extern "C" fn unloaded(watched: &'static AtomicUsize) {
            watched.store(0, Relaxed);
            EPOCH.fetch_add(0xd6e8_feb8_6659_fd93, Relaxed);
            crate::process::existing().inspect(|process| process.ledger.note_unload());
        }
        let Some(watched) = self.watched.get(number as usize) else { return false };
        if module.is_permanent() || watched.load(Relaxed) == module.base {
            return true;
        }
        // SAFETY: the module is loaded, as above.
        let is_watched = unsafe { module.on_unload(unloaded, watched) };
        watched.store(if is_watched { module.base } else { 0 }, Relaxed);
        is_watched
    }
}
