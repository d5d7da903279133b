//! Programs: what each is made from, and the size of its binaries.

use std::ffi::CStr;

use clmem_ledger::Kind;
use clmem_ledger::{Creation, Marks};
use opencl_sys::*;

use super::{Call, Hook};
use crate::abi::*;
use crate::dispatch::CallId;

/// What a program is made from.
#[derive(Clone, Copy)]
pub enum Code {
    Source(u32, Pointer, Sizes),
    Binaries(u32, Pointer, Sizes),
    Il(Pointer, usize),
    BuiltIn(Text),
}

impl Code {
    /// # Safety
    /// The driver has accepted these arguments, and they outlive the result.
    pub unsafe fn pieces<'a>(self) -> Vec<&'a [u8]> {
        // SAFETY: the caller's promise. A source string without a length ends with a NUL.
        unsafe {
            match self {
                Code::Source(count, pieces, lengths) | Code::Binaries(count, pieces, lengths) => {
                    let lengths = array(lengths, count as usize);
                    let piece = |(at, &start): (usize, &*const u8)| match lengths.get(at).copied().unwrap_or(0) {
                        0 if matches!(self, Code::Source(..)) && !start.is_null() => {
                            CStr::from_ptr(start.cast()).to_bytes()
                        }
                        length => array(start, length),
                    };
                    array(pieces.cast::<*const u8>(), count as usize).iter().enumerate().map(piece).collect()
                }
                Code::Il(start, length) => vec![array(start.cast(), length)],
                Code::BuiltIn(names) => {
                    names.0.as_ref().map(|start| CStr::from_ptr(start).to_bytes()).into_iter().collect()
                }
            }
        }
    }
}

/// The first 8 bytes of the BLAKE3 hash.
pub(super) fn short_hash(pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for piece in pieces {
        hasher.update(piece.as_ref());
    }
    u64::from_be_bytes(hasher.finalize().as_bytes().as_chunks().0[0])
}

pub struct CreateProgram(pub Context, pub Code);

impl Hook<Program> for CreateProgram {
    unsafe fn after(&mut self, call: &Call, program: &mut Program, _: Status) {
        if program.0 == 0 {
            return;
        }
        // SAFETY: the call succeeded.
        let pieces = unsafe { self.1.pieces() };
        let is_binary = matches!(self.1, Code::Binaries(..));
        let marks = if is_binary { Marks::FROM_BINARY } else { Marks::NONE };
        call.record(Creation {
            detail: short_hash(&pieces),
            marks,
            ..Creation::new(Kind::Program, program.0, Some(self.0.typed()))
        });
        if is_binary {
            call.ledger().set_binary_bytes(program.0, pieces.iter().map(|binary| binary.len() as u64).sum());
        }
    }
}

/// The program, the query's name, and the size and place of its answer.
pub struct ProgramQuery(pub Program, pub u32, pub usize, pub Pointer);

impl Hook<Status> for ProgramQuery {
    unsafe fn after(&mut self, call: &Call, _: &mut Status, status: Status) {
        let ProgramQuery(program, name, size, answer) = *self;
        if status != CL_SUCCESS || name != CL_PROGRAM_BINARY_SIZES || answer.is_null() {
            return;
        }
        // SAFETY: the driver accepted the program, and wrote a size for each of its devices.
        let bytes: usize = unsafe {
            let devices =
                call.driver().number::<u32>(CallId::clGetProgramInfo, program.0, CL_PROGRAM_NUM_DEVICES).unwrap_or(0);
            (0..(devices as usize).min(size / size_of::<usize>()))
                .map(|at| answer.cast::<usize>().add(at).read_unaligned())
                .sum()
        };
        call.ledger().set_binary_bytes(program.0, bytes as u64);
    }
}
