//! Which of a kernel's arguments have been set, for explaining a launch that fails.
//!
//! A driver sets an argument in about 10 ns, so this table takes no lock and looks nothing up. Kernels may share a slot.
//! That can make an argument look set when it is not, but never the other way round.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::cl::Kernel;

const SLOT_BITS: u32 = 12;

struct Slot {
    /// The latest kernel to be made with this slot.
    owner: AtomicU64,
    /// A bit for each of the first 64 arguments.
    set: AtomicU64,
}

static SLOTS: [Slot; 1 << SLOT_BITS] =
    [const { Slot { owner: AtomicU64::new(0), set: AtomicU64::new(0) } }; 1 << SLOT_BITS];

#[inline(always)]
fn slot_of(kernel: Kernel) -> &'static Slot {
    &SLOTS[((kernel.raw() as u32).wrapping_mul(0x9e37_79b9) >> (32 - SLOT_BITS)) as usize]
}

/// A clone starts with the arguments of its `original`.
pub fn begin(kernel: Kernel, original: Option<Kernel>) {
    let set = original.map_or(0, |original| set_of(original).unwrap_or(u64::MAX));
    slot_of(kernel).owner.store(kernel.raw(), SeqCst);
    slot_of(kernel).set.store(set, SeqCst);
}

/// An attempt that fails counts too, because that is reported by itself.
#[inline(always)]
pub fn note_set(kernel: Kernel, index: u32) {
    if slot_of(kernel).set.load(SeqCst).wrapping_shr(index) & 1 == 0 {
        rarely();
        slot_of(kernel).set.fetch_or(1_u64.wrapping_shl(index), SeqCst);
    }
}

/// Makes the compiler move the branch that calls it out of the way.
#[cold]
#[inline(always)]
fn rarely() {}

fn set_of(kernel: Kernel) -> Option<u64> {
    let set = slot_of(kernel).set.load(SeqCst);
    (slot_of(kernel).owner.load(SeqCst) == kernel.raw()).then_some(set)
}

/// Those of a kernel's `count` arguments that are sure never to have been set.
pub fn unset(kernel: Kernel, count: u32) -> impl Iterator<Item = u32> {
    let set = set_of(kernel).unwrap_or(u64::MAX);
    (0..count.min(u64::BITS)).filter(move |index| set & 1 << index == 0)
}
