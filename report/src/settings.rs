//! The one table of settings. Each row is both an option of `clmem run` and a `CLMEM_*` variable.
//!
//! To add a setting, add a field to `Settings` and a row to `SETTINGS`. The option, the variable, `--help`, the manual
//! page and the shell completions all follow from the row. A field whose default is not zero, false or empty says so
//! with `#[default(...)]`.

use std::ffi::OsStr;
use std::path::PathBuf;

pub use clmem_ledger::MAX_FRAMES;
use smart_default::SmartDefault;

use crate::words::printable;

/// The frames that a site keeps unless `--stack-depth` says otherwise. Inside the user's modules it keeps more.
pub const USUAL_STACK_DEPTH: usize = 16;
const MAX_STACK_DEPTH: usize = 128;
pub const REUSE_CONTEXTS: u32 = 1;
pub const REUSE_PROGRAMS: u32 = 2;

/// The `help` of each field's row in `SETTINGS` says what it means.
#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct Settings {
    pub report: Option<PathBuf>,
    pub quiet: bool,
    pub stack_depth: Option<usize>,
    pub libraries: Vec<String>,
    pub full_stacks: bool,
    /// A sum of `REUSE_CONTEXTS` and `REUSE_PROGRAMS`.
    pub reuse: u32,
    pub cache_dir: Option<PathBuf>,
    pub cache_size: Option<u64>,
    pub pool_size: Option<u64>,
    pub limit: Option<u64>,
    pub check: bool,
    pub fail_on_leaks: bool,
    pub fail_on_growth: bool,
    pub fail_on_misuse: bool,
    pub max_peak: Option<u64>,
    pub suppress: Option<PathBuf>,
    pub log: bool,
    pub trace: Option<PathBuf>,
    pub dump_data: Option<PathBuf>,
    #[default(1 << 30)]
    pub dump_size: u64,
    pub nvtx: bool,
}

/// A gate of `--fail-on`. Each kind of finding names the gate that it fails.
///
/// A new gate needs a variant here, a field in `Settings`, and its word in the `fail-on` row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailOn {
    Leaks,
    Growth,
    Misuse,
}

impl FailOn {
    pub const ALL: [FailOn; 3] = [FailOn::Leaks, FailOn::Growth, FailOn::Misuse];

    pub fn name(self) -> &'static str {
        match self {
            FailOn::Leaks => "leaks",
            FailOn::Growth => "growth",
            FailOn::Misuse => "misuse",
        }
    }
}

