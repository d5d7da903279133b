//! Which frames of a stack are a library's, and which are the user's own.

use super::handle::HandleCall;
use super::owner::Owner;
use super::{cuda, python};
use crate::known::LIBRARIES;
use crate::model::StackFrame;
use crate::pattern::matches;
use crate::symbols::{interpreter_of, is_mex_file, is_runtime};
use crate::words::file_name;

/// Code that passes calls on and owns no OpenCL object.
const GLUE_NAMESPACES: [&str; 6] = ["std", "__gnu_cxx", "boost", "pybind11", "nanobind", "matlab"];
const GLUE_PATHS: [&str; 6] = ["/include/c++/", "/libboost_python", "/rustc/", "/clmem_cl.h", "/libOpenCL", "/libffi"];
/// Where other people's code is installed, or copied into a project.
const LIBRARY_FOLDERS: [&str; 11] = [
    "/usr/include/",
    "/usr/local/include/",
    "/.cargo/registry/",
    "/third_party/",
    "/third-party/",
    "/thirdparty/",
    "/3rdparty/",
    "/vendor/",
    "/external/",
    "/extern/",
    "/_deps/",
];
const HEADER_ENDINGS: [&str; 10] = ["h", "hh", "hpp", "hxx", "h++", "H", "inl", "ipp", "tpp", "tcc"];

/// The owner of each frame. `patterns` are those of `--library`.
pub fn owners(frames: &[StackFrame], patterns: &[String]) -> Vec<Owner> {
    let mut owners: Vec<Owner> = frames.iter().map(|frame| owner(frame, frames, patterns)).collect();
    owners[..cuda::runtime_frames(frames)].fill(Owner::Glue);
    // A library that was linked into the program has no path of its own.
    if let Some(call) = HandleCall::among(frames) {
        owners[..=call.frame]
            .iter_mut()
            .filter(|it| **it == Owner::User)
            .for_each(|it| *it = Owner::Known(call.library));
    }
    // A plain function in a header belongs to the library that calls it.
    for at in (1..frames.len()).rev() {
        if owners[at] == Owner::Header && owners[at - 1] == Owner::User && is_header(&frames[at - 1].file) {
            owners[at - 1] = Owner::Header;
        }
    }
    // `_start` is part of the program's file, but not of its source.
    if let [.., runtime, start] = frames
        && is_runtime(&runtime.module)
        && start.line == 0
    {
        owners[frames.len() - 1] = Owner::Glue;
    }
    python::assign_owners(frames, &mut owners, patterns);
    owners
}

fn owner(frame: &StackFrame, stack: &[StackFrame], patterns: &[String]) -> Owner {
    if frame.is_script() || *frame.function == *StackFrame::MEX_ADAPTER {
        return Owner::Glue;
    }
    if frame.is_entry_point() && interpreter_of(&frame.module).is_none() {
        return Owner::User;
    }
    let function = frame.function.short();
    let is_in = |namespace: &&str| function.strip_prefix(namespace).is_some_and(|rest| rest.starts_with("::"));
    // The user's own sources may well lie in a library's folder, as its examples do.
    let lies_in = |part: &&str| {
        is_header(&frame.file) && frame.file.contains(part) || !part.ends_with('/') && frame.module.contains(part)
    };
    let is_foreign_folder = |folder: &&str| {
        let has_own_entry = |other: &StackFrame| other.is_entry_point() && *other.function != *StackFrame::MEX_ADAPTER;
        frame.file.contains(folder) && !stack.iter().any(|other| has_own_entry(other) && other.file.contains(folder))
    };
    let is_marked = |pattern: &String| [function, &frame.file, &frame.module].iter().any(|name| matches(pattern, name));
    let by_namespace = LIBRARIES.iter().find(|known| known.namespaces.iter().any(is_in));
    let is_glue = GLUE_NAMESPACES.iter().any(is_in)
        || GLUE_PATHS.iter().any(|part| frame.file.contains(part) || frame.module.contains(part));
    let by_path = || LIBRARIES.iter().rev().find(|known| known.paths.iter().any(lies_in));

    if let Some(language) = interpreter_of(&frame.module) {
        Owner::Interpreter(language)
    } else if let Some(known) = by_namespace.or_else(|| by_path().filter(|_| !is_glue)) {
        Owner::Known(known)
    } else if is_glue || is_runtime(&frame.module) {
        Owner::Glue
    } else if patterns.iter().any(is_marked) || is_installed(frame) || LIBRARY_FOLDERS.iter().any(is_foreign_folder) {
        Owner::Library
    } else if is_foreign_header(frame, function, stack) {
        Owner::Header
    } else {
        Owner::User
    }
}

