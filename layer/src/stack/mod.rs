//! Captures the caller's stack in a few nanoseconds a frame, with or without frame pointers.
//!
//! Each return address is looked up in `.eh_frame` once. What is kept is a one-word rule for reaching the
//! next frame, and the address as a module and an offset, which stays true after the module is unloaded.

mod cache;
mod here;
mod memo;
mod room;
mod rules;

use std::ops::Range;

use clmem_report::settings::{MAX_FRAMES, USUAL_STACK_DEPTH};
use clmem_report::symbols::StackEnd;

use crate::dispatch::CallId;
use crate::linux::{self, Module, Role};
use crate::process::Process;
use crate::thread::{self, Thread};
use cache::FrameCache;
pub use here::Here;
use memo::{Memo, Start, Trail};
pub use room::with_room;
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

/// How far a walk goes.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Frames(usize),
    /// The usual number of frames, and then on until an interpreter's. Any number of a library's frames may lie between
    /// the call and the user's code, and only their symbols, which are read much later, tell the two apart.
    UsersCode,
    /// For a stack that is not the thread's own.
    CallerOnly,
}

pub struct Unwinder {
    /// `--stack-depth`
    depth: Option<usize>,
    cache: FrameCache,
    memo: Memo,
    own_code: Range<usize>,
}

impl Unwinder {
    pub fn new(depth: Option<usize>) -> Unwinder {
        Unwinder {
            depth,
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
        let mut at = room::host_frame().or_else(|| here.caller()).unwrap_or_else(|| {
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
            return self.walk(process, start, call, epoch, Reach::CallerOnly);
        }
        // SAFETY: as above.
        unsafe { self.memo.recall(start) }.unwrap_or_else(|| {
            let usual =
                if ledger.has_room_for_deep_stacks() { Reach::UsersCode } else { Reach::Frames(USUAL_STACK_DEPTH) };
            with_room(|| self.walk(process, start, call, epoch, self.depth.map_or(usual, Reach::Frames)))
        })
    }

    #[inline(never)]
    fn walk(&self, process: &Process, start: Start, call: CallId, epoch: u64, reach: Reach) -> u32 {
        let (least, most) = match reach {
            Reach::Frames(depth) => (depth, depth),
            Reach::UsersCode => (USUAL_STACK_DEPTH, MAX_FRAMES),
            Reach::CallerOnly => (1, 1),
        };
        let mut trail = Trail::from(start.at.sp);
        let mut key = Vec::with_capacity(2 * least + 2);
        key.push(u64::from(process.call_text(call)));
        let (mut at, mut kept, mut is_past_users_code) = (start.at, 0, false);
        for _ in 0..most + MAX_HIDDEN_FRAMES {
            let (rule, frame) = self.cache.get(&process.ledger, at.pc, epoch);
            if rule.is_fleeting() {
                trail.spoil();
            }
            if !rule.is_hidden() {
                kept += 1;
                // Otherwise each depth of a recursion would be a site of its own.
                if kept <= least || key.last() != Some(&frame) {
                    key.push(frame);
                }
            }
            is_past_users_code |= rule.is_in_interpreter();
            if kept >= if is_past_users_code { least } else { most } {
                break;
            }
            // SAFETY: the rule is for `at`, and the stack is mapped from there to its end.
            match unsafe { rule.step(at, start.stack_end, |address, value| trail.note(address, value)) } {
                Some(caller) => at = caller,
                None => break,
            }
        }
        if reach == Reach::CallerOnly && StackEnd::of(&key[1..]) == StackEnd::Complete {
            key.push(StackEnd::OtherStack as u64);
        }
        let site = process.ledger.site(&key);
        if reach != Reach::CallerOnly {
            self.memo.keep(start, &trail, site);
        }
        site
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
    let here = Here::now().registers();
    let mut at = room::host_frame().unwrap_or(here);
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
