//! How to get from one x86-64 frame to its caller, boiled down from DWARF to one word.

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, RegisterRule};
use gimli::{UnwindContext, UnwindExpression, UnwindSection, X86_64};

use super::Registers;
use crate::linux::Module;

// Where the frame's address (the CFA) comes from. With none of these the walk ends.
const FROM_SP: u64 = 1;
const FROM_BP: u64 = 2;
/// GCC's frames that realign the stack keep it in memory.
const LOADED: u64 = 4;
// Where the caller's rbp is saved. With neither, it is unchanged.
const BP_NEAR_CFA: u64 = 8;
const BP_NEAR_BP: u64 = 16;
const HIDDEN: u64 = 32;

/// Flags in the low 16 bits, then the offset of the saved rbp, then that of the CFA in the top half.
#[derive(Clone, Copy, Default)]
pub struct Rule(pub u64);

type Frames<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

impl Rule {
    /// The rule for the return address `pc`.
    ///
    /// # Safety
    /// The module stays loaded meanwhile.
    pub unsafe fn find(module: &Module, pc: usize) -> Rule {
        // SAFETY: the caller's promise.
        unsafe { Self::read(module, pc as u64 - 1) }.unwrap_or_default()
    }

    unsafe fn read(module: &Module, address: u64) -> Option<Rule> {
        // SAFETY: the caller's promise.
        let index = unsafe { module.eh_frame_hdr() }?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        // SAFETY: the caller's promise.
        let frames = EhFrame::new(unsafe { module.rest_of_segment(start as usize) }?, NativeEndian);
        let (bases, mut context) = (bases.set_eh_frame(start), Box::new(UnwindContext::new()));
        let row = index
            .table()?
            .unwind_info_for_address(&frames, &bases, &mut context, address, EhFrame::cie_from_offset)
            .ok()?;

        (row.register(X86_64::RA)? == RegisterRule::Offset(-8)).then_some(())?;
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

    pub fn hidden(self) -> Rule {
        Rule(self.0 | HIDDEN)
    }

    #[inline]
    pub fn is_hidden(self) -> bool {
        self.0 & HIDDEN != 0
    }

    /// The caller's registers. Wrong tables end the walk: nothing outside the stack is read.
    ///
    /// # Safety
    /// The memory from `at.sp` to `stack_end` is readable.
    #[inline(always)]
    pub unsafe fn step(self, at: Registers, stack_end: usize) -> Option<Registers> {
        let read = |address: usize| {
            // SAFETY: the caller's promise.
            (address >= at.sp && address <= stack_end - 8)
                .then(|| unsafe { (address as *const usize).read_unaligned() })
        };
        let (cfa_offset, bp_offset) = ((self.0 >> 32) as i32 as isize, (self.0 >> 16) as i16 as isize);
        let cfa = match self.0 & (FROM_SP | FROM_BP | LOADED) {
            FROM_SP => at.sp.wrapping_add_signed(cfa_offset),
            FROM_BP => at.bp.wrapping_add_signed(cfa_offset),
            0 => return None,
            _ => read(at.bp.wrapping_add_signed(cfa_offset))?,
        };
        let bp = match self.0 & (BP_NEAR_CFA | BP_NEAR_BP) {
            0 => at.bp,
            BP_NEAR_CFA => read(cfa.wrapping_add_signed(bp_offset))?,
            _ => read(at.bp.wrapping_add_signed(bp_offset))?,
        };
        let pc = read(cfa.wrapping_sub(8))?;
        (pc != 0).then_some(Registers { pc, sp: cfa, bp })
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
