//! Captures the caller's stack in a few nanoseconds a frame, with or without frame pointers.
//!
//! Each return address is looked up in `.eh_frame` once. What is kept is a one-word rule for reaching the
//! next frame, and the address as a module and an offset, which stays true after the module is unloaded.

mod cache;
mod memo;
mod rules;

use std::mem::MaybeUninit;
use std::ops::Range;

use clmem_ledger::live::Ledger;
use clmem_ledger::settings::MAX_STACK_DEPTH;

use crate::linux::{self, Module, Role};
use crate::thread::{self, Thread};
use cache::FrameCache;
use memo::{Memo, Start, Trail};
use rules::Rule;

/// clmem's and the loader's frames are stepped over, but not without end.
const MAX_HIDDEN_FRAMES: usize = 32;

#[derive(Clone, Copy)]
pub struct Registers {
    pc: usize,
    sp: usize,
    bp: usize,
    /// Where on the stack `bp` was read from; 0 if it was not.
    bp_address: usize,
}

impl Registers {
    #[inline(always)]
    pub fn here() -> Registers {
        let (pc, sp, bp);
        // SAFETY: it only reads registers.
        unsafe {
            std::arch::asm!("mov rcx, rsp", "mov rdx, rbp", "lea rax, [rip]",
                out("rax") pc, out("rcx") sp, out("rdx") bp, options(nomem, nostack, preserves_flags));
        }
        Registers { pc, sp, bp, bp_address: 0 }
    }

    /// The end of the memory that a walk from here may read.
    #[inline]
    fn stack_end(&self, thread: &Thread) -> usize {
        if thread.stack.get().1 == 0 {
            thread.stack.set(linux::stack_bounds());
        }
        let (start, end) = thread.stack.get();
        // On a coroutine's or a signal's stack the end is unknown.
        if (start..end).contains(&self.sp) { end } else { 0 }
    }
}

pub struct Unwinder {
    depth: usize,
    cache: FrameCache,
    memo: Memo,
    own_code: Range<usize>,
}

impl Unwinder {
    pub fn new(depth: usize) -> Unwinder {
        Unwinder {
            depth: depth.min(MAX_STACK_DEPTH),
            cache: FrameCache::new(),
            memo: Memo::new(),
            own_code: Module::own().map(|own| own.span()).unwrap_or_default(),
        }
    }

    /// The site of the stack above `at`, which is a frame that is still running on this thread.
    #[inline(always)]
    pub fn site(&self, ledger: &Ledger, thread: &Thread, call_text: u32, mut at: Registers) -> u32 {
        // Beyond known bounds, only the tables of clmem and the loader are trusted: that reaches the caller.
        let (depth, stack_end) = match at.stack_end(thread) {
            0 => (1, usize::MAX),
            end => (self.depth, end),
        };
        let epoch = cache::epoch();
        // Out to the caller, whose address tells one call in a function from the next.
        while self.own_code.contains(&at.pc) {
            // SAFETY: the rule is for `at`, and the stack is mapped from there to its end.
            let caller = unsafe { self.cache.get(ledger, at.pc, epoch).0.step(at, stack_end, |_, _| {}) };
            let Some(caller) = caller else { break };
            at = Registers { bp_address: 0, ..caller };
        }
        let start = Start { at, stack_end, tag: epoch ^ u64::from(call_text) ^ (depth as u64) << 32 };
        // SAFETY: as above.
        let recalled = if stack_end == usize::MAX { None } else { unsafe { self.memo.recall(start) } };
        recalled.unwrap_or_else(|| self.walk(ledger, start, call_text, depth, epoch))
    }

    #[inline(never)]
    fn walk(&self, ledger: &Ledger, start: Start, call_text: u32, depth: usize, epoch: u64) -> u32 {
        let mut key = [MaybeUninit::<u64>::uninit(); MAX_STACK_DEPTH + 1];
        key[0].write(u64::from(call_text));
        let (mut at, mut trail, mut kept) = (start.at, Trail::from(start.at.sp), 0);
        for _ in 0..depth + MAX_HIDDEN_FRAMES {
            let (rule, frame) = self.cache.get(ledger, at.pc, epoch);
            if rule.is_fleeting() {
                trail.spoil();
            }
            if !rule.is_hidden() {
                kept += 1;
                key[kept].write(frame);
            }
            // SAFETY: the rule is for `at`, and the stack is mapped from there to its end.
            let step = || unsafe { rule.step(at, start.stack_end, |address, value| trail.note(address, value)) };
            let Some(caller) = (kept < depth).then(step).flatten() else { break };
            at = caller;
        }
        // SAFETY: the first `kept + 1` words were written above.
        let site = ledger.site(unsafe { std::slice::from_raw_parts(key.as_ptr().cast(), kept + 1) });
        self.memo.keep(start, &trail, site);
        site
    }
}

/// The module that called into clmem. Slow, but it needs no ledger.
#[inline(never)]
pub fn calling_module() -> Option<Module> {
    let mut at = Registers::here();
    let stack_end = Some(at.stack_end(thread::current())).filter(|&end| end != 0).unwrap_or(usize::MAX);
    for _ in 0..MAX_HIDDEN_FRAMES {
        let module = Module::containing(at.pc - 1)?;
        if module.role != Role::Clmem {
            return Some(module);
        }
        // SAFETY: the module has a frame on this stack, so it is loaded, and the rule is for `at`.
        at = unsafe { Rule::find(&module, at.pc).step(at, stack_end, |_, _| {}) }?;
    }
    None
}
