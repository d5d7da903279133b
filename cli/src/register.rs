//! `clmem register` and `clmem unregister`: the vendor file that makes `OCL_ICD_LAYERS` work.

use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::library;
use crate::output::{CommandResult, print};

const FILE: &str = "clmem.icd";
const SIDE_EFFECTS: &str = "\
Every OpenCL program that reads this folder now loads libclmem.so, setuid ones too.
Without the variable, clmem counts and prints nothing. It does replace the ocl-icd
loader's realloc while that starts, and then puts it back, because ocl-icd can
otherwise crash on a vendor that has no platform.
`clmem unregister` undoes this. `clmem run` and OPENCL_LAYERS need no registration.
";

#[derive(clap::Args)]
pub struct RegisterOptions {
    /// The loader's folder of vendor files [default: OCL_ICD_VENDORS, or else /etc/OpenCL/vendors]
    #[arg(long, value_name = "DIR")]
    vendors_dir: Option<PathBuf>,
}

/// The folder that a loader would read now.
pub fn vendors_dir() -> PathBuf {
    let chosen = ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    chosen.into_iter().find(|folder| folder.is_dir()).unwrap_or_else(|| "/etc/OpenCL/vendors".into())
}

/// Whether a vendor file's library is clmem.
pub fn names_clmem(library: &str) -> bool {
    Path::new(library).file_name().is_some_and(|name| name == library::NAME)
}

pub fn register(options: &RegisterOptions) -> CommandResult {
    let library = library::find_to_register()?;
    let folder = options.vendors_dir.clone().unwrap_or_else(vendors_dir);
    let file = folder.join(FILE);
    let line = format!("{}\n", library.display());
    let write = || {
        std::fs::create_dir_all(&folder)?;
        std::fs::write(&file, &line)?;
        // Whatever root's umask is, every user's loader has to read it.
        std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644))
    };
    if !std::fs::read_to_string(&file).is_ok_and(|existing| existing == line) {
        write().map_err(|error| {
            let without_root =
                format!("clmem run -- PROGRAM\n  or: OPENCL_LAYERS={} PROGRAM", library::quoted(&library));
            format!("{}\nWithout that, these work too:\n  {without_root}", explain_failure("register", &file, &error))
        })?;
    }
    print(&format!(
        "Registered in {}. This now works:\n  OCL_ICD_LAYERS=libclmem.so PROGRAM\n\n{SIDE_EFFECTS}",
        file.display()
    ))
}

pub fn unregister(options: &RegisterOptions) -> CommandResult {
    let file = options.vendors_dir.clone().unwrap_or_else(vendors_dir).join(FILE);
    match std::fs::read_to_string(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            print(&format!("Not registered: there is no {}.\n", file.display()))
        }
        Ok(library) if !names_clmem(library.trim()) => {
            Err(format!("{} does not name {}, so it stays", file.display(), library::NAME))
        }
        _ => {
            std::fs::remove_file(&file).map_err(|error| explain_failure("unregister", &file, &error))?;
            print(&format!("Removed {}.\n", file.display()))
        }
    }
}

fn explain_failure(subcommand: &str, file: &Path, error: &io::Error) -> String {
    let cause = format!("cannot change {}: {error}", file.display());
    if error.kind() != ErrorKind::PermissionDenied {
        return cause;
    }
    // sudo has its own PATH and drops the variables, so both paths are spelled out.
    let command = library::quoted(&std::env::current_exe().unwrap_or_else(|_| "clmem".into()));
    format!(
        "{cause}\nRun this instead:\n  sudo {command} {subcommand} --vendors-dir {}",
        library::quoted(file.parent().unwrap_or(file))
    )
}
