//! What a program that was built from source says about itself. One that is made from a binary may have forgotten it.
//!
//! A recording is the metadata of a cache entry. Its first byte says how the entry may be used. The second is what each
//! kernel adds to its program's reference count. Then come the answers, each as five words (the query, the place, the
//! status and two lengths), the kernel's name and the value. It is searched where it lies, so a hit parses nothing.

use clmem_manager::raw::ProgramSharing;
use opencl_sys::CL_SUCCESS;

use crate::cl::{Reply, Status};

/// The name of this layout, which is part of each entry's key.
pub const FORMAT: &str = "twin 2";

/// These are the values of the first byte.
pub const SHARED: u8 = b'S';
pub const MAY_HAVE_VARIABLES: u8 = b'P';
pub const HAS_VARIABLES: u8 = b'V';
pub const KERNELS_REFUSED: u8 = b'K';

/// This is not one of OpenCL's queries. It gives the name of the kernel at each place of `clCreateKernelsInProgram`.
pub const KERNEL_AT: u32 = 0;
/// This place stands for every index past a kernel's last argument.
pub const NO_SUCH_ARGUMENT: u32 = u32::MAX;

/// A query's name, the index of its device or argument, and its kernel's name if it has one.
#[derive(Clone, Copy, PartialEq)]
pub struct Question<'a>(pub u32, pub u32, pub &'a str);

pub type RecordedReply = Result<Vec<u8>, Status>;

pub fn append(recording: &mut Vec<u8>, Question(query, place, kernel): Question, answer: &RecordedReply) {
    let (status, value) = answer.as_ref().map_or_else(|&status| (status, &[][..]), |value| (CL_SUCCESS, value));
    let words = [query, place, status as u32, kernel.len() as u32, value.len() as u32];
    recording.extend(words.iter().flat_map(|word| word.to_le_bytes()).chain(kernel.bytes()));
    recording.extend_from_slice(value);
}

#[derive(Clone, Copy)]
pub struct Recording<'a>(pub &'a [u8]);

impl<'a> Recording<'a> {
    pub fn usage(self) -> ProgramSharing {
        match self.0.first().copied() {
            Some(SHARED) => ProgramSharing::Shared,
            Some(MAY_HAVE_VARIABLES) => ProgramSharing::Private,
            Some(HAS_VARIABLES) => ProgramSharing::Never("program-variables"),
            _ => ProgramSharing::Never("kernels-refused"),
        }
    }

    pub fn references_per_kernel(self) -> u32 {
        self.0.get(1).map_or(0, |&count| count.into())
    }

    pub fn find(self, wanted: Question) -> Option<(Status, &'a [u8])> {
        let mut rest = self.0.get(2..)?;
        loop {
            let (words, after) = rest.split_first_chunk::<20>()?;
            let [query, place, status, name, value] =
                std::array::from_fn(|at| u32::from_le_bytes(words.as_chunks().0[at]));
            let (name, after) = after.split_at_checked(name as usize)?;
            let (value, after) = after.split_at_checked(value as usize)?;
            if (query, place, name) == (wanted.0, wanted.1, wanted.2.as_bytes()) {
                return Some((status as Status, value));
            }
            rest = after;
        }
    }

    /// Answers the program's query, or returns `None` if it was not recorded.
    pub fn replay(self, question: Question, reply: Reply) -> Option<Status> {
        self.find(question).map(|(status, value)| if status == CL_SUCCESS { reply.give(value) } else { status })
    }
}
