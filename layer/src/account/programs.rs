//! Programs, and their kernels. A kernel keeps its program alive.

use clmem_ledger::{Creation, Detail, Kind, Marks};
use opencl_sys::{CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_NUM_DEVICES};

use super::creation::record;
use crate::call::Call;
use crate::cl::{Code, Context, Kernel, Outcome, Program, Reply, Subject};
use crate::managed;
use crate::objects::arguments;

/// The first 8 bytes of the BLAKE3 hash.
pub fn short_hash(pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for piece in pieces {
        hasher.update(piece.as_ref());
    }
    u64::from_be_bytes(hasher.finalize().as_bytes().as_chunks().0[0])
}

pub fn created(call: Call, context: Context, code: Code, outcome: Outcome) {
    let Some(program) = outcome.object() else { return };
    let (pieces, is_binary) = (code.pieces(), matches!(code, Code::Binaries(..)));
    let marks = if is_binary { Marks::FROM_BINARY } else { Marks::empty() };
    let object = Creation::new(Kind::Program, program.key(), Some(context.any().pair()));
    record(call, Creation { detail: Detail::SourceHash(short_hash(&pieces)), marks, ..object });
    if is_binary {
        call.ledger().set_binary_bytes(program.key(), pieces.iter().map(|binary| binary.len() as u64).sum());
    }
}

/// Asking for the size of the binaries can make a driver compile them, so clmem only listens when the program asks.
pub fn queried(call: Call, program: Program, name: u32, reply: Reply, outcome: Outcome) {
    if name == CL_PROGRAM_BINARY_SIZES && outcome.is_success() && reply.has_room() {
        let devices: u32 = call.driver().number(Subject::Program(program), CL_PROGRAM_NUM_DEVICES).unwrap_or(0);
        let bytes = (0..devices as usize).map_while(|at| reply.word(outcome, at)).sum();
        call.ledger().set_binary_bytes(program.key(), bytes);
    }
}

pub fn kernel_created(call: Call, kernel: Kernel, program: Program, name: &str, original: Option<Kernel>) {
    arguments::begin(kernel, original);
    let detail = Detail::KernelName(call.ledger().label(name));
    record(call, Creation { detail, ..Creation::new(Kind::Kernel, kernel.key(), Some(program.any().pair())) });
}

pub fn kernel_cloned(call: Call, original: Kernel, outcome: Outcome) {
    let Some(clone) = outcome.made() else { return };
    // For a kernel of a cached program, the driver would name the backing program.
    let cached = managed::existing().ok().flatten().and_then(|_| call.objects().kernels.cached_program(clone));
    let program = cached.map(|cached| *cached.program).or_else(|| call.driver().program_of(clone));
    kernel_created(call, clone, program.unwrap_or(Program::NULL), &call.driver().kernel_name(clone), Some(original));
    if call.is_inspected() {
        call.objects().kernels.copy(call.ledger(), original, clone);
    }
}
