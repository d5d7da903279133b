//! Makes `OCL_ICD_LAYERS` work, which no current loader reads.
//!
//! `clmem register` lists this library as a vendor. A loader opens its vendors before it reads
//! `OPENCL_LAYERS`, which is the moment to translate one variable into the other. It is given no platform.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use clmem_os::modules::{Module, Role, keep_vendor_list_whole};
use clmem_os::{process, stderr};
use clmem_runtime::copies;

const OLD_VARIABLE: &str = "OCL_ICD_LAYERS";
const VARIABLE: &str = "OPENCL_LAYERS";

/// True if this look-up is a loader asking for a driver's entry points, to which the answer is null.
pub fn is_asked_as_driver(caller: &Module, name: &str) -> bool {
    if name == "clIcdGetPlatformIDsKHR" && caller.role == Role::Loader {
        let mentions = |text| caller.with_image(|image| image.mentions(text)) == Some(true);
        // Only ocl-icd reads this variable.
        if mentions("OCL_ICD_ASSUME_ICD_EXTENSION") {
            keep_vendor_list_whole(caller);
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
    if !wanted.iter().any(is_clmem) || process::is_privileged() {
        return;
    }
    let Some(own) = Module::own().map(|own| own.path()) else { return };
    if !loader_has_layers() {
        if !copies::is_interposing() && !TOLD.swap(true, Ordering::Relaxed) {
            let program = process::command_line();
            stderr::write(&format!(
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
    // SAFETY: glibc never frees the old strings. Like any setenv, this can still race with another thread's getenv. It
    // is the only way to tell a loader, and happens only when the user has asked for clmem.
    unsafe { std::env::set_var(VARIABLE, list) };
}
