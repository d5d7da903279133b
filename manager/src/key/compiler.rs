//! What a driver's compiler depends on, but the driver's version strings do not show.

use std::io::Read;
use std::path::Path;

use clmem_os::files::open_without_waiting;
use clmem_os::modules::library_versions;

use super::digest::FieldHasher;
use super::environment::reads_debug_keys;

const INTEL: &str = "Intel";

/// The start of a platform's name, and its compiler's libraries. These are packaged and upgraded apart from the driver,
/// which loads them before it lists a device.
const LIBRARIES: [(&str, &[&str]); 2] = [(INTEL, &["libigc.so", "libigdfcl.so"]), ("AMD ", &["libamd_comgr.so"])];

/// Intel's GPU driver takes its debug keys from one of these, if the working folder has it.
const DEBUG_KEY_FILES: [&str; 2] = ["igdrcl.config", "neo.config"];
const MOST_FILE_BYTES: u64 = 1 << 20;

/// Adds nothing for a platform that has no such parts.
pub(super) fn add_hidden_parts(platform: &str, software: &mut FieldHasher) {
    let prefixes = LIBRARIES.iter().filter(|(name, _)| platform.starts_with(name)).flat_map(|(_, prefixes)| *prefixes);
    for version in prefixes.flat_map(|prefix| library_versions(prefix)) {
        software.add(version);
    }
    if platform.starts_with(INTEL) && reads_debug_keys() {
        for name in DEBUG_KEY_FILES {
            let mut keys = Vec::new();
            let _ = open_without_waiting(Path::new(name)).map(|file| file.take(MOST_FILE_BYTES).read_to_end(&mut keys));
            software.add(keys);
        }
    }
}
