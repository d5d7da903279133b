//! What came of a call.

use std::ffi::c_void;

use opencl_sys::CL_SUCCESS;

use super::types::*;

#[derive(Clone, Copy)]
pub struct Outcome {
    pub returned: Returned,
    /// A call that has no way to give a status, such as `clSVMAlloc`, always has `CL_SUCCESS`.
    pub status: Status,
    pub origin: Origin,
}

/// The call's return value, unless that is its status.
#[derive(Clone, Copy)]
pub enum Returned {
    Nothing,
    Handle(AnyHandle),
    Address(usize),
}

/// Who answered the call.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Driver,
    /// clmem answered in the driver's place. An object that it returns is not new, but has one more reference.
    Reuse,
    /// clmem kept the call from the driver.
    Refusal,
}

impl Outcome {
    pub fn refused(status: Status) -> Outcome {
        Outcome { returned: Returned::Nothing, status, origin: Origin::Refusal }
    }

    pub fn answered(status: Status) -> Outcome {
        Outcome { returned: Returned::Nothing, status, origin: Origin::Reuse }
    }

    pub fn existing<const KIND: usize>(object: Handle<KIND>) -> Outcome {
        Outcome { returned: Returned::Handle(object.any()), ..Outcome::answered(CL_SUCCESS) }
    }

    #[inline(always)]
    pub fn is_success(&self) -> bool {
        self.status == CL_SUCCESS
    }

    /// The handle that the call returned, unless that is null.
    #[inline(always)]
    pub fn object(&self) -> Option<AnyHandle> {
        match self.returned {
            Returned::Handle(handle) if handle.raw != 0 => Some(handle),
            _ => None,
        }
    }

    pub fn made<const KIND: usize>(&self) -> Option<Handle<KIND>> {
        self.object()?.typed()
    }

    /// The pointer that the call returned, or 0.
    pub fn address(&self) -> usize {
        if let Returned::Address(address) = self.returned { address } else { 0 }
    }

    /// What the call wrote to `out`, if it succeeded and the program asked for that.
    #[inline(always)]
    pub fn written<T: Copy>(&self, out: Out<T>) -> Option<T> {
        // SAFETY: a call that succeeds writes to each such pointer that is not null.
        (self.is_success() && !out.0.is_null()).then(|| unsafe { *out.0 })
    }
}

/// A type that calls return.
pub trait ReturnType: Copy {
    /// The outcome of a call that has no `errcode_ret`.
    fn outcome(self) -> Outcome;
    fn of(outcome: Outcome) -> Self;
}

#[inline(always)]
fn from_driver(returned: Returned, status: Status) -> Outcome {
    Outcome { returned, status, origin: Origin::Driver }
}

impl ReturnType for Status {
    #[inline(always)]
    fn outcome(self) -> Outcome {
        from_driver(Returned::Nothing, self)
    }

    #[inline(always)]
    fn of(outcome: Outcome) -> Self {
        outcome.status
    }
}

impl<const KIND: usize> ReturnType for Handle<KIND> {
    #[inline(always)]
    fn outcome(self) -> Outcome {
        from_driver(Returned::Handle(self.any()), CL_SUCCESS)
    }

    #[inline(always)]
    fn of(outcome: Outcome) -> Self {
        let Returned::Handle(handle) = outcome.returned else { return Handle::NULL };
        // SAFETY: it is what the call returned, which has this type.
        unsafe { Handle::new(handle.raw as *mut c_void) }
    }
}

impl ReturnType for Pointer {
    #[inline(always)]
    fn outcome(self) -> Outcome {
        from_driver(Returned::Address(self.address()), CL_SUCCESS)
    }

    #[inline(always)]
    fn of(outcome: Outcome) -> Self {
        Pointer(outcome.address() as *mut c_void)
    }
}

impl ReturnType for () {
    #[inline(always)]
    fn outcome(self) -> Outcome {
        from_driver(Returned::Nothing, CL_SUCCESS)
    }

    #[inline(always)]
    fn of(_: Outcome) {}
}
