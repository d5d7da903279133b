//! What makes a site the same one in another process, another run or another build.

use clmem_report::words::file_name;
use clmem_report::{Site, StackFrame};

/// The call and the innermost `depth` functions. It survives a rebuild, a move and a renamed binary.
pub fn functions(site: &Site, depth: usize) -> String {
    let mut key = site.call.clone();
    for frame in site.frames_to_entry_point().iter().take(depth) {
        // A frame without a name is known by its module. The version is cut off, because an upgrade changes it.
        let name = match &*frame.function {
            "" => file_name(&frame.module).split(".so").next().unwrap_or_default(),
            function => without_clone_suffix(function),
        };
        key.extend(["\n", name, "\t", file_name(&frame.file)]);
    }
    if site.frames.is_empty() {
        key += &site.summary;
    }
    key
}

/// Where in each of those functions the call is: its line, or else its offset.
pub fn places(site: &Site) -> Vec<u64> {
    let place = |frame: &StackFrame| match frame.line {
        0 => u64::from_str_radix(frame.offset.trim_start_matches("0x"), 16).unwrap_or(0),
        line => line.into(),
    };
    site.frames_to_entry_point().iter().map(place).collect()
}

/// Compilers name their specialised copies `f.constprop.0` or `f(int) [clone .isra.0]`.
fn without_clone_suffix(function: &str) -> &str {
    let marks = [" [clone ", ".constprop", ".isra", ".part", ".cold", ".lto_priv", ".llvm."];
    &function[..marks.iter().filter_map(|mark| function.find(mark)).min().unwrap_or(function.len())]
}
