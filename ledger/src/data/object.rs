//! The values with which callers describe an object to the ledger, and get an object's state back.

use serde::{Deserialize, Serialize};

use super::api::Api;
use super::kind::Kind;

/// The ledger's handles for CUDA's objects have this bit, which no address has. So they never meet OpenCL's.
pub const CUDA_HANDLE: u64 = 1 << 63;
/// The handle of a part that a library's pool has cut from a block has this bit too, because the two can begin at one address.
pub const PART_HANDLE: u64 = 1 << 62;

/// Who owns a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    Program,
    Manager,
}

/// The calling thread's shard, from `Ledger::join`, and the microseconds since the ledger started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moment {
    pub shard: u8,
    pub now: u64,
}

/// Facts about an object, one bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks(pub(crate) u8);

impl Marks {
    pub const NONE: Marks = Marks(0);
    /// Its bytes are host memory.
    pub const HOST: Marks = Marks(1);
    /// Its bytes count against `--limit`.
    pub const RESERVED: Marks = Marks(2);
    /// The driver may hand it to the program again after its last release, so a later use is no error.
    pub const MAY_RETURN: Marks = Marks(4);
    /// It is a program that was made from binaries.
    pub const FROM_BINARY: Marks = Marks(8);
    /// The latest of its releases that went through the journal had no reference to give up.
    pub(crate) const LATE_EXCESS: Marks = Marks(16);
    /// It is memory that has been mapped, or a user event. So its last release may leave something unfinished.
    pub const UNFINISHED: Marks = Marks(32);
    /// It has been retained.
    pub const RETAINED: Marks = Marks(64);
    /// It is a queue whose commands may complete in any order.
    pub const OUT_OF_ORDER: Marks = Marks(128);

    #[inline]
    pub fn has(self, mark: Marks) -> bool {
        self.0 & mark.0 != 0
    }

    #[inline]
    pub fn with(self, mark: Marks) -> Marks {
        Marks(self.0 | mark.0)
    }

    pub(crate) fn with_only_if(self, mark: Marks, is_set: bool) -> Marks {
        if is_set { self.with(mark) } else { Marks(self.0 & !mark.0) }
    }
}

/// An object that the driver has just returned.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Creation {
    pub kind: Kind,
    pub handle: u64,
    /// The type and the handle of the object that this one keeps alive.
    pub parent: Option<(Kind, u64)>,
    pub bytes: u64,
    pub marks: Marks,
    /// A program's or a module's source hash, a kernel's name from `Ledger::label`, a context's `Ledger::sub_device_list`, an event's
    /// `Position`, the flags of SVM, a sub-buffer's size, or the address of the host memory that a buffer uses.
    pub detail: u64,
    /// This is for an object without a parent. Others take their parent's device.
    pub device: u8,
    pub site: u32,
    pub scope: u32,
    pub destructor: u32,
    pub holder: Holder,
}

impl Creation {
    /// The `detail` of a buffer that the program has released, and that now waits in clmem's pool.
    pub const POOLED: u64 = u64::MAX;

    /// The `detail` of CUDA's pinned and managed memory, which no limit applies to.
    pub const UNLIMITED: u64 = u64::MAX - 1;

    /// False for what has only passed from the program to the pool.
    #[inline(always)]
    pub(crate) fn is_new(&self) -> bool {
        !(self.holder == Holder::Manager && self.kind == Kind::Buffer && self.detail == Creation::POOLED)
    }

    #[inline(always)]
    pub fn new(kind: Kind, handle: u64, parent: Option<(Kind, u64)>) -> Creation {
        let (marks, holder) = (Marks::NONE, Holder::Program);
        Creation { kind, handle, parent, bytes: 0, marks, detail: 0, device: 0, site: 0, scope: 0, destructor: 0, holder }
    }
}

/// What became of a release, or of another change to one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Counted,
    /// The ledger has no such handle.
    Unknown,
    /// The holder had no reference to give up.
    Excess,
    /// It waits in the journal, and may turn out to be any of the others.
    Deferred,
}

/// How far an answer about a handle can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// No change was waiting in the journal.
    Exact,
    /// The references are right, but an object that has none may be dead although it is called alive.
    Predicted,
    /// As `Predicted`, but the object may also have fewer references than the answer says.
    Doubtful,
}

/// What `Ledger::lookup` knows of a handle, whose object may be alive or dead.
#[derive(Clone, Copy, Debug)]
pub struct Known {
    pub kind: Kind,
    pub serial: u64,
    pub alive: bool,
    /// The program's references.
    pub refs: u32,
    /// The manager's references.
    pub kept: u32,
    pub bytes: u64,
    pub detail: u64,
    pub marks: Marks,
    pub device: u8,
    pub site: u32,
    pub release_site: u32,
    pub certainty: Certainty,
}

impl Known {
    /// Whether the program has released it, and it now waits in clmem's pool.
    pub fn is_pooled(&self) -> bool {
        self.kind == Kind::Buffer && self.detail == Creation::POOLED && self.refs == 0
    }
}

/// A live object in a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Object {
    pub record: u32,
    pub kind: Kind,
    pub serial: u64,
    pub handle: u64,
    pub bytes: u64,
    pub detail: u64,
    pub born: u64,
    pub refs: u32,
    pub kept: u32,
    /// The `record` of its parent, or 0 if that is its context.
    pub parent: u32,
    /// Its context's index in `Snapshot::contexts`.
    pub context: u32,
    pub site: u32,
    pub scope: u32,
    pub label: u32,
    pub device: u8,
    pub marks: Marks,
    /// At the peak it had been released, and only its sub-buffers or images kept it alive.
    pub was_pinned_at_peak: bool,
}

impl Object {
    pub fn api(&self) -> Api {
        if self.is_cudas() { Api::Cuda } else { Api::OpenCl }
    }

    pub fn is_cudas(&self) -> bool {
        self.handle & CUDA_HANDLE != 0
    }

    /// The handle as the program knows it.
    pub fn drivers_handle(&self) -> u64 {
        self.handle & !(CUDA_HANDLE | PART_HANDLE)
    }
}
