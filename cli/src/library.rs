//! Finding libclmem.so, and putting it into a program's environment.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

pub const NAME: &str = "libclmem.so";

/// The library that belongs to this command: beside it in a build, or in its prefix once installed.
pub fn find() -> Result<PathBuf, String> {
    let command = std::env::current_exe().map_err(|error| format!("cannot find my own path: {error}"))?;
    let candidates =
        [".", "../lib", "../lib64", "../lib/x86_64-linux-gnu"].map(|folder| command.with_file_name(folder).join(NAME));
    let found = candidates.iter().find_map(|path| path.canonicalize().ok());
    found.ok_or_else(|| {
        format!("{NAME} is neither beside {} nor in ../lib; build or install clmem again", command.display())
    })
}

/// Asks for both ways in. The library prefers the layer, and counts each call once.
pub fn attach(command: &mut Command, library: &Path) -> Result<(), String> {
    let path = library.as_os_str();
    if path.as_encoded_bytes().contains(&b':') {
        return Err(format!("{} cannot be loaded, because its path has a colon; move it", library.display()));
    }
    // Last in the list of layers is nearest to the program, so clmem sees the program's calls and no layer's.
    append(command, "OPENCL_LAYERS", path);
    // Last here is nearest to the loader, so the user's own preloads go on seeing every call first.
    match library.parent().filter(|_| path.as_encoded_bytes().contains(&b' ')) {
        None => append(command, "LD_PRELOAD", path),
        // A space splits LD_PRELOAD, but not the search path.
        Some(folder) => {
            append(command, "LD_LIBRARY_PATH", folder.as_os_str());
            append(command, "LD_PRELOAD", OsStr::new(NAME));
        }
    }
    // AddressSanitizer refuses to start behind any preload.
    append(command, "ASAN_OPTIONS", OsStr::new("verify_asan_link_order=0"));
    Ok(())
}

fn append(command: &mut Command, variable: &str, item: &OsStr) {
    let mut list: OsString = std::env::var_os(variable).unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(item);
    command.env(variable, list);
}

/// A path as it has to be typed in a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-+".contains(letter));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
