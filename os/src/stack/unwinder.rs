//! Walks a stack, and turns it into the number of a site.

use std::ops::Range;

use super::bounds::{self, ThreadStack};
use super::cache::{self, FrameCache, SiteTable};
use super::here::Here;
use super::memo::{Memo, Trail, WalkStart};
use super::room::{self, with_room};
use super::rules::{Registers, RuleFlags, UnwindRule};
use crate::modules::{Module, Role};

/// The frames of clmem and of loaders are stepped over, but only this many.
const MAX_HIDDEN_FRAMES: usize = 32;

pub struct Unwinder {
    cache: FrameCache,
    memo: Memo,
    own_code: Range<usize>,
}

impl Unwinder {
    /// `on_unload` is called whenever a module that was on a captured stack is unloaded. A process has one such function.
    pub fn new(on_unload: fn()) -> Unwinder {
        let own_code = Module::own().map(|own| own.span()).unwrap_or_default();
        Unwinder { cache: FrameCache::new(on_unload), memo: Memo::new(), own_code }
    }

    /// The site of the stack above `here`, which must be a frame that is still running on this thread.
    /// `call` tells apart different functions that are called from one place.
    #[inline(always)]
    pub fn site(&self, table: &impl SiteTable, stack: &ThreadStack, call: u32, here: Here) -> u32 {
        let recalled = here.caller().and_then(|at| {
            let start = WalkStart { at, stack_end: stack.end_above(at.sp)?, tag: cache::epoch() ^ u64::from(call) };
            // SAFETY: `end_above` has found the stack pointer to be on this thread's stack.
            unsafe { self.memo.recall_likeliest(start) }
        });
        recalled.unwrap_or_else(|| self.find_site(table, stack, call, here))
    }

    #[inline(never)]
    fn find_site(&self, table: &impl SiteTable, stack: &ThreadStack, call: u32, here: Here) -> u32 {
        let epoch = cache::epoch();
        let mut at = room::host_frame().or_else(|| here.caller()).unwrap_or_else(|| {
            here.learn(self.cache.get(table, here.registers().pc, epoch).0);
            here.registers()
        });
        stack.learn();
        let known_end = stack.end_above(at.sp);
        let stack_end = known_end.unwrap_or(usize::MAX);
        // The memo is keyed by the address that clmem returns to, so clmem's own frames are left behind first.
        while self.own_code.contains(&at.pc) {
            // SAFETY: this is a running frame of clmem's, whose unwind tables lead only to words on its stack.
            let caller = unsafe { self.cache.get(table, at.pc, epoch).0.step(at, stack_end, |_, _| {}) };
            let Some(caller) = caller else { break };
            at = Registers { bp_address: 0, ..caller };
        }
        let start = WalkStart { at, stack_end, tag: epoch ^ u64::from(call) };
        if known_end.is_none() {
            return self.walk(table, start, epoch, true);
        }
        // SAFETY: `end_above` has found the stack pointer to be on this thread's stack.
        unsafe { self.memo.recall(start) }.unwrap_or_else(|| with_room(|| self.walk(table, start, epoch, false)))
    }

    /// A foreign stack, such as a coroutine's, has no known end. Only the unwind tables of clmem and of the loader are
    /// trusted there, so the walk stops at their caller.
    #[inline(never)]
    fn walk<T: SiteTable>(&self, table: &T, start: WalkStart, epoch: u64, is_foreign: bool) -> u32 {
        let (least, most) = if is_foreign { (1, 1) } else { table.depth() };
        let mut trail = Trail::from(start.at.sp);
        let mut key = Vec::with_capacity(2 * least + 2);
        key.push(table.call_word());
        let (mut at, mut kept, mut has_met_interpreter) = (start.at, 0, false);
        for _ in 0..most + MAX_HIDDEN_FRAMES {
            let (rule, frame) = self.cache.get(table, at.pc, epoch);
            if rule.has(RuleFlags::UNCACHEABLE) {
                trail.spoil();
            }
            if !rule.has(RuleFlags::HIDDEN) {
                kept += 1;
                // Repeated frames are folded, or else each depth of a recursion would be a site of its own.
                if kept <= least || key.last() != Some(&frame) {
                    key.push(frame);
                }
            }
            has_met_interpreter |= rule.has(RuleFlags::INTERPRETER);
            if kept >= if has_met_interpreter { least } else { most } {
                break;
            }
            // SAFETY: `step` reads only between the stack pointer and the stack's end. On a foreign stack, only hidden
            // frames get here, and their tables are right.
            match unsafe { rule.step(at, start.stack_end, |address, value| trail.note(address, value)) } {
                Some(caller) => at = caller,
                None => break,
            }
        }
        if is_foreign && key[1..].last() != Some(&T::GENERATED_CODE) {
            key.push(T::FOREIGN_STACK);
        }
        let site = table.add_site(&key);
        if !is_foreign {
            self.memo.keep(start, &trail, site);
        }
        site
    }
}

/// The module that called into clmem. This is slow, because it uses no cache.
#[inline(never)]
pub fn calling_module() -> Option<Module> {
    let here = Here::now().registers();
    let mut at = room::host_frame().unwrap_or(here);
    let stack = bounds::of_this_thread();
    let stack_end = if stack.contains(&at.sp) { stack.end } else { usize::MAX };
    for _ in 0..MAX_HIDDEN_FRAMES {
        let module = Module::containing(at.pc - 1)?;
        if module.role != Role::Clmem {
            return Some(module);
        }
        // SAFETY: this is a running frame of clmem's, so the module is loaded and its tables lead only to the stack.
        at = unsafe { UnwindRule::find(module.image(), at.pc).step(at, stack_end, |_, _| {}) }?;
    }
    None
}