fn is_header(file: &str) -> bool {
    file_name(file).rsplit_once('.').is_some_and(|(_, ending)| HEADER_ENDINGS.contains(&ending))
}

/// A package's library or header. Where no record says so, it is a shared library of the system's, or one without lines
/// in the `lib` folder of any prefix.
fn is_installed(frame: &StackFrame) -> bool {
    let path = frame.module.as_str();
    let is_packaged = match &frame.package {
        Some(name) => !name.is_empty(),
        None => {
            let is_in_prefix = ["/usr/lib", "/usr/local/lib", "/lib"].iter().any(|folder| path.starts_with(folder))
                || frame.line == 0 && ["/lib/lib", "/lib64/lib"].iter().any(|folder| path.contains(folder));
            (is_in_prefix || frame.native_package().is_some()) && file_name(path).contains(".so")
        }
    };
    is_packaged && (!is_mex_file(path) || is_header(&frame.file))
}

/// A header-only library has a namespace in lower case, which none of the user's source files adds to.
fn is_foreign_header(frame: &StackFrame, function: &str, stack: &[StackFrame]) -> bool {
    let Some((namespace, _)) = function.split_once("::") else { return false };
    fn stem(file: &str) -> &str {
        file_name(file).split('.').next().unwrap_or_default()
    }
    let belongs_with = |source: &StackFrame| {
        stem(&source.file) == stem(&frame.file)
            || source.function.short().split_once("::").is_some_and(|(other, _)| other == namespace)
    };
    let mut sources = stack.iter().filter(|other| other.line != 0 && !is_header(&other.file));
    is_header(&frame.file) && namespace.starts_with(char::is_lowercase) && !sources.any(belongs_with)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The function of the innermost frame that is the user's. Each frame is a function and a file.
    fn users_frame(stack: &[(&'static str, &str)], patterns: &[String]) -> &'static str {
        let frame = |&(function, file): &(&str, &str)| StackFrame {
            module: "/src/solver".into(),
            function: function.to_owned().into(),
            file: file.into(),
            line: 1,
            ..StackFrame::default()
        };
        let owners = owners(&stack.iter().map(frame).collect::<Vec<_>>(), patterns);
        stack[owners.iter().position(|owner| *owner == Owner::User).unwrap()].0
    }

    #[test]
    fn the_users_frame_is_told_from_a_librarys() {
        let main = ("main", "/p/main.cpp");
        for (inner, expected) in [
            (&[("vex::vector<int>::resize(int)", "/p/vexcl/vector.hpp")][..], "main"),
            (&[("solve()", "/p/vexcl/examples/solve.cpp")], "solve()"),
            (&[("core::solve()", "/p/core.cpp")], "core::solve()"),
            (&[("Solver::step()", "/p/solver.hpp")], "Solver::step()"),
            (&[("make_buffer", "/p/util.h")], "make_buffer"),
            (&[("make_buffer", "/p/util.h"), ("tiny::array::array()", "/p/tiny.hpp")], "main"),
            (&[("app::grid::grid()", "/p/grid.hpp"), ("app::run()", "/p/run.cpp")], "app::grid::grid()"),
            (&[("Fft_Plan", "/p/third_party/fft/plan.c")], "main"),
            (
                &[("System::operator()()", "/p/system.hpp"), ("boost::integrate()", "/usr/include/b.hpp")],
                "System::operator()()",
            ),
        ] {
            assert_eq!(users_frame(&[inner, &[main]].concat(), &[]), expected, "{inner:?}");
        }
        assert_eq!(users_frame(&[("plan", "/p/fft.c"), main], &["fft.c$".into()]), "main");
        assert_eq!(users_frame(&[("plan", "/vendor/p/fft.c"), ("main", "/vendor/p/main.c")], &[]), "plan");
    }
}
