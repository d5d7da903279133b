//! Follows each map until it is unmapped, or until its memory is released.

use clmem_ledger::{Blocker, ClosingCall, Kind, Known, Marks, Opening};
use opencl_sys::CL_MEM_SVM_FINE_GRAIN_BUFFER;

use crate::call::Call;
use crate::cl::{AnyHandle, Mem, Outcome, Place, Queue};
use crate::objects::Entry;

pub fn mapped(call: Call, queue: Queue, place: Place, outcome: Outcome) {
    let (memory, address) = match place {
        Place::Buffer(memory, _) | Place::Image(memory, _) => (memory, outcome.address()),
        Place::Memory(address) => (Mem::NULL, address.get()),
        _ => return,
    };
    let ledger = call.ledger();
    let opening = Opening {
        closing_call: ClosingCall::Unmap,
        site: call.site(),
        other_site: ledger.member(Kind::Buffer, memory.key()).map_or(0, |memory| memory.site),
        context_site: ledger.member(Kind::Queue, queue.key()).map_or(0, |queue| queue.context_site),
    };
    ledger.mark(Kind::Buffer, memory.key(), Marks::UNFINISHED);
    call.objects().maps.with(call.ledger(), |maps| {
        let open = maps.entry((memory.raw(), address as u64)).or_default();
        // Drivers count the maps of a memory object, but one unmap ends all the maps of an SVM address.
        if memory != Mem::NULL || open.all().is_empty() {
            open.push(ledger, opening);
        }
    });
}

/// Call it before the driver, because the unmap's callback may release the memory before the call returns.
pub fn unmapping(call: Call, memory: Mem, address: usize) {
    let key = (memory.raw(), address as u64);
    call.objects().maps.with(call.ledger(), |maps| {
        let Some(open) = maps.get_mut(&key) else { return };
        open.pop(call.ledger());
        if open.all().is_empty() {
            maps.remove(&key);
        }
    });
}

/// Notes the program's last release of some memory. Returns a map that is still open.
pub fn released(call: Call, memory: AnyHandle, known: &Known) -> Option<Blocker> {
    if !call.objects().maps.has_any() {
        return None;
    }
    let is_svm = memory.kind == Kind::Svm;
    let keys = match is_svm {
        true => (0, memory.raw)..(0, memory.raw.saturating_add(known.bytes)),
        false => (memory.raw, 0)..(memory.raw, u64::MAX),
    };
    let ended: Vec<_> = call.objects().maps.with(call.ledger(), |maps| maps.extract_if(keys, |_, _| true).collect())?;
    ended.iter().for_each(|(_, maps)| maps.withdraw(call.ledger()));
    let open: Vec<_> = ended.iter().flat_map(|(_, maps)| maps.all()).collect();
    // Fine-grained SVM needs neither a map nor an unmap.
    let is_fault = !is_svm || known.detail.svm_flags().unwrap_or(0) & CL_MEM_SVM_FINE_GRAIN_BUFFER == 0;
    let is_pinned = !is_svm && known.marks.contains(Marks::HOST) && open.len() == 1;
    let closing_call = if is_pinned { ClosingCall::UnmapPinned } else { ClosingCall::Unmap };
    let of_memory = |opening: &Opening| Opening { closing_call, other_site: known.site, ..*opening };
    for opening in &open {
        call.ledger().count_opening(of_memory(opening), 0, is_fault.into());
    }
    let first = open.first().filter(|_| is_fault)?;
    call.ledger().add_abandoned_bytes(of_memory(first), known.bytes);
    Some(Blocker::new(first.site, true))
}
