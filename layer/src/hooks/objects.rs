//! Creating, retaining and releasing, for every kind of object.

use clmem_ledger::Kind;
use clmem_ledger::{self as live, Creation, Holder, Marks, Misuse};
use opencl_sys::{CL_QUEUE_ON_DEVICE_DEFAULT, CL_QUEUE_PROPERTIES, CL_SUCCESS};

use super::{Call, Hook, check};
use crate::abi::*;

/// Makes an object of this kind that has no bytes of its own and keeps the handle alive.
pub struct Create<const PARENT: usize>(pub Kind, pub Handle<PARENT>);

impl<const PARENT: usize, const MADE: usize> Hook<Handle<MADE>> for Create<PARENT> {
    const NEEDS_ROOM: bool = false;

    #[inline(always)]
    unsafe fn after(&mut self, call: &Call, made: &mut Handle<MADE>, _: Status) {
        if made.0 != 0 {
            call.record(Creation::new(self.0, made.0, Some(self.1.typed())));
        }
    }
}

pub struct CreateQueue {
    context: Context,
    flags: u64,
    /// Pairs of a name and a value, up to a name of 0. It may be null.
    properties: *const u64,
}

impl CreateQueue {
    pub fn with_flags(context: Context, flags: u64) -> Self {
        CreateQueue { context, flags, properties: std::ptr::null() }
    }

    pub fn with_properties(context: Context, properties: Pointer) -> Self {
        CreateQueue { context, flags: 0, properties: properties.cast() }
    }

    /// # Safety
    /// The driver has accepted the properties.
    unsafe fn asks_for_default(&self) -> bool {
        let (mut flags, mut pair) = (self.flags, self.properties);
        // SAFETY: in a list that the driver has accepted, a value and another name follow each name other than 0.
        unsafe {
            while !pair.is_null() && *pair != 0 {
                if *pair == u64::from(CL_QUEUE_PROPERTIES) {
                    flags |= *pair.add(1);
                }
                pair = pair.add(2);
            }
        }
        flags & CL_QUEUE_ON_DEVICE_DEFAULT != 0
    }
}

impl Hook<Queue> for CreateQueue {
    unsafe fn after(&mut self, call: &Call, queue: &mut Queue, status: Status) {
        // Asking for the default device queue a second time retains the first.
        // SAFETY: the driver has returned a queue, so it has accepted the properties.
        let is_default = queue.0 != 0 && unsafe { self.asks_for_default() };
        let exists = is_default && call.ledger().lookup(Kind::Queue, queue.0).is_some_and(|known| known.refs > 0);
        // SAFETY: the caller's promise.
        unsafe {
            match exists {
                true => Retain(*queue).after(call, &mut { status }, status),
                false => Create(Kind::Queue, self.context).after(call, queue, status),
            }
        }
    }
}

pub struct Retain<const KIND: usize>(pub Handle<KIND>);

impl<const KIND: usize> Hook<Status> for Retain<KIND> {
    const NEEDS_ROOM: bool = false;

    #[inline(always)]
    unsafe fn after(&mut self, call: &Call, _: &mut Status, status: Status) {
        let (kind, handle) = self.0.typed();
        let process = call.process;
        if status == CL_SUCCESS
            && call.ledger().retain(kind, handle, call.holder(), move || process.moment())
            && kind == Kind::Context
        {
            note_context_reference(call, handle, call.site(), false);
        }
        if kind == Kind::Buffer && status == CL_SUCCESS && call.is_hand_over() {
            note_loan(&call.copy(), handle);
        }
    }
}

#[cold]
fn note_loan(call: &Call, handle: u64) {
    let scope = call.process.thread().scope.get();
    call.ledger().reassign_buffer(handle, call.site(), scope, call.process.now_for(Kind::Buffer));
}

fn note_context_reference(call: &Call, handle: u64, site: u32, is_release: bool) {
    if call.holder() == Holder::Program {
        call.ledger().add_context_reference(handle, site, is_release);
    }
}

pub struct Release<const KIND: usize> {
    handle: Handle<KIND>,
    outcome: live::Release,
}

impl<const KIND: usize> Release<KIND> {
    #[inline(always)]
    pub fn of(handle: Handle<KIND>) -> Self {
        Release { handle, outcome: live::Release::Unknown }
    }

    /// The driver has refused the release, so the program still has its reference.
    #[cold]
    #[inline(never)]
    fn undo(handle: Handle<KIND>, outcome: live::Release, call: &Call) {
        match outcome {
            // SAFETY: `Retain` reads no memory of the caller's.
            live::Release::Counted => unsafe { Retain(handle).after(call, &mut { CL_SUCCESS }, CL_SUCCESS) },
            live::Release::Deferred => {
                let (kind, handle) = handle.typed();
                call.ledger().undo_deferred_release(kind, handle, call.holder(), call.process.moment().now);
                if kind == Kind::Context {
                    note_context_reference(call, handle, call.site(), false);
                }
            }
            live::Release::Unknown | live::Release::Excess => {}
        }
    }

    #[cold]
    fn excess(handle: Handle<KIND>, call: &Call) -> Result<(), Status> {
        let (kind, handle) = handle.typed();
        match call.ledger().lookup(kind, handle) {
            // The reference that the driver would take is the manager's. "Refused" with success, it sees no call.
            Some(object) if kind == Kind::Context && object.kept > 0 => {
                check::misused(call, Misuse::OverRelease, &object).and(Err(CL_SUCCESS))
            }
            Some(object) if object.alive || call.process.checker.trusts(kind) => {
                check::misused(call, Misuse::OverRelease, &object)
            }
            _ => Ok(()),
        }
    }
}

impl<const KIND: usize, R> Hook<R> for Release<KIND> {
    const CHECKS_HANDLES: bool = true;
    const NEEDS_ROOM: bool = false;

    /// The ledger goes first: once the driver frees a handle, another thread can be given its address.
    #[inline(always)]
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        let (kind, handle) = self.handle.typed();
        let site = if kind == Kind::Context || call.is_checked() { call.site() } else { 0 };
        if kind == Kind::Context {
            note_context_reference(call, handle, site, true);
        }
        let process = call.process;
        self.outcome =
            call.ledger().release(kind, handle, call.holder(), site, move || process.now_for(Handle::<KIND>::KIND));
        if self.outcome == live::Release::Excess {
            return Self::excess(self.handle, &call.copy());
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn after(&mut self, call: &Call, _: &mut R, status: Status) {
        if status != CL_SUCCESS {
            Self::undo(self.handle, self.outcome, &call.copy());
        }
    }
}

/// For a call after which the driver may hand the object back, even once the program has released it.
pub struct MayReturn<const KIND: usize>(pub Handle<KIND>);

impl<const KIND: usize> Hook<Status> for MayReturn<KIND> {
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        call.ledger().mark(Handle::<KIND>::KIND, self.0.0, Marks::MAY_RETURN);
        Ok(())
    }
}

/// The handles that a call put in `out`, which has room for `room`.
///
/// # Safety
/// The call succeeded with these arguments.
pub unsafe fn handles_made<'a, T>(room: u32, out: Out<T>, count: CountOut) -> &'a [T] {
    // SAFETY: the driver has written the count, and that many handles.
    unsafe { array(out.0, count.0.as_ref().map_or(0, |&made| room.min(made)) as usize) }
}
