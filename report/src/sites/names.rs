//! Frames as a person reads them.

use super::python;
use crate::model::StackFrame;
use crate::words::file_name;

/// `build_kernel (cache.hpp:88)`, or as much of that as is known.
pub fn describe_frame(frame: &StackFrame, with_module: bool) -> String {
    let (function, module) = (function_of(frame), file_name(&frame.module));
    if frame.is_script() {
        return format!("{function} ({})", python::place(frame));
    }
    let place = format!("{}:{}", file_name(&frame.file), frame.line);
    match (function.is_empty(), frame.line, with_module) {
        (true, 0, _) => format!("{module}+{}", frame.offset),
        (true, ..) => format!("{place} ({module})"),
        (false, 0, _) => format!("{function} ({module}+{})", frame.offset),
        (false, _, true) => format!("{function} ({place} in {module})"),
        (false, _, false) => format!("{function} ({place})"),
    }
}

/// `build_kernel` or `Solver.step`. It is empty if the frame has no name.
pub fn function_of(frame: &StackFrame) -> String {
    if frame.is_script() { frame.function.replace("<locals>.", "") } else { frame.function.short().to_owned() }
}
