//! How to get from one x86-64 frame to its caller, boiled down from DWARF to one word.

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, RegisterRule};
use gimli::{UnwindContext, UnwindExpression, UnwindSection, X86_64};

use crate::modules::Image;

#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: usize,
    pub sp: usize,
    pub bp: usize,
    /// Where on the stack `bp` was read from, or 0 if it was not.
    pub bp_address: usize,
}

// Where the frame's address (the CFA) comes from. With none of these the walk ends.
const FROM_SP: u64 = 1;
const FROM_BP: u64 = 2;
/// GCC's frames that realign the stack keep it in memory.
const LOADED: u64 = 4;
// Where the caller's rbp is saved. With neither, it is unchanged.
const BP_NEAR_CFA: u64 = 8;
const BP_NEAR_BP: u64 = 16;
/// The frame is clmem's or a loader's, and is left out of sites.
const HIDDEN: u64 = 32;
/// The module could go without notice, so nothing about this frame may be remembered.
const UNCACHEABLE: u64 = 64;
/// The frame is an interpreter's, so the walk has already passed the user's native code.
const INTERPRETER: u64 = 128;

/// Flags in the low 16 bits, then the offset of the saved rbp, then that of the CFA in the top half.
#[derive(Clone, Copy, Default)]
pub struct Rule(pub u64);

type Frames<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

impl Rule {
    /// The rule for the return address `pc`.
    pub fn find(image: Image, pc: usize) -> Rule {
        Self::read(image, pc as u64 - 1).unwrap_or_default()
    }

    fn read(image: Image, address: u64) -> Option<Rule> {
        let index = image.eh_frame_hdr()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let frames = EhFrame::new(image.rest_of_segment(start as usize)?, NativeEndian);
        let (bases, mut context) = (bases.set_eh_frame(start), Box::new(UnwindContext::new()));
        let row = index
            .table()?
            .unwind_info_for_address(&frames, &bases, &mut context, address, EhFrame::cie_from_offset)
            .ok()?;

        if row.register(X86_64::RA)? != RegisterRule::Offset(-8) {
            return None;
        }
        let (cfa_flags, cfa_offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (FROM_SP, offset),
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (FROM_BP, offset),
            CfaRule::Expression(expression) => (FROM_BP | LOADED, offset_from_bp(&frames, expression, true)?),
            CfaRule::RegisterAndOffset { .. } => return None,
        };
        let (bp_flags, bp_offset) = match row.register(X86_64::RBP) {
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => (0, 0),
            Some(RegisterRule::Offset(offset)) => (BP_NEAR_CFA, offset),
            Some(RegisterRule::Expression(expression)) => (BP_NEAR_BP, offset_from_bp(&frames, expression, false)?),
            Some(_) => return None,
        };
        let (cfa_offset, bp_offset) = (i32::try_from(cfa_offset).ok()?, i16::try_from(bp_offset).ok()?);
        Some(Rule(cfa_flags | bp_flags | u64::from(bp_offset as u16) << 16 | u64::from(cfa_offset as u32) << 32))
    }

    /// For a frame of constant size that saves rbp: the size, and how far above the stack pointer rbp lies.
    pub fn fixed_frame(self) -> Option<(u32, u32)> {
        if self.0 & (FROM_SP | FROM_BP | BP_NEAR_CFA | BP_NEAR_BP) != FROM_SP | BP_NEAR_CFA {
            return None;
        }
        let size = u32::try_from(self.cfa_offset()).ok()?;
        Some((size, u32::try_from(self.cfa_offset() + self.bp_offset()).ok().filter(|&at| at + 16 <= size)?))
    }

    #[inline(always)]
    fn cfa_offset(self) -> isize {
        (self.0 >> 32) as i32 as isize
    }

    #[inline(always)]
    fn bp_offset(self) -> isize {
        (self.0 >> 16) as i16 as isize
    }

    pub fn hidden(self) -> Rule {
        Rule(self.0 | HIDDEN)
    }

    #[inline]
    pub fn is_hidden(self) -> bool {
        self.0 & HIDDEN != 0
    }

    pub fn in_interpreter(self) -> Rule {
        Rule(self.0 | INTERPRETER)
    }

    #[inline]
    pub fn is_in_interpreter(self) -> bool {
        self.0 & INTERPRETER != 0
    }

    pub fn uncacheable(self) -> Rule {
        Rule(self.0 | UNCACHEABLE)
    }

    #[inline]
    pub fn is_uncacheable(self) -> bool {
        self.0 & UNCACHEABLE != 0
    }

    /// The caller's registers. Wrong tables end the walk: nothing outside the stack is read.
    /// `depends_on` is told the address and value of each word that decides the result.
    ///
    /// # Safety
    /// The memory from `at.sp` to `stack_end` is readable.
    #[inline(always)]
    pub(super) unsafe fn step(
        self,
        at: Registers,
        stack_end: usize,
        mut depends_on: impl FnMut(usize, usize),
    ) -> Option<Registers> {
        let read = |address: usize| {
            // SAFETY: the address has just been found to lie in the readable part of the stack.
            (address >= at.sp && address <= stack_end - 8)
                .then(|| unsafe { (address as *const usize).read_unaligned() })
        };
        let (cfa_offset, bp_offset) = (self.cfa_offset(), self.bp_offset());
        let mut depend = |address: usize| read(address).inspect(|&value| depends_on(address, value));
        let cfa = match self.0 & (FROM_SP | FROM_BP | LOADED) {
            FROM_SP => at.sp.wrapping_add_signed(cfa_offset),
            FROM_BP => at.bp.wrapping_add_signed(cfa_offset),
            0 => return None,
            _ => depend(at.bp.wrapping_add_signed(cfa_offset))?,
        };
        let pc = depend(cfa.wrapping_sub(8));
        // Without frame pointers rbp is just data, so it counts only where a rule uses it.
        if self.0 & (FROM_BP | BP_NEAR_BP) != 0 {
            depends_on(at.bp_address, at.bp);
        }
        let saved_at = |address: usize| read(address).map(|bp| (bp, address));
        let (bp, bp_address) = match self.0 & (BP_NEAR_CFA | BP_NEAR_BP) {
            0 => (at.bp, at.bp_address),
            BP_NEAR_CFA => saved_at(cfa.wrapping_add_signed(bp_offset))?,
            _ => saved_at(at.bp.wrapping_add_signed(bp_offset))?,
        };
        Some(Registers { pc: pc.filter(|&pc| pc != 0)?, sp: cfa, bp, bp_address })
    }
}

/// Reads an expression of the form `rbp + offset`, followed by a load if `loads`.
fn offset_from_bp(frames: &Frames, expression: UnwindExpression<usize>, loads: bool) -> Option<i64> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = expression.get(frames).ok()?.operations(encoding);
    let Operation::RegisterOffset { register: X86_64::RBP, offset, .. } = operations.next().ok()?? else { return None };
    let is_complete = (!loads || matches!(operations.next(), Ok(Some(Operation::Deref { .. }))))
        && matches!(operations.next(), Ok(None));
    is_complete.then_some(offset)
}
