//! Retains and releases, for every kind of object.

use clmem_ledger::{Blocker, Holder, Key, Kind, Known, Marks, Misuse, Release};
use opencl_sys::{CL_INVALID_MEM_OBJECT, CL_SUCCESS};

use super::destruction::SafeCallbacks;
use super::{maps, release_time, user_events};
use crate::call::Call;
use crate::cl::{AnyHandle, Status};
use crate::objects::arguments;

const MOST_ATTEMPTS: usize = 8;

/// Whether the ledger's quickest way is enough for this object, if the ledger agrees.
#[inline(always)]
fn may_hurry(call: Call, kind: Kind) -> bool {
    let is_ordinary = call.holder() == Holder::Program && !call.is_hand_over() && !call.is_inspected();
    let is_memory = matches!(kind, Kind::Buffer | Kind::Svm);
    // The ledger does not know which SVM is mapped, because a map need not be at the start of an allocation.
    is_ordinary && !(is_memory && call.follows_usage()) && !(kind == Kind::Svm && call.objects().maps.has_any())
}

#[inline(always)]
pub fn retain(call: Call, object: AnyHandle) {
    if !(may_hurry(call, object.kind) && call.ledger().try_retain(object.kind, object.key())) {
        call.out_of_line(move |call| retain_in_full(call, object));
    }
}

fn retain_in_full(call: Call, object: AnyHandle) {
    if call.ledger().retain(object.kind, object.key(), call.holder(), || call.process().moment()) {
        note_reference(call, object, false);
    }
    if object.kind == Kind::Buffer && call.is_hand_over() {
        note_loan(call, object.raw);
    }
}

/// A buffer from the pool counts for the line that took it, and not for the one that first caused it to be made.
#[cold]
fn note_loan(call: Call, buffer: u64) {
    let scope = call.process().thread().scope.get();
    call.ledger().reassign(Kind::Buffer, Key::opencl(buffer), call.site(), scope, call.process().now_for(Kind::Buffer));
}

/// Records the call's site if the ledger follows the object, and returns it.
fn note_reference(call: Call, object: AnyHandle, is_release: bool) -> Option<u32> {
    let is_programs = call.holder() == Holder::Program && (object.kind == Kind::Context || !call.is_hand_over());
    let site = (is_programs && call.ledger().is_followed(object.key())).then(|| call.site())?;
    call.ledger().add_reference(object.kind, object.key(), site, is_release);
    Some(site)
}

/// An error keeps the release from the driver. The flag asks for a call of `release_time::end` after the driver's.
#[inline(always)]
pub fn release(call: Call, object: AnyHandle, callbacks: &SafeCallbacks) -> Result<(Release, bool), Status> {
    let ((kind, handle), process) = (object.pair(), call.process());
    if kind == Kind::Svm {
        process.end_parts(object.key());
    }
    // A kernel's last release has more to do.
    if kind != Kind::Kernel
        && may_hurry(call, kind)
        && call.ledger().try_release(kind, Key::opencl(handle), move || process.now_for(kind))
    {
        return Ok((Release::Counted, false));
    }
    call.out_of_line(move |call| {
        let context = (kind == Kind::Context).then(|| call.ledger().lookup(kind, object.key())).flatten();
        let mut freed = context.filter(|known| (known.refs, known.kept) == (1, 0));
        let release = release_in_full(call, object, |known| {
            let map = memory_released(call, object, known);
            if known.refs + known.kept == 1 {
                let blocker = map.or_else(|| user_events::holding_up(call, kind, handle));
                // The driver will not free a buffer that goes to the pool.
                if blocker.is_some() || !object.typed().is_some_and(|buffer| call.objects().loans.has(buffer)) {
                    callbacks.register_for_release(call, object, known, blocker.unwrap_or_default());
                    freed = Some(*known);
                }
            }
        })?;
        Ok((release, freed.is_some_and(|known| release_time::begin(call, &known))))
    })
}

/// If the object is memory and this is its holder's last reference, `before_last` is called first.
pub fn release_in_full(call: Call, object: AnyHandle, before_last: impl FnOnce(&Known)) -> Result<Release, Status> {
    let ((kind, handle), ledger) = (object.pair(), call.ledger());
    let needs_site = kind == Kind::Context || call.is_checked();
    let site = note_reference(call, object, true).or_else(|| needs_site.then(|| call.site())).unwrap_or(0);
    let is_last = |known: &Known| (if call.holder() == Holder::Program { known.refs } else { known.kept }) <= 1;
    let mut known = None;
    // Two threads that release at once can both see two references. One of them has to learn that it has the last.
    for _ in 0..MOST_ATTEMPTS {
        if ledger.release_one_of_several(kind, Key::opencl(handle), call.holder()) {
            return Ok(Release::Counted);
        }
        known = ledger.lookup(kind, Key::opencl(handle));
        if known.as_ref().is_none_or(is_last) {
            break;
        }
    }
    match (kind, known.filter(|known| is_last(known) && known.refs + known.kept > 0)) {
        (Kind::Kernel, _) if known.is_none_or(|known| known.refs + known.kept <= 1) => {
            // The ledger cannot tell which release of an older kernel is its last.
            object.typed().filter(|_| known.is_some()).inspect(|&kernel| arguments::end(kernel));
            object.typed().filter(|_| call.is_inspected()).inspect(|&kernel| call.objects().kernels.forget(kernel));
        }
        (Kind::Event, Some(known)) if known.marks.contains(Marks::UNFINISHED) => user_events::released(call, handle),
        (Kind::Buffer | Kind::Svm, Some(known)) => before_last(&known),
        _ => {}
    }
    let release = ledger.release(kind, Key::opencl(handle), call.holder(), site, || call.process().now_for(kind));
    if release == Release::Excess {
        note_excess(call, object)?;
    }
    Ok(release)
}

/// Ends the maps and the uses of memory at its holder's last release. Returns a map that was still open.
pub fn memory_released(call: Call, memory: AnyHandle, known: &Known) -> Option<Blocker> {
    if known.refs + known.kept == 1 {
        call.process().with_usage(|table, now| table.release(memory.raw, now));
    }
    if call.holder() == Holder::Program { maps::released(call, memory, known) } else { None }
}

#[cold]
fn note_excess(call: Call, object: AnyHandle) -> Result<(), Status> {
    let Some(known) = call.ledger().lookup(object.kind, object.key()) else { return Ok(()) };
    if object.kind == Kind::Context && known.kept > 0 {
        // The driver would take the manager's reference, so it never sees this call. The program is told of success.
        return call.misuses(&known, Misuse::OverRelease).and(Err(CL_SUCCESS));
    }
    if known.is_pooled() {
        // The driver would free the pool's buffer. Without the pool, the handle would be invalid.
        return call.misuses(&known, Misuse::OverRelease).and(Err(CL_INVALID_MEM_OBJECT));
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
            call.ledger().undo_deferred_release(object.kind, object.key(), call.holder(), call.process().moment().now);
            note_reference(call, object, false);
        }
        Release::Unknown | Release::Excess => {}
    }
}
