//! Makes `OCL_ICD_LAYERS` work, which no current loader reads.
//!
//! `clmem register` lists this library as a vendor. A loader opens its vendors before it reads
//! `OPENCL_LAYERS`, which is the moment to translate one variable into the other. It is given no platform.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use super::is_interposing;
use crate::abi::Text;
use crate::linux::{self, Module, Role};

const OLD_VARIABLE: &str = "OCL_ICD_LAYERS";
const VARIABLE: &str = "OPENCL_LAYERS";

/// True if this look-up is a loader asking for a driver's entry points, to which the answer is null.
///
/// # Safety
/// `name` is null or a C string, and `caller` stays loaded.
pub unsafe fn answers(caller: &Module, name: Text) -> bool {
    // SAFETY: the caller's promise.
    let name = unsafe { name.read() };
    if name == "clIcdGetPlatformIDsKHR" && caller.role == Role::Loader {
        // SAFETY: the caller's promise.
        let mentions = |text| unsafe { caller.mentions(text) };
        // Only ocl-icd reads this variable.
        if mentions("OCL_ICD_ASSUME_ICD_EXTENSION") {
            linux::keep_vendor_list_whole(caller);
        }
        translate(|| mentions(VARIABLE));
    }
    caller.role == Role::Loader && (name.starts_with("clIcd") || name == "clGetPlatformInfo")
}

fn layers_in(variable: &str) -> Vec<PathBuf> {
    let list = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&list).filter(|layer| !layer.as_os_str().is_empty()).collect()
}

fn translate(loader_has_layers: impl FnOnce() -> bool) {
    static TOLD: AtomicBool = AtomicBool::new(false);
    let wanted = layers_in(OLD_VARIABLE);
    let is_clmem = |layer: &PathBuf| layer.file_name().is_some_and(|name| name == "libclmem.so");
    let Some(own) = (wanted.iter().any(is_clmem) && !linux::is_privileged()).then(Module::own).flatten() else {
        return;
    };
    let own = own.path();
    if !loader_has_layers() {
        if !is_interposing() && !TOLD.swap(true, Ordering::Relaxed) {
            let program = linux::command_line();
            linux::write_stderr(&format!(
                "clmem: this OpenCL loader has no layers, so run this instead: LD_PRELOAD={own} {program}\n"
            ));
        }
        return;
    }
    let mut layers = layers_in(VARIABLE);
    for layer in wanted {
        let layer = if layer == Path::new("libclmem.so") { PathBuf::from(&own) } else { layer };
        if !layers.contains(&layer) {
            layers.push(layer);
        }
    }
    let list: OsString = std::env::join_paths(layers).unwrap_or_default();
    // SAFETY: the variable is the only way to tell a loader. glibc never frees the old strings; what remains is
    // the race of any setenv with another thread's getenv, once, and only when the user has asked for clmem.
    unsafe { std::env::set_var(VARIABLE, list) };
}
