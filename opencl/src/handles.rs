//! A type of handle for each kind of object. Each has the layout of its C type.

use std::ffi::c_void;

use clmem_ledger::{Key, Kind};

/// A handle to an object of the kind `Kind::ALL[KIND]`. It may be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle<const KIND: usize>(pub(crate) u64);

pub type Context = Handle<{ Kind::Context as usize }>;
pub type Queue = Handle<{ Kind::Queue as usize }>;
/// A buffer, an image or a pipe.
pub type Mem = Handle<{ Kind::Buffer as usize }>;
pub type Program = Handle<{ Kind::Program as usize }>;
pub type Kernel = Handle<{ Kind::Kernel as usize }>;
pub type Event = Handle<{ Kind::Event as usize }>;
pub type Sampler = Handle<{ Kind::Sampler as usize }>;
/// Any device. Only sub-devices are objects that the ledger counts.
pub type Device = Handle<{ Kind::SubDevice as usize }>;
pub type CommandBuffer = Handle<{ Kind::CommandBuffer as usize }>;
/// The start of an SVM or USM allocation.
pub type Svm = Handle<{ Kind::Svm as usize }>;

/// A handle of any type, in the form that the ledger takes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AnyHandle {
    pub kind: Kind,
    pub raw: u64,
}

impl<const KIND: usize> Handle<KIND> {
    pub const KIND: Kind = Kind::ALL[KIND];
    pub const NULL: Self = Handle(0);

    /// # Safety
    /// `pointer` is null, or the handle of an object of this kind that is alive whenever it is passed to a driver.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut c_void) -> Self {
        Handle(pointer as u64)
    }

    #[inline(always)]
    pub fn raw(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn key(self) -> Key {
        Key::opencl(self.0)
    }

    #[inline(always)]
    pub fn any(self) -> AnyHandle {
        AnyHandle { kind: Self::KIND, raw: self.0 }
    }

    #[inline(always)]
    pub fn non_null(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }

    pub fn pointer(self) -> *mut c_void {
        self.0 as *mut c_void
    }
}

impl<const KIND: usize> From<Handle<KIND>> for AnyHandle {
    fn from(handle: Handle<KIND>) -> AnyHandle {
        handle.any()
    }
}

impl AnyHandle {
    /// # Safety
    /// `raw` is the handle of an object of this kind, which stays alive for as long as it is passed to a driver.
    pub unsafe fn new(kind: Kind, raw: u64) -> AnyHandle {
        AnyHandle { kind: kind.handle_type(), raw }
    }

    #[inline(always)]
    pub fn key(self) -> Key {
        Key::opencl(self.raw)
    }

    #[inline(always)]
    pub fn pair(self) -> (Kind, u64) {
        (self.kind, self.raw)
    }

    /// The handle with its type, if that is the one asked for.
    #[inline(always)]
    pub fn typed<const KIND: usize>(self) -> Option<Handle<KIND>> {
        (self.kind == Handle::<KIND>::KIND).then_some(Handle(self.raw))
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Platform(pub(crate) u64);

impl Platform {
    pub fn raw(self) -> u64 {
        self.0
    }

    pub fn pointer(self) -> *mut c_void {
        self.0 as *mut c_void
    }
}
