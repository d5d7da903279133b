//! How to get from one frame to its caller, boiled down from DWARF to one word.

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, RegisterRule};
use gimli::{UnwindContext, UnwindExpression, UnwindSection};

use crate::arch::{FRAME_POINTER, RETURN_ADDRESS, RETURN_ADDRESS_BELOW_CFA, STACK_POINTER};
use crate::modules::LoadedModule;

#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: usize,
    pub sp: usize,
    /// The register that holds the frame pointer, in code that has one.
    pub bp: usize,
    /// Where on the stack `bp` was read from, or 0 if it was not.
    pub bp_address: usize,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct RuleFlags: u64 {
        // Where the frame's address (the CFA) comes from. With none of these the walk ends.
        const FROM_SP = 1;
        const FROM_BP = 1 << 1;
        /// GCC's frames that realign the stack keep it in memory.
        const LOADED = 1 << 2;
        // Where the caller's `bp` is saved. With neither, it is unchanged.
        const BP_NEAR_CFA = 1 << 3;
        const BP_NEAR_BP = 1 << 4;
        /// The frame is clmem's or a loader's, and is left out of sites.
        const HIDDEN = 1 << 5;
        /// The module could go without notice, so nothing about this frame may be remembered.
        const UNCACHEABLE = 1 << 6;
        /// The frame is an interpreter's, so the walk has already passed the user's native code.
        const INTERPRETER = 1 << 7;
    }
}

/// Flags in the low 16 bits, then the offset of the saved `bp`, then that of the CFA in the top half.
#[derive(Clone, Copy, Default)]
pub struct UnwindRule(pub u64);

type Frames<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

impl UnwindRule {
    /// The rule for the return address `pc`.
    pub fn find(image: LoadedModule, pc: usize) -> UnwindRule {
        Self::read(image, pc as u64 - 1).unwrap_or_default()
    }

    fn read(image: LoadedModule, address: u64) -> Option<UnwindRule> {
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

        if row.register(RETURN_ADDRESS)? != RegisterRule::Offset(-(RETURN_ADDRESS_BELOW_CFA as i64)) {
            return None;
        }
        let (cfa_flags, cfa_offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: STACK_POINTER, offset } => (RuleFlags::FROM_SP, offset),
            CfaRule::RegisterAndOffset { register: FRAME_POINTER, offset } => (RuleFlags::FROM_BP, offset),
            CfaRule::Expression(expression) => {
                (RuleFlags::FROM_BP | RuleFlags::LOADED, offset_from_bp(&frames, expression, true)?)
            }
            CfaRule::RegisterAndOffset { .. } => return None,
        };
        let (bp_flags, bp_offset) = match row.register(FRAME_POINTER) {
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => (RuleFlags::empty(), 0),
            Some(RegisterRule::Offset(offset)) => (RuleFlags::BP_NEAR_CFA, offset),
            Some(RegisterRule::Expression(expression)) => {
                (RuleFlags::BP_NEAR_BP, offset_from_bp(&frames, expression, false)?)
            }
            Some(_) => return None,
        };
        let (cfa_offset, bp_offset) = (i32::try_from(cfa_offset).ok()?, i16::try_from(bp_offset).ok()?);
        Some(
            UnwindRule(u64::from(bp_offset as u16) << 16 | u64::from(cfa_offset as u32) << 32)
                .with(cfa_flags | bp_flags),
        )
    }

    /// For a frame of constant size that saves `bp`: the size, and how far above the stack pointer it lies.
    pub fn fixed_frame(self) -> Option<(u32, u32)> {
        let places = RuleFlags::FROM_SP | RuleFlags::FROM_BP | RuleFlags::BP_NEAR_CFA | RuleFlags::BP_NEAR_BP;
        if self.flags() & places != RuleFlags::FROM_SP | RuleFlags::BP_NEAR_CFA {
            return None;
        }
        let size = u32::try_from(self.cfa_offset()).ok()?;
        let is_below_return_address = |&at: &u32| at as usize + 8 + RETURN_ADDRESS_BELOW_CFA <= size as usize;
        Some((size, u32::try_from(self.cfa_offset() + self.bp_offset()).ok().filter(is_below_return_address)?))
    }

    #[inline(always)]
    fn cfa_offset(self) -> isize {
        (self.0 >> 32) as i32 as isize
    }

    #[inline(always)]
    fn bp_offset(self) -> isize {
        (self.0 >> 16) as i16 as isize
    }

    #[inline(always)]
    fn flags(self) -> RuleFlags {
        RuleFlags::from_bits_retain(self.0)
    }

    pub fn with(self, flags: RuleFlags) -> UnwindRule {
        UnwindRule(self.0 | flags.bits())
    }

    /// Whether it has any of these flags.
    #[inline(always)]
    pub fn has(self, flags: RuleFlags) -> bool {
        self.flags().intersects(flags)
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
        let cfa = match self.flags() & (RuleFlags::FROM_SP | RuleFlags::FROM_BP | RuleFlags::LOADED) {
            RuleFlags::FROM_SP => at.sp.wrapping_add_signed(cfa_offset),
            RuleFlags::FROM_BP => at.bp.wrapping_add_signed(cfa_offset),
            none if none.is_empty() => return None,
            _ => depend(at.bp.wrapping_add_signed(cfa_offset))?,
        };
        let pc = depend(cfa.wrapping_sub(RETURN_ADDRESS_BELOW_CFA));
        // Without frame pointers `bp` is just data, so it counts only where a rule uses it.
        if self.has(RuleFlags::FROM_BP | RuleFlags::BP_NEAR_BP) {
            depends_on(at.bp_address, at.bp);
        }
        let saved_at = |address: usize| read(address).map(|bp| (bp, address));
        let (bp, bp_address) = match self.flags() & (RuleFlags::BP_NEAR_CFA | RuleFlags::BP_NEAR_BP) {
            neither if neither.is_empty() => (at.bp, at.bp_address),
            RuleFlags::BP_NEAR_CFA => saved_at(cfa.wrapping_add_signed(bp_offset))?,
            _ => saved_at(at.bp.wrapping_add_signed(bp_offset))?,
        };
        Some(Registers { pc: pc.filter(|&pc| pc != 0)?, sp: cfa, bp, bp_address })
    }
}

/// Reads an expression of the form `bp + offset`, followed by a load if `loads`.
fn offset_from_bp(frames: &Frames, expression: UnwindExpression<usize>, loads: bool) -> Option<i64> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = expression.get(frames).ok()?.operations(encoding);
    let Operation::RegisterOffset { register: FRAME_POINTER, offset, .. } = operations.next().ok()?? else {
        return None;
    };
    let is_complete = (!loads || matches!(operations.next(), Ok(Some(Operation::Deref { .. }))))
        && matches!(operations.next(), Ok(None));
    is_complete.then_some(offset)
}
