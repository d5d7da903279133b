//! Where a walk starts: a frame of clmem's own, whose shape has to be looked up only once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::rules::{Registers, UnwindRule};
use crate::arch::{RETURN_ADDRESS_BELOW_CFA, registers_and_own_word};

/// A point in a function that is still running.
#[derive(Clone, Copy)]
pub struct Here {
    pc: usize,
    sp: usize,
    bp: usize,
    /// Each place in the machine code has one such word. The low half is the frame's size, and the high half the distance
    /// to the saved frame pointer. It stays 0 for a frame of any other shape.
    shape: &'static AtomicU64,
}

impl Here {
    #[inline(always)]
    pub fn now() -> Here {
        let ([pc, sp, bp], shape) = registers_and_own_word();
        Here { pc, sp, bp, shape }
    }

    pub(super) fn registers(self) -> Registers {
        Registers { pc: self.pc, sp: self.sp, bp: self.bp, bp_address: 0 }
    }

    /// Remembers the frame's shape, given the rule for this point.
    pub(super) fn learn(self, rule: UnwindRule) {
        if let Some((size, saved_bp)) = rule.fixed_frame() {
            self.shape.store(u64::from(saved_bp) << 32 | u64::from(size), Relaxed);
        }
    }

    /// The caller's registers, once the frame's shape has been learnt.
    #[inline(always)]
    pub(super) fn caller(self) -> Option<Registers> {
        let shape = Some(self.shape.load(Relaxed)).filter(|&shape| shape != 0)?;
        let (sp, saved_bp) = (self.sp + shape as u32 as usize, self.sp + (shape >> 32) as usize);
        // SAFETY: by the compiler's own tables, both words are in this frame.
        let read = |address: usize| unsafe { (address as *const usize).read_volatile() };
        Some(Registers { pc: read(sp - RETURN_ADDRESS_BELOW_CFA), sp, bp: read(saved_bp), bp_address: 0 })
    }
}
