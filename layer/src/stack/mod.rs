//! Captures the caller's stack in a few nanoseconds a frame, with or without frame pointers.
//!
//! Each return address is looked up in `.eh_frame` once. What is kept is a one-word rule for reaching the
//! next frame, and the address as a module and an offset, which stays true after the module is unloaded.

mod cache;
mod rules;

use std::mem::MaybeUninit;

use clmem_ledger::live::Ledger;
use clmem_ledger::settings::MAX_STACK_DEPTH;

use crate::linux::{self, Module, Role};
use crate::thread::{self, Thread};
use cache::FrameCache;
use rules::Rule;

/// clmem's and the loader's frames are stepped over, but not without end.
const MAX_HIDDEN_FRAMES: usize = 32;

#[derive(Clone, Copy)]
pub struct Registers {
    pc: usize,
    sp: usize,
    bp: usize,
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
        Registers { pc, sp, bp }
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
}

impl Unwinder {
    pub fn new(depth: usize) -> Unwinder {
        Unwinder { depth: depth.min(MAX_STACK_DEPTH), cache: FrameCache::new() }
    }

    /// The site of the stack above `at`, which is a frame that is still running on this thread.
    #[inline(never)]
    pub fn site(&self, ledger: &Ledger, thread: &Thread, call_text: u32, mut at: Registers) -> u32 {
        let mut key = [MaybeUninit::<u64>::uninit(); MAX_STACK_DEPTH + 1];
        key[0].write(u64::from(call_text));
        let (mut kept, mut hidden) = (0, 0);
        // Beyond known bounds, only the tables of clmem and the loader are trusted: that reaches the caller.
        let (depth, stack_end) = match at.stack_end(thread) {
            0 => (1, usize::MAX),
            end => (self.depth, end),
        };
        let epoch = cache::epoch();
        loop {
            let (rule, frame) = self.cache.get(ledger, at.pc, epoch);
            if rule.is_hidden() {
                hidden += 1;
                if hidden == MAX_HIDDEN_FRAMES {
                    break;
                }
            } else {
                kept += 1;
                key[kept].write(frame);
                if kept == depth {
                    break;
                }
            }
            // SAFETY: the rule is for `at`, and the stack is mapped from there to its end.
            match unsafe { rule.step(at, stack_end) } {
                Some(caller) => at = caller,
                None => break,
            }
        }
        // SAFETY: the first `kept + 1` words were written above.
        ledger.site(unsafe { std::slice::from_raw_parts(key.as_ptr().cast(), kept + 1) })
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
        at = unsafe { Rule::find(&module, at.pc).step(at, stack_end) }?;
    }
    None
}
