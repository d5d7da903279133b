//! The variables that drivers and their compilers read.

use super::{Digest, Fields, options};
use crate::lock;
use crate::miss::Miss;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// Whole families count, so that a driver's next release cannot add a variable unnoticed.
const FAMILIES: &[&str] = &[
    "AMD_",
    "CLC_",
    "CLVK_",
    "CL_CONFIG_",
    "CPATH=",
    "CUDA_",
    "C_INCLUDE_PATH=",
    "GALLIVM_",
    "GPU_",
    "IGC_",
    "LP_",
    "NEO",
    "OCLGRIND_",
    "OCL_",
    "POCL_",
    "RUSTICL_",
    "VOLCANO_",
];

/// Members of those families that cannot change a binary, and often differ between processes.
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
    "OCLGRIND_BUILD_OPTIONS=",
    "POCL_EXTRA_BUILD_FLAGS=",
];

const SEARCH_PATHS: &[&str] = &["CPATH=", "C_INCLUDE_PATH="];

/// The variables at one moment.
pub(crate) struct Variables {
    /// Each `NAME=value`, followed by a zero.
    text: Vec<u8>,
    pub(super) digest: Digest,
    search: Result<Vec<PathBuf>, Miss>,
}

impl Variables {
    fn new(text: Vec<u8>, earlier: &Digest) -> Self {
        let mut sorted: Vec<_> = text.split(|&byte| byte == 0).collect();
        sorted.sort_unstable();
        let digest = Fields::default().add(earlier).add(sorted.join(&0)).finish();
        let search = search_path(&sorted);
        Self { text, digest, search }
    }

    pub(super) fn add_search_path(&self, search: &mut Vec<PathBuf>) -> Result<(), Miss> {
        search.extend_from_slice(self.search.as_ref().map_err(|&miss| miss)?);
        Ok(())
    }
}

fn search_path(variables: &[&[u8]]) -> Result<Vec<PathBuf>, Miss> {
    let mut search = Vec::new();
    for variable in variables {
        if let Some(value) = after(variable, OPTIONS) {
            options::read(value, &mut search)?;
        } else if let Some(value) = after(variable, SEARCH_PATHS) {
            search.extend(std::env::split_paths(clmem_os::files::path_from_bytes(value)));
        }
    }
    Ok(search)
}

fn after<'a>(variable: &'a [u8], prefixes: &[&str]) -> Option<&'a [u8]> {
    prefixes.iter().find_map(|prefix| variable.strip_prefix(prefix.as_bytes()))
}

fn read() -> Vec<u8> {
    const INITIALS: [bool; 256] = {
        let (mut initials, mut at) = ([false; 256], 0);
        while at < FAMILIES.len() {
            initials[FAMILIES[at].as_bytes()[0] as usize] = true;
            at += 1;
        }
        initials
    };
    let mut text = Vec::new();
    clmem_os::process::each_variable(
        |initial| INITIALS[usize::from(initial)],
        |variable| {
            if after(variable, FAMILIES).is_some() && after(variable, HARMLESS).is_none() {
                text.extend_from_slice(variable);
                text.push(0);
            }
        },
    );
    text
}

/// Follows the variables through the life of the process.
///
/// A driver may read a variable once or on each build. After a change nobody knows which value is
/// in force, so the digest covers the earlier values too.
pub(crate) struct Environment(Mutex<Arc<Variables>>);

impl Environment {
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
