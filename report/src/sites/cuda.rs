//! The frames of the CUDA runtime.
//!
//! The runtime is usually linked into the user's own program, so only the names of its frames give them away.

use crate::model::StackFrame;
use crate::words::file_name;

/// How the runtime's hidden functions begin, and the stubs that nvcc writes for a launch.
const INNER_NAMES: [&str; 4] = ["libcudart_static_", "__cuda", "cudart::", STUB];
const STUB: &str = "_device_stub_";

/// The user's own function may well be called `cudaSolve`, but it then has a line in the user's file.
fn is_public(frame: &StackFrame) -> bool {
    let is_named =
        frame.function.split(['(', '<']).next().and_then(|name| name.rsplit(' ').next()?.strip_prefix("cuda"));
    is_named.is_some_and(|rest| rest.starts_with(char::is_uppercase))
        && (frame.line == 0 || file_name(&frame.file) == "cuda_runtime.h")
}

fn is_in_runtime(frame: &StackFrame) -> bool {
    let is_inner = |function: &str| INNER_NAMES.iter().any(|start| function.contains(start));
    is_public(frame) || file_name(&frame.module).starts_with("libcudart") || is_inner(frame.function.short())
}

/// nvcc calls a stub from a function that has the kernel's name and line.
fn is_kernel_of(stub: &StackFrame, caller: &StackFrame) -> bool {
    let kernel = caller.function.short();
    stub.function.split_once(STUB).zip(kernel.rsplit("::").next()).is_some_and(|((_, rest), name)| rest.contains(name))
}

/// How many of the innermost frames are the runtime's. Some of those have no name.
pub fn runtime_frames(frames: &[StackFrame]) -> usize {
    let inner = frames.iter().take_while(|frame| is_in_runtime(frame) || frame.function.is_empty());
    let named = inner.enumerate().filter(|(_, frame)| is_in_runtime(frame)).last();
    match named {
        Some((at, stub)) if frames.get(at + 1).is_some_and(|caller| is_kernel_of(stub, caller)) => at + 2,
        Some((at, _)) => at + 1,
        None => 0,
    }
}

/// The runtime's function that the program called, if it called one.
pub fn runtime_call(frames: &[StackFrame]) -> Option<String> {
    let own = Some(&frames[..runtime_frames(frames)]).filter(|own| !own.is_empty())?;
    Some(own.iter().find(|frame| is_public(frame)).map(|frame| frame.function.short().to_owned()).unwrap_or_default())
}
