//! The program's `clGet*Info` calls: what one asks about, and where its answer goes.

pub use clmem_opencl::Subject;
use opencl_sys::{CL_INVALID_VALUE, CL_SUCCESS};

use super::outcome::Outcome;
use super::types::*;

/// The last three arguments of the program's query: the room for the answer, its place, and the place for its size.
#[derive(Clone, Copy)]
pub struct Reply(pub(super) usize, pub(super) Pointer, pub(super) Pointer);

impl Reply {
    /// Answers the query in the driver's place.
    pub fn give(self, bytes: &[u8]) -> Status {
        let Reply(room, Pointer(value), Pointer(size)) = self;
        if !value.is_null() && room < bytes.len() {
            return CL_INVALID_VALUE;
        }
        // SAFETY: OpenCL requires each pointer to be null or writable, and the room for the value has been checked.
        unsafe {
            if !value.is_null() {
                value.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
            if !size.is_null() {
                size.cast::<usize>().write_unaligned(bytes.len());
            }
        }
        CL_SUCCESS
    }

    /// Lowers an answer of 8 bytes to `most`.
    pub fn lower_to(self, outcome: Outcome, most: u64) {
        if self.word(outcome, 0).is_some_and(|answer| answer > most) {
            self.give(&most.to_ne_bytes());
        }
    }

    /// False if the program asks only for the answer's size.
    pub fn has_room(self) -> bool {
        !self.1.0.is_null()
    }

    /// An answer that is a status, if the query succeeded and the program had room for it.
    pub fn status(self, outcome: Outcome) -> Option<Status> {
        let Reply(room, Pointer(value), _) = self;
        // SAFETY: it lies within the room that the program passed.
        (outcome.is_success() && !value.is_null() && room >= 4)
            .then(|| unsafe { value.cast::<Status>().read_unaligned() })
    }

    /// One 8-byte word of the answer, if the query succeeded and the program had room for that word.
    pub fn word(self, outcome: Outcome, at: usize) -> Option<u64> {
        let Reply(room, Pointer(value), _) = self;
        let is_there = outcome.is_success() && !value.is_null() && at < room / 8;
        // SAFETY: the word lies within the room that the program passed.
        is_there.then(|| unsafe { value.cast::<u64>().add(at).read_unaligned() })
    }
}