/// What follows an option on the command line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Takes {
    Nothing,
    /// A value with this placeholder.
    Value(&'static str),
    /// A value with this placeholder, any number of times. The variable has commas between them.
    List(&'static str),
    /// Nothing, or `=` and a value with this placeholder.
    Optional(&'static str),
    /// A path with this placeholder, which `clmem run` makes absolute.
    Path(&'static str),
}

pub struct Setting {
    /// The option without its dashes.
    pub name: &'static str,
    pub takes: Takes,
    pub help: &'static str,
    /// Completes "expected ...".
    pub accepts: &'static str,
    store: fn(&mut Settings, &OsStr) -> Option<()>,
}

const SWITCH: &str = "1, true, yes or on, or 0, false, no or off";
const SIZE: &str = "a size such as 512M, 512 MiB or 1.5gb";

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "report",
        takes: Takes::Path("PATH"),
        help: "Write the JSON report; %p is the pid, %r the MPI or Slurm rank, %h the host",
        accepts: "a file name",
        store: |to, value| path(value).map(|path| to.report = Some(path)),
    },
    Setting {
        name: "quiet",
        takes: Takes::Nothing,
        help: "Print no summary on standard error",
        accepts: SWITCH,
        store: |to, value| switch(value).map(|on| to.quiet = on),
    },
    Setting {
        name: "stack-depth",
        takes: Takes::Value("N"),
        help: "Most frames kept per site (default: as many as it takes to reach your code); 1 keeps only the caller",
        accepts: "a whole number from 1 to 128",
        store: |to, value| stack_depth(value).map(|depth| to.stack_depth = Some(depth)),
    },
    Setting {
        name: "library",
        takes: Takes::List("PATTERN"),
        help: "Treat frames whose function, file or module matches PATTERN as a library's, not yours",
        accepts: "a part of a name, such as mylib:: or libfft.so",
        store: |to, value| library_patterns(value.to_str()?).map(|patterns| to.libraries = patterns),
    },
    Setting {
        name: "full-stacks",
        takes: Takes::Nothing,
        help: "Print every frame of each site that a finding names",
        accepts: SWITCH,
        store: |to, value| switch(value).map(|on| to.full_stacks = on),
    },
    Setting {
        name: "reuse",
        takes: Takes::Optional("contexts,programs"),
        help: "Give the program persistent contexts and cached builds; both unless one is named",
        accepts: "contexts, programs, both with a comma between them, or on or off",
        store: |to, value| reuse(value).map(|what| to.reuse = what),
    },
    Setting {
        name: "cache-dir",
        takes: Takes::Path("DIR"),
        help: "Folder of the program cache (default: clmem under the XDG cache folder)",
        accepts: "a folder",
        store: |to, value| path(value).map(|path| to.cache_dir = Some(path)),
    },
    Setting {
        name: "cache-size",
        takes: Takes::Value("SIZE"),
        help: "Most that the program cache keeps on disk",
        accepts: SIZE,
        store: |to, value| size(value).map(|size| to.cache_size = Some(size)),
    },
    Setting {
        name: "pool-size",
        takes: Takes::Value("SIZE"),
        help: "Most that waits in the manager's buffer pool (default 1 GiB)",
        accepts: SIZE,
        store: |to, value| size(value).map(|size| to.pool_size = Some(size)),
    },
    Setting {
        name: "limit",
        takes: Takes::Value("SIZE"),
        help: "Refuse allocations that would take a device past SIZE",
        accepts: SIZE,
        store: |to, value| size(value).map(|size| to.limit = Some(size)),
    },
    Setting {
        name: "check",
        takes: Takes::Nothing,
        help: "Check the handles passed to every call, and refuse released ones",
        accepts: SWITCH,
        store: |to, value| switch(value).map(|on| to.check = on),
    },
    Setting {
        name: "fail-on",
        takes: Takes::Value("leaks,growth,misuse"),
        help: "Exit with 23 if the program leaks, keeps growing, or misuses a handle",
        accepts: "leaks, misuse or growth, or several with commas",
        store: store_gates,
    },
    Setting {
        name: "max-peak",
        takes: Takes::Value("SIZE"),
        help: "Exit with 23 if a process ever holds more than SIZE",
        accepts: SIZE,
        store: |to, value| size(value).map(|size| to.max_peak = Some(size)),
    },
    Setting {
        name: "suppress",
        takes: Takes::Path("FILE"),
        help: "Leave out the findings that match the lines of FILE, such as leak:libfoo.so",
        accepts: "a file name",
        store: |to, value| path(value).map(|path| to.suppress = Some(path)),
    },
    Setting {
        name: "log",
        takes: Takes::Nothing,
        help: "Print a line for each allocation and release, as it happens",
        accepts: SWITCH,
        store: |to, value| switch(value).map(|on| to.log = on),
    },
    Setting {
        name: "trace",
        takes: Takes::Path("PATH"),
        help: "Write every OpenCL call as JSON Lines; PATH takes %p, %r and %h",
        accepts: "a file name",
        store: |to, value| path(value).map(|path| to.trace = Some(path)),
    },
    Setting {
        name: "dump-data",
        takes: Takes::Path("DIR"),
        help: "Keep the bytes of each transfer and program in DIR, for the trace (default: DIR/trace.jsonl)",
        accepts: "a folder",
        store: |to, value| path(value).map(|path| to.dump_data = Some(path)),
    },
    Setting {
        name: "dump-size",
        takes: Takes::Value("SIZE"),
        help: "Most that --dump-data keeps in its folder (default 1 GiB)",
        accepts: SIZE,
        store: |to, value| size(value).map(|size| to.dump_size = size),
    },
    Setting {
        name: "nvtx",
        takes: Takes::Nothing,
        help: "Show allocations, releases, the pool, builds and scopes as NVTX ranges",
        accepts: SWITCH,
        store: |to, value| switch(value).map(|on| to.nvtx = on),
    },
];

impl Setting {
    /// `stack-depth` is `CLMEM_STACK_DEPTH`.
    pub fn variable(&self) -> String {
        format!("CLMEM_{}", self.name.to_uppercase().replace('-', "_"))
    }

    /// Stores a value, or says which forms are accepted.
    pub fn apply(&self, settings: &mut Settings, value: &OsStr) -> Result<(), String> {
        (self.store)(settings, value).ok_or_else(|| format!("expected {}", self.accepts))
    }

    /// Stores this setting's variable. An empty one counts as unset, and a bad one gives its warning.
    pub fn apply_variable(&self, settings: &mut Settings) -> Result<(), String> {
        let variable = self.variable();
        match std::env::var_os(&variable).filter(|value| !value.is_empty()) {
            None => Ok(()),
            Some(value) => self.apply(settings, &value).map_err(|expected| {
                let value = printable(&value.to_string_lossy());
                format!("clmem: ignoring {variable}={value}: {expected}\n")
            }),
        }
    }
}

impl Settings {
    pub fn fails_on(&self, gate: FailOn) -> bool {
        match gate {
            FailOn::Leaks => self.fail_on_leaks,
            FailOn::Growth => self.fail_on_growth,
            FailOn::Misuse => self.fail_on_misuse,
        }
    }

    pub fn has_gates(&self) -> bool {
        FailOn::ALL.iter().any(|&gate| self.fails_on(gate)) || self.max_peak.is_some()
    }

    /// The settings in the environment, and one warning for each bad value.
    pub fn from_env() -> (Settings, Vec<String>) {
        let mut settings = Settings::default();
        let warnings = SETTINGS.iter().filter_map(|row| row.apply_variable(&mut settings).err()).collect();
        (settings, warnings)
    }
}

fn store_gates(to: &mut Settings, value: &OsStr) -> Option<()> {
    let list = value.to_str()?.to_lowercase();
    let gate = |word| FailOn::ALL.into_iter().find(|gate| gate.name() == if word == "leak" { "leaks" } else { word });
    let gates = list.split([',', ' ']).filter(|word| !word.is_empty()).map(gate).collect::<Option<Vec<_>>>()?;
    if gates.is_empty() {
        return None;
    }
    to.fail_on_leaks = gates.contains(&FailOn::Leaks);
    to.fail_on_growth = gates.contains(&FailOn::Growth);
    to.fail_on_misuse = gates.contains(&FailOn::Misuse);
    Some(())
}

fn stack_depth(value: &OsStr) -> Option<usize> {
    value.to_str()?.trim().parse().ok().filter(|depth| (1..=MAX_STACK_DEPTH).contains(depth))
}

fn path(value: &OsStr) -> Option<PathBuf> {
    // Absolute at once: the program may change its folder before the path is used.
    std::path::absolute(value).ok()
}

/// A limit as a program gives it: a size, or `off`.
pub fn limit(text: &str) -> Result<Option<u64>, String> {
    match size(text.as_ref()) {
        None if text.trim().eq_ignore_ascii_case("off") => Ok(None),
        None => Err(format!("the limit cannot be \"{}\": expected {SIZE}, or off", printable(text))),
        limit => Ok(limit),
    }
}

/// `None` if there is none.
pub fn library_patterns(list: &str) -> Option<Vec<String>> {
    let patterns: Vec<_> = list.split(',').map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned).collect();
    if patterns.is_empty() { None } else { Some(patterns) }
}

fn switch(value: &OsStr) -> Option<bool> {
    match value.to_str()?.trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn reuse(value: &OsStr) -> Option<u32> {
    let part = |all: u32, name: &str| match name.trim().to_lowercase().as_str() {
        "contexts" => Some(all | REUSE_CONTEXTS),
        "programs" => Some(all | REUSE_PROGRAMS),
        _ => None,
    };
    match switch(value) {
        Some(on) => Some(if on { REUSE_CONTEXTS | REUSE_PROGRAMS } else { 0 }),
        None => value.to_str()?.split(',').try_fold(0, part),
    }
}

/// Every unit is binary, as device memory is: `1gb` is 1 GiB.
fn size(value: &OsStr) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(value.to_str()?.trim()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for (typed, bytes) in [("512M", 512 << 20), ("512 MiB", 512 << 20), (" 1.5gb", 3 << 29), ("77", 77)] {
            assert_eq!(size(OsStr::new(typed)), Some(bytes), "{typed}");
        }
        for typed in ["", "-1", "1,5G", "lots", "99999999999999999999"] {
            assert_eq!(size(OsStr::new(typed)), None, "{typed}");
        }
    }
}
