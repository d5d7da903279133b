//! Captures the caller's stack in a few nanoseconds a frame, with or without frame pointers.
//!
//! Each return address is looked up in `.eh_frame` once. What is kept is a one-word rule for reaching the
//! next frame, and the address as a module and an offset, which stays true after the module is unloaded.

mod cache;
mod here;
mod memo;
mod rules;

use std::mem::MaybeUninit;
use std::ops::Range;

use clmem_ledger::settings::MAX_STACK_DEPTH;

use crate::dispatch::CallId;
use crate::linux::{self, Module, Role};
use crate::process::Process;
use crate::thread::{self, Thread};
use cache::FrameCache;
pub use here::Here;
use memo::{Memo, Start, Trail};
use rules::Rule;

/// clmem's and the loader's frames are stepped over, but not without end.
const MAX_HIDDEN_FRAMES: usize = 32;

#[derive(Clone, Copy)]
struct Registers {
    pc: usize,
    sp: usize,
    bp: usize,
    /// Where on the stack `bp` was read from; 0 if it was not.
    bp_address: usize,
}

impl Registers {
    /// The end of the memory that a walk from here may read.
    #[inline]
    fn stack_end(&self, thread: &Thread) -> Option<usize> {
        if thread.stack.get().1 == 0 {
            thread.stack.set(linux::stack_bounds());
        }
        self.known_stack_end(thread)
    }

    /// `None` on a coroutine's or a signal's stack.
    #[inline(always)]
    fn known_stack_end(&self, thread: &Thread) -> Option<usize> {
        let (start, end) = thread.stack.get();
        (start..end).contains(&self.sp).then_some(end)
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

    /// The site of the stack above `here`, which is a frame that is still running on this thread.
    #[inline(always)]
    pub fn site(&self, process: &Process, thread: &Thread, call: CallId, here: Here) -> u32 {
        let recalled = here.caller().and_then(|at| {
            let start = Start { at, stack_end: at.known_stack_end(thread)?, tag: tag(call, cache::epoch()) };
            // SAFETY: the stack is mapped from there to its end.
            unsafe { self.memo.recall_likeliest(start) }
        });
        recalled.unwrap_or_else(|| self.find_site(process, thread, call, here))
    }

    #[inline(never)]
    fn find_site(&self, process: &Process, thread: &Thread, call: CallId, here: Here) -> u32 {
        let (ledger, epoch) = (&process.ledger, cache::epoch());
        let mut at = here.caller().unwrap_or_else(|| {
            here.learn(self.cache.get(ledger, here.registers().pc, epoch).0);
            here.registers()
        });
        let known_end = at.stack_end(thread);
        let stack_end = known_end.unwrap_or(usize::MAX);
        // Out to the caller, whose address tells one call in a function from the next.
        while self.own_code.contains(&at.pc) {
            // SAFETY: the rule is for `at`, and the stack is mapped from there to its end.
            let caller = unsafe { self.cache.get(ledger, at.pc, epoch).0.step(at, stack_end, |_, _| {}) };
            let Some(caller) = caller else { break };
            at = Registers { bp_address: 0, ..caller };
        }
        let start = Start { at, stack_end, tag: tag(call, epoch) };
        if known_end.is_none() {
            // Only the tables of clmem and the loader are trusted here. That reaches the caller.
            return self.walk(process, start, call, 1, epoch, &mut Trail::from(at.sp));
        }
        // SAFETY: as above.
        unsafe { self.memo.recall(start) }.unwrap_or_else(|| {
            let mut trail = Trail::from(at.sp);
            let site = self.walk(process, start, call, self.depth, epoch, &mut trail);
            self.memo.keep(start, &trail, site);
            site
        })
    }

    #[inline(never)]
    fn walk(&self, process: &Process, start: Start, call: CallId, depth: usize, epoch: u64, trail: &mut Trail) -> u32 {
        let ledger = &process.ledger;
        let mut key = [MaybeUninit::<u64>::uninit(); MAX_STACK_DEPTH + 1];
        key[0].write(u64::from(process.call_text(call)));
        let (mut at, mut kept) = (start.at, 0);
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
        ledger.site(unsafe { std::slice::from_raw_parts(key.as_ptr().cast(), kept + 1) })
    }
}

/// What a remembered walk depends on, besides the stack.
#[inline(always)]
fn tag(call: CallId, epoch: u64) -> u64 {
    epoch ^ call as u64
}

/// The module that called into clmem. Slow, but it needs no ledger.
#[inline(never)]
pub fn calling_module() -> Option<Module> {
    let mut at = Here::now().registers();
    let stack_end = at.stack_end(thread::current()).unwrap_or(usize::MAX);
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
