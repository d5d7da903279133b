//! Whose code the Python frames of a stack are, and how they are described.

use super::owner::Owner;
use crate::known::KnownLibrary;
use crate::model::StackFrame;
use crate::pattern::matches;
use crate::scripts::{CodeOrigin, short_file};

/// Gives the Python frames their owners. The native frames have theirs already.
pub fn assign_owners(frames: &[StackFrame], owners: &mut [Owner], patterns: &[String]) {
    if !frames.iter().any(StackFrame::is_script) {
        return;
    }
    let is_marked =
        |frame: &StackFrame| patterns.iter().any(|it| matches(it, &frame.function) || matches(it, &frame.file));
    for (frame, owner) in frames.iter().zip(&mut *owners) {
        *owner = match frame.origin() {
            // These are the frames of ctypes and cffi, which only pass a call on.
            None if matches!(owner, Owner::Interpreter(_)) => Owner::Glue,
            None => *owner,
            Some(CodeOrigin::Package(name)) => KnownLibrary::of_package(name).map_or(Owner::Library, Owner::Known),
            Some(CodeOrigin::Runtime | CodeOrigin::Generated) => Owner::Glue,
            Some(CodeOrigin::User) if !is_marked(frame) => Owner::User,
            Some(CodeOrigin::User) => Owner::Library,
        };
    }
    if owners.contains(&Owner::User) {
        return;
    }
    // The program is the text of `python -c`, or is itself installed. In the second case, the package that called
    // pyopencl stands in for the user.
    let is_typed = |frame: &StackFrame| frame.is_script() && frame.file == "<string>";
    let is_typed_program = frames.last().is_some_and(is_typed);
    let package = frames.iter().zip(&*owners).position(|(it, owner)| it.is_script() && *owner == Owner::Library);
    let package = package.map(|at| frames[at].origin());
    for (frame, owner) in frames.iter().zip(owners) {
        if if is_typed_program { is_typed(frame) } else { package == Some(frame.origin()) } {
            *owner = Owner::User;
        }
    }
}

/// The line of a package that asked for an object. `frames` are those inside the user's own.
pub fn asking_frame<'f>(frames: &'f [StackFrame], owners: &[Owner]) -> Option<&'f StackFrame> {
    let own = || frames.iter().zip(owners).filter(|(it, owner)| it.is_script() && **owner == Owner::Library);
    // A package that calls OpenCL through ctypes usually does so in one helper, which would be named for every object.
    let has_bindings = owners.iter().any(|owner| matches!(owner, Owner::Known(known) if known.package.is_some()));
    let helper = own().next().filter(|_| !has_bindings).map(|(frame, _)| &frame.file);
    own().find(|(frame, _)| Some(&frame.file) != helper).or(own().next()).map(|(frame, _)| frame)
}

/// `solver.py:8`
pub fn place(frame: &StackFrame) -> String {
    format!("{}:{}", script_name(frame), frame.line)
}

fn script_name(frame: &StackFrame) -> String {
    if frame.cell.is_empty() { short_file(&frame.file) } else { frame.cell.clone() }
}

/// The package of a library's frame, or else its file.
pub fn library_name(frame: &StackFrame) -> String {
    match frame.origin() {
        Some(CodeOrigin::Package(name)) => name.to_owned(),
        _ => script_name(frame),
    }
}
