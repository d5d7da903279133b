//! What the ledger finds an object by: its API and its handle.

use serde::{Deserialize, Serialize};

use super::kind::Kind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Api {
    #[default]
    OpenCl,
    Cuda,
}

impl Api {
    /// The kind of the memory that has addresses.
    #[inline(always)]
    pub fn memory_kind(self) -> Kind {
        match self {
            Api::OpenCl => Kind::Svm,
            Api::Cuda => Kind::Buffer,
        }
    }

    /// The inverse of `as u8`. It reads only the lowest bit.
    #[inline(always)]
    pub(crate) fn from_code(code: u8) -> Api {
        if code & 1 == 0 { Api::OpenCl } else { Api::Cuda }
    }
}

/// Names an object. Two APIs may use the same handle, and a handle may use all of its 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub api: Api,
    /// The handle as the program knows it. For a part of a pool's block, this is its address.
    pub handle: u64,
    is_part: bool,
}

impl Key {
    #[inline(always)]
    pub const fn new(api: Api, handle: u64) -> Key {
        Key { api, handle, is_part: false }
    }

    #[inline(always)]
    pub const fn opencl(handle: u64) -> Key {
        Key::new(Api::OpenCl, handle)
    }

    #[inline(always)]
    pub const fn cuda(handle: u64) -> Key {
        Key::new(Api::Cuda, handle)
    }

    /// The key of a part of this block. It differs from the block's key even if both begin at one address.
    #[inline(always)]
    pub const fn part_at(self, address: u64) -> Key {
        Key { api: self.api, handle: address, is_part: true }
    }

    #[inline(always)]
    pub const fn is_part(self) -> bool {
        self.is_part
    }

    /// A number below 4 that stands for everything but the handle.
    #[inline(always)]
    pub(crate) fn namespace(self) -> u8 {
        self.api as u8 | u8::from(self.is_part) << 1
    }

    #[inline(always)]
    pub(crate) fn in_namespace(namespace: u8, handle: u64) -> Key {
        Key { api: Api::from_code(namespace), handle, is_part: namespace & 2 != 0 }
    }
}
