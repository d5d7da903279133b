//! OpenCL's argument types, told apart by what they mean so that one table can describe every call.

use std::ffi::{CStr, c_char, c_void};

use clmem_ledger::Kind;

pub type Status = i32;
/// Memory or a callback that clmem does not look into.
pub type Pointer = *mut c_void;

/// A handle whose type is `Kind::ALL[KIND]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle<const KIND: usize>(pub u64);

impl<const KIND: usize> Handle<KIND> {
    pub const KIND: Kind = Kind::ALL[KIND];

    #[inline]
    pub fn typed(self) -> (Kind, u64) {
        (Self::KIND, self.0)
    }
}

pub type Context = Handle<{ Kind::Context as usize }>;
pub type Queue = Handle<{ Kind::Queue as usize }>;
pub type Mem = Handle<{ Kind::Buffer as usize }>;
pub type Program = Handle<{ Kind::Program as usize }>;
pub type Kernel = Handle<{ Kind::Kernel as usize }>;
pub type Event = Handle<{ Kind::Event as usize }>;
pub type Sampler = Handle<{ Kind::Sampler as usize }>;
pub type Device = Handle<{ Kind::SubDevice as usize }>;
pub type CommandBuffer = Handle<{ Kind::CommandBuffer as usize }>;
/// The start of an SVM or USM allocation.
pub type Svm = Handle<{ Kind::Svm as usize }>;

/// An array of handles. Its length is the argument before it.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct List<T>(pub *const T);

/// Where a call puts what it makes; may be null.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Out<T>(pub *mut T);

/// `errcode_ret`. Hooks never see it null.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct StatusOut(pub *mut Status);

/// Where a call says how many objects it made. Hooks never see it null.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct CountOut(pub *mut u32);

/// A C string; may be null.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Text(pub *const c_char);

/// An array of sizes: an origin, a region, work sizes or lengths.
pub type Sizes = *const usize;

impl Text {
    /// # Safety
    /// The pointer is null, or a C string that outlives the result.
    pub unsafe fn read<'a>(self) -> std::borrow::Cow<'a, str> {
        // SAFETY: the caller's promise.
        if self.0.is_null() { "".into() } else { unsafe { CStr::from_ptr(self.0) }.to_string_lossy() }
    }
}

/// Empty for a null pointer.
///
/// # Safety
/// `start` is null, or points to `count` values that outlive the result.
pub unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// An argument or a result, for code that treats all calls alike.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    Handle(Kind, u64),
    Handles(Kind, *const u64),
    HandlesOut(Kind, *mut u64),
    Unsigned(u64),
    Signed(i64),
    Pointer(Pointer),
    Sizes(Sizes),
    Text(Text),
    /// Where a call says how many objects it made.
    Count(*mut u32),
    /// `errcode_ret`, or a result of `void`.
    Nothing,
}

pub trait Argument: Copy {
    fn value(self) -> Value;

    /// Points a null `StatusOut` at `spare`, and a null `CountOut` too if the call has room for handles.
    #[inline]
    fn or_spare(self, _spare: *mut u32, _has_room: bool) -> Self {
        self
    }

    #[inline]
    fn is_room_for_handles(self) -> bool {
        false
    }

    #[inline]
    fn status_out(self) -> Option<*mut Status> {
        None
    }
}

macro_rules! arguments {
    ($($type:ty => |$it:pat_param| $value:expr;)*) => {$(
        impl Argument for $type {
            fn value(self) -> Value {
                let $it = self;
                $value
            }
        }
    )*};
}

arguments! {
    u32 => |number| Value::Unsigned(number.into());
    u64 => |number| Value::Unsigned(number);
    usize => |number| Value::Unsigned(number as u64);
    i32 => |number| Value::Signed(number.into());
    Pointer => |pointer| Value::Pointer(pointer);
    Sizes => |sizes| Value::Sizes(sizes);
    Text => |text| Value::Text(text);
    () => |()| Value::Nothing;
}

impl<const KIND: usize> Argument for Handle<KIND> {
    fn value(self) -> Value {
        Value::Handle(Self::KIND, self.0)
    }
}

impl<const KIND: usize> Argument for List<Handle<KIND>> {
    fn value(self) -> Value {
        Value::Handles(Handle::<KIND>::KIND, self.0.cast())
    }
}

impl<const KIND: usize> Argument for Out<Handle<KIND>> {
    fn value(self) -> Value {
        Value::HandlesOut(Handle::<KIND>::KIND, self.0.cast())
    }

    #[inline]
    fn is_room_for_handles(self) -> bool {
        !self.0.is_null()
    }
}

impl Argument for StatusOut {
    fn value(self) -> Value {
        Value::Nothing
    }

    #[inline]
    fn or_spare(self, spare: *mut u32, _has_room: bool) -> Self {
        if self.0.is_null() { StatusOut(spare.cast()) } else { self }
    }

    #[inline]
    fn status_out(self) -> Option<*mut Status> {
        Some(self.0)
    }
}

impl Argument for CountOut {
    fn value(self) -> Value {
        Value::Count(self.0)
    }

    #[inline]
    fn or_spare(self, spare: *mut u32, has_room: bool) -> Self {
        // Some drivers refuse a call that asks for neither the handles nor their number.
        if self.0.is_null() && has_room { CountOut(spare) } else { self }
    }
}

/// What a call returns.
pub trait Outcome: Argument {
    fn failure(status: Status) -> Self;

    /// The status of a call that has no `errcode_ret`.
    #[inline]
    fn status(self) -> Status {
        opencl_sys::CL_SUCCESS
    }
}

impl Outcome for Status {
    fn failure(status: Status) -> Self {
        status
    }

    #[inline]
    fn status(self) -> Status {
        self
    }
}

impl<const KIND: usize> Outcome for Handle<KIND> {
    fn failure(_: Status) -> Self {
        Handle(0)
    }
}

impl Outcome for Pointer {
    fn failure(_: Status) -> Self {
        std::ptr::null_mut()
    }
}

impl Outcome for () {
    fn failure(_: Status) {}
}
