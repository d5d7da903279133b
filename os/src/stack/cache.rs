//! Remembers the rule and the frame for each return address. It takes no lock, and forgets all when a module is unloaded.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::room::with_room;
use super::rules::{RuleFlags, UnwindRule};
use crate::arch::ADDRESS_BITS;
use crate::heap::sparse_table;
use crate::modules::{LoadedModule, Loading, Module, Purpose, Role, loads_so_far};

/// Where stacks are stored, and what the unwinder needs to know about it.
pub trait SiteTable {
    /// The last word of a stack that leads into code outside every module.
    const GENERATED_CODE: u64;
    /// The last word of a stack that is not the thread's own.
    const FOREIGN_STACK: u64;

    /// Gives a module a number.
    fn add_module(&self, path: String, build_id: Option<&[u8]>) -> u32;
    /// This is asked for each new return address, while `image` is on the stack.
    fn is_interpreter(&self, module: u32, image: LoadedModule) -> bool;
    /// The word that stands for an offset in a module.
    fn frame_word(&self, module: u32, offset: u64) -> u64;
    /// The word that stands for the function that was called.
    fn call_word(&self) -> u64;
    /// The least and the most frames to keep. Between the two, a walk ends once it has met an interpreter.
    fn depth(&self) -> (usize, usize);
    /// Gives a site a number. The key is the call's word, and then each frame's from the innermost.
    fn add_site(&self, key: &[u64]) -> u32;
}

const ENTRY_BITS: u32 = 14;
const ENTRIES: usize = 1 << ENTRY_BITS;
const WAYS: usize = 4;

/// Changes in most of its bits at each unload. It is part of every key, so another module at the same address
/// starts afresh.
static EPOCH: AtomicU64 = AtomicU64::new(0);

static ON_UNLOAD: OnceLock<fn()> = OnceLock::new();

fn end_epoch() {
    EPOCH.fetch_add(0xd6e8_feb8_6659_fd93, Relaxed);
    ON_UNLOAD.get().inspect(|on_unload| on_unload());
}

#[inline(always)]
pub fn epoch() -> u64 {
    EPOCH.load(Relaxed)
}

/// The checksum is made from the key and both values, so an entry that two threads wrote at once is simply a miss.
#[repr(align(32))]
struct CachedFrame {
    checksum: AtomicU64,
    rule: AtomicU64,
    frame: AtomicU64,
}

impl CachedFrame {
    fn clear(&self) {
        [&self.checksum, &self.rule, &self.frame].iter().for_each(|word| word.store(0, Relaxed));
    }
}

#[inline(always)]
fn checksum(key: u64, rule: u64, frame: u64) -> u64 {
    key ^ rule.wrapping_mul(0xff51_afd7_ed55_8ccd) ^ frame.wrapping_mul(0xc4ce_b9fe_1a85_ec53)
}

pub struct FrameCache(&'static [CachedFrame; ENTRIES]);

impl FrameCache {
    pub fn new(on_unload: fn()) -> FrameCache {
        let _ = ON_UNLOAD.set(on_unload);
        // SAFETY: zeros are valid atomics.
        FrameCache(unsafe { sparse_table() })
    }

    #[inline(always)]
    fn way(&self, pc: usize, way: usize) -> &CachedFrame {
        &self.0[((pc as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ENTRY_BITS)) as usize ^ way]
    }

    /// The rule and the packed frame for a return address on this thread's stack.
    #[inline(always)]
    pub fn get(&self, table: &impl SiteTable, pc: usize, epoch: u64) -> (UnwindRule, u64) {
        self.read(pc, epoch, 0).unwrap_or_else(|| self.get_slowly(table, pc, epoch))
    }

    #[inline(always)]
    fn read(&self, pc: usize, epoch: u64, way: usize) -> Option<(UnwindRule, u64)> {
        let entry = self.way(pc, way);
        let (rule, frame) = (entry.rule.load(Relaxed), entry.frame.load(Relaxed));
        (entry.checksum.load(Relaxed) == checksum(pc as u64 ^ epoch, rule, frame)).then_some((UnwindRule(rule), frame))
    }

    #[inline(never)]
    fn get_slowly(&self, table: &impl SiteTable, pc: usize, epoch: u64) -> (UnwindRule, u64) {
        if let Some(found) = (1..WAYS).find_map(|way| self.read(pc, epoch, way)) {
            return found;
        }
        with_room(|| self.learn(table, pc, epoch))
    }

    fn learn<T: SiteTable>(&self, table: &T, pc: usize, epoch: u64) -> (UnwindRule, u64) {
        // Generated code has no module. The walk ends there, even if a module is later loaded at the address.
        let Some(module) = Module::containing(pc - 1) else {
            return self.keep(pc, epoch, UnwindRule::default(), T::GENERATED_CODE);
        };
        // SAFETY: the module has a frame on this thread's stack, so it stays loaded.
        let image = unsafe { module.image() };
        let (rule, number) = (UnwindRule::find(image, pc), self.number_of(table, image, epoch));
        let rule = if matches!(module.role, Role::Clmem | Role::Loader) { rule.with(RuleFlags::HIDDEN) } else { rule };
        let rule = if table.is_interpreter(number, image) { rule.with(RuleFlags::INTERPRETER) } else { rule };
        // One byte back is inside the call instruction, and so on the calling line.
        let frame = table.frame_word(number, (pc - 1 - module.base) as u64);
        let Some(loading) = Loading::of(&module, Purpose::Stacks) else {
            return (rule.with(RuleFlags::UNCACHEABLE), frame);
        };
        loading.tell_at_end(&(end_epoch as fn()));
        self.keep(pc, epoch, rule, frame)
    }

    /// Naming a module can mean reading /proc/self/maps, so its number is cached too, under the address of its ELF header.
    /// A module's destructors can still call after its unloading has ended the epoch. So the entry is good only until
    /// another module is loaded, which might take the address.
    fn number_of(&self, table: &impl SiteTable, image: LoadedModule, epoch: u64) -> u32 {
        let (header, loads) = (image.span().start, if image.is_permanent() { 0 } else { loads_so_far() });
        if let Some((way, (_, kept))) = (0..WAYS).find_map(|way| Some((way, self.read(header, epoch, way)?))) {
            if kept >> 32 == loads {
                return kept as u32;
            }
            self.way(header, way).clear();
        }
        let number = table.add_module(image.path(), image.build_id());
        self.keep(header, epoch, UnwindRule::default().with(RuleFlags::HIDDEN), loads << 32 | u64::from(number));
        number
    }

    fn keep(&self, pc: usize, epoch: u64, rule: UnwindRule, frame: u64) -> (UnwindRule, u64) {
        let is_free = |&way: &usize| {
            let entry = self.way(pc, way);
            let key = checksum(entry.checksum.load(Relaxed), entry.rule.load(Relaxed), entry.frame.load(Relaxed));
            // An entry of an earlier epoch gives a key that is no user-space address.
            key == 0 || (key ^ epoch) >> ADDRESS_BITS != 0
        };
        let entry = self.way(pc, (0..WAYS).find(is_free).unwrap_or(pc % WAYS));
        entry.rule.store(rule.0, Relaxed);
        entry.frame.store(frame, Relaxed);
        entry.checksum.store(checksum(pc as u64 ^ epoch, rule.0, frame), Relaxed);
        (rule, frame)
    }
}
