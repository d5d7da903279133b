//! Identifies a module (a program or a shared library), and recognises by name the modules that are not the user's.

use std::path::Path;

use crate::words::file_name;

pub fn build_id_identity(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn file_identity(path: &Path) -> String {
    let stamp = |file: std::fs::Metadata| format!("{} {:?}", file.len(), file.modified().ok());
    std::fs::metadata(path).map(stamp).unwrap_or_default()
}

/// Whether a module is the C or C++ runtime, which lies beneath every stack.
pub fn is_runtime(path: &str) -> bool {
    ["libc.so", "libc-2", "libpthread", "ld-linux", "libstdc++"].iter().any(|name| file_name(path).starts_with(name))
}

pub fn is_mex_file(path: &str) -> bool {
    file_name(path).rsplit_once('.').is_some_and(|(_, ending)| ending.starts_with("mex") || ending == "oct")
}

/// The language, if a module is an interpreter or the part of one that calls C.
pub fn interpreter_of(path: &str) -> Option<&'static str> {
    const INTERPRETERS: [(&str, &[&str]); 6] = [
        ("Python", &["python", "libpython", "pypy", "libpypy", "_ctypes", "_cffi_backend"]),
        ("Octave", &["octave-cli", "octave-gui", "liboctinterp", "liboctave", "liboctmex"]),
        ("MATLAB", &["MATLAB", "libmex", "libmwm_dispatcher", "libmwm_lxe"]),
        ("Java", &["libjvm"]),
        ("R", &["libR"]),
        ("Julia", &["libjulia-internal"]),
    ];
    // A version or an ending may follow, but no other word.
    let is_named = |name: &&str| {
        let rest = file_name(path).strip_prefix(name);
        rest.is_some_and(|rest| rest.chars().next().is_none_or(|next| next == '.' || next.is_ascii_digit()))
    };
    INTERPRETERS.iter().find(|(_, names)| names.iter().any(is_named)).map(|(language, _)| *language)
}
