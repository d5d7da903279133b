//! Hashes the environment variables that drivers and their compilers read, and finds the include folders in them.

use super::digest::{Digest, FieldHasher};
use super::options;
use crate::lock;
use crate::miss::Miss;
use clmem_os::files::path_from_bytes;
use clmem_os::process::each_variable;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// The prefixes of the variables that are part of the key. Prefixes also catch those that a later driver adds.
const PREFIXES: &[&str] = &[
    "AMD_",
    "CLC_",
    "CLVK_",
    "CL_CONFIG_",
    "CPATH=",
    "CUDA_",
    "C_INCLUDE_PATH=",
    "EnableLEO=",
    "GALLIVM_",
    "GPU_",
    "IGC_",
    "LP_",
    "NEO",
    "OCLGRIND_",
    "OCL_",
    "OverrideDefaultFP64Settings=",
    "POCL_",
    "RUSTICL_",
    "VOLCANO_",
];

/// Variables that are left out all the same, because they cannot change a binary and often differ between processes.
const HARMLESS: &[&str] = &[
    "CUDA_CACHE_",
    "CUDA_HOME=",
    "CUDA_MPS_",
    "CUDA_PATH=",
    "CUDA_VISIBLE_DEVICES=",
    "GPU_DEVICE_ORDINAL=",
    "OCL_ICD_",
    "POCL_CACHE_DIR=",
    "POCL_DEBUG=",
    "POCL_KERNEL_CACHE=",
    "POCL_TRACING",
];

/// Variables whose value is added to the build options.
const OPTIONS: &[&str] = &[
    "AMD_OCL_BUILD_OPTIONS=",
    "AMD_OCL_BUILD_OPTIONS_APPEND=",
    "CLVK_CLSPV_OPTIONS=",
    "IGC_ExtraOCLOptions=",
    "InjectApiBuildOptions=",
    "InjectInternalBuildOptions=",
    "OCLGRIND_BUILD_OPTIONS=",
    "POCL_EXTRA_BUILD_FLAGS=",
];

const SEARCH_PATHS: &[&str] = &["CPATH=", "C_INCLUDE_PATH="];

/// This makes Intel's GPU driver read some 750 more variables, its *debug keys*. They need no prefix, and only their
/// names' mixed case, as in `ForceLargeGrfCompilationMode`, sets them apart from most other variables.
const READ_DEBUG_KEYS: &str = "NEOReadDebugKeys=";
/// The prefixes that a debug key may have.
const DEBUG_KEY_PREFIXES: &[&str] = &["NEO_OCL_", "NEO_"];

/// A snapshot of the variables that are part of the key.
pub(crate) struct Variables {
    /// Each `NAME=value`, followed by a NUL.
    text: Vec<u8>,
    pub(super) digest: Digest,
    /// The include folders that the variables add, or the reason why no build can be cached under them.
    pub(super) search: Result<Vec<PathBuf>, Miss>,
}

impl Variables {
    fn new(text: Vec<u8>, earlier: &Digest) -> Self {
        let mut sorted: Vec<_> = text.split(|&byte| byte == 0).collect();
        sorted.sort_unstable();
        let digest = FieldHasher::default().add(earlier).add(sorted.join(&0)).finish();
        let search = search_path(&sorted);
        Self { text, digest, search }
    }
}

fn search_path(variables: &[&[u8]]) -> Result<Vec<PathBuf>, Miss> {
    let mut search = Vec::new();
    for variable in variables {
        let variable = strip_any_prefix(variable, DEBUG_KEY_PREFIXES).unwrap_or(variable);
        if let Some(value) = strip_any_prefix(variable, OPTIONS) {
            options::read(value, &mut search)?;
        } else if let Some(value) = strip_any_prefix(variable, SEARCH_PATHS) {
            search.extend(std::env::split_paths(path_from_bytes(value)));
        }
    }
    Ok(search)
}

fn strip_any_prefix<'a>(variable: &'a [u8], prefixes: &[&str]) -> Option<&'a [u8]> {
    prefixes.iter().find_map(|prefix| variable.strip_prefix(prefix.as_bytes()))
}

fn turns_on_debug_keys(variable: &[u8]) -> bool {
    variable.strip_prefix(READ_DEBUG_KEYS.as_bytes()).is_some_and(|value| !matches!(value, b"" | b"0"))
}

pub(super) fn reads_debug_keys() -> bool {
    read().split(|&byte| byte == 0).any(turns_on_debug_keys)
}

fn may_be_debug_key(variable: &[u8]) -> bool {
    let name = variable.split(|&byte| byte == b'=').next().unwrap_or_default();
    name.iter().any(u8::is_ascii_lowercase) && name.iter().any(u8::is_ascii_uppercase)
}

fn read() -> Vec<u8> {
    // This runs on every request for a program, so most variables are skipped by their first letter alone.
    const INITIALS: [bool; 256] = {
        let (mut initials, mut at) = ([false; 256], 0);
        while at < PREFIXES.len() {
            initials[PREFIXES[at].as_bytes()[0] as usize] = true;
            at += 1;
        }
        initials
    };
    let (mut text, mut has_debug_keys) = (Vec::new(), false);
    each_variable(
        |initial| INITIALS[usize::from(initial)],
        |variable| {
            if strip_any_prefix(variable, PREFIXES).is_some() && strip_any_prefix(variable, HARMLESS).is_none() {
                has_debug_keys |= turns_on_debug_keys(variable);
                text.extend_from_slice(variable);
                text.push(0);
            }
        },
    );
    if has_debug_keys {
        each_variable(
            |_| true,
            |variable| {
                if may_be_debug_key(variable) {
                    text.extend_from_slice(variable);
                    text.push(0);
                }
            },
        );
    }
    text
}

/// The latest snapshot of the variables.
///
/// A driver may read a variable only once, or on each build. After a change, clmem cannot know which value is in force,
/// so the new digest covers the earlier values too.
pub(crate) struct BuildEnvironment(Mutex<Arc<Variables>>);

impl BuildEnvironment {
    pub fn new() -> Self {
        Self(Mutex::new(Arc::new(Variables::new(read(), &[0; 32]))))
    }

    pub fn now(&self) -> Arc<Variables> {
        let text = read();
        let mut last = lock(&self.0);
        if last.text != text {
            *last = Arc::new(Variables::new(text, &last.digest));
        }
        last.clone()
    }
}
