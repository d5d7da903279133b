//! Retains and releases, for every kind of object.

use clmem_ledger::{Holder, Kind, Misuse, Release};
use opencl_sys::CL_SUCCESS;

use crate::call::Call;
use crate::cl::{AnyHandle, Status, Svm};

#[inline(always)]
pub fn retain(call: Call, object: AnyHandle) {
    let process = call.process;
    let is_known = call.ledger().retain(object.kind, object.raw, call.holder(), move || process.moment());
    if is_known && object.kind == Kind::Context {
        note_context_reference(call, object.raw, call.site(), false);
    }
    if object.kind == Kind::Buffer && call.is_hand_over() {
        call.out_of_line(move |call| note_loan(call, object.raw));
    }
}

/// A buffer from the pool counts for the line that took it, and not for the one that first caused it to be made.
#[cold]
fn note_loan(call: Call, buffer: u64) {
    let scope = call.process.thread().scope.get();
    call.ledger().reassign_buffer(buffer, call.site(), scope, call.process.now_for(Kind::Buffer));
}

#[inline(always)]
fn note_context_reference(call: Call, context: u64, site: u32, is_release: bool) {
    if call.holder() == Holder::Program {
        call.ledger().add_context_reference(context, site, is_release);
    }
}

/// An error keeps the release from the driver.
#[inline(always)]
pub fn release(call: Call, object: AnyHandle) -> Result<Release, Status> {
    let ((kind, handle), process) = (object.pair(), call.process);
    let site = if kind == Kind::Context || call.is_checked() { call.site() } else { 0 };
    if kind == Kind::Context {
        note_context_reference(call, handle, site, true);
    }
    if let Some(kernel) = object.typed().filter(|_| call.is_inspected())
        && call.ledger().lookup(Kind::Kernel, handle).is_none_or(|known| known.refs + known.kept <= 1)
    {
        call.objects().kernels.forget(kernel);
    }
    let release = call.ledger().release(kind, handle, call.holder(), site, move || process.now_for(kind));
    if release == Release::Excess {
        call.out_of_line(move |call| note_excess(call, object))?;
    }
    Ok(release)
}

#[cold]
fn note_excess(call: Call, object: AnyHandle) -> Result<(), Status> {
    let Some(known) = call.ledger().lookup(object.kind, object.raw) else { return Ok(()) };
    if object.kind == Kind::Context && known.kept > 0 {
        // The driver would take the manager's reference, so it never sees this call. The program is told of success.
        return call.misuses(&known, Misuse::OverRelease).and(Err(CL_SUCCESS));
    }
    let is_certain = known.alive || call.objects().trust.covers(object.kind);
    if is_certain { call.misuses(&known, Misuse::OverRelease) } else { Ok(()) }
}

/// The driver has refused a release, so the program still has its reference.
#[cold]
pub fn undo(call: Call, object: AnyHandle, release: Release) {
    match release {
        Release::Counted => retain(call, object),
        Release::Deferred => {
            call.ledger().undo_deferred_release(object.kind, object.raw, call.holder(), call.process.moment().now);
            if object.kind == Kind::Context {
                note_context_reference(call, object.raw, call.site(), false);
            }
        }
        Release::Unknown | Release::Excess => {}
    }
}

/// Releases all of the allocations or, if one is refused, none.
pub fn free_all(call: Call, allocations: &[Svm]) -> Result<Vec<Release>, Status> {
    let mut releases = Vec::new();
    for allocation in allocations {
        let released = release(call, allocation.any()).inspect_err(|_| undo_all(call, allocations, &releases))?;
        releases.push(released);
    }
    Ok(releases)
}

pub fn undo_all(call: Call, allocations: &[Svm], releases: &[Release]) {
    allocations.iter().zip(releases).for_each(|(allocation, &release)| undo(call, allocation.any(), release));
}
