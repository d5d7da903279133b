//! From a module and an offset to function, file and line. It reads files only, so it works after the
//! module has been unloaded or its process has died.

mod debug_info;
mod demangle;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

use crate::Frame;
use crate::words::file_name;
use clmem_ledger::{Ledger, unpack_frame};
pub use clmem_ledger::{ModuleId as Module, StackEnd, pack_frame};
use debug_info::{DebugInfo, open_regular};
use demangle::demangle;

/// The demangler recurses as deeply as a name nests. Only the pages that it touches cost memory.
const NEEDED_STACK_BYTES: usize = 4 << 20;

pub fn build_id_identity(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn file_identity(path: &Path) -> String {
    let stamp = |file: std::fs::Metadata| format!("{} {:?}", file.len(), file.modified().ok());
    std::fs::metadata(path).map(stamp).unwrap_or_default()
}

/// Whether a module is the C or C++ runtime, which lies beneath every stack.
pub(crate) fn is_runtime(path: &str) -> bool {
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

/// Remembers its answers, so later reports are quick and outlast a rebuild of the module.
#[derive(Default)]
pub struct Symbols {
    /// The patterns of `--library`.
    pub libraries: Vec<String>,
    resolved: HashMap<Module, HashMap<u64, Vec<Frame>>>,
    /// The paths at which a module was looked for in vain.
    changed: HashSet<String>,
    reads_no_files: bool,
}

impl Symbols {
    pub fn new(libraries: &[String]) -> Symbols {
        Symbols { libraries: libraries.to_vec(), ..Symbols::default() }
    }

    /// Gives only modules and offsets, which takes next to no memory.
    pub fn without_files() -> Symbols {
        Symbols { reads_no_files: true, ..Symbols::default() }
    }

    pub fn reads_files(&self) -> bool {
        !self.reads_no_files
    }

    /// Whether a frame has no names because its module's file is gone, or is another build.
    pub fn has_changed(&self, frame: &Frame) -> bool {
        frame.function.is_empty() && frame.line == 0 && self.changed.contains(&frame.module)
    }

    /// Each stack's frames from the innermost, with inlined calls spelled out and other layers left out.
    pub fn resolve(&mut self, ledger: &Ledger, stacks: &[Vec<u64>]) -> Vec<Vec<Frame>> {
        let frames_of = |stack: &[u64]| stack.len() - usize::from(StackEnd::of(stack) != StackEnd::Complete);
        let stacks: Vec<&[u64]> = stacks.iter().map(|stack| &stack[..frames_of(stack)]).collect();
        let mut by_module: HashMap<u32, HashSet<u64>> = HashMap::new();
        for &frame in stacks.iter().copied().flatten() {
            let (module, offset) = unpack_frame(frame);
            by_module.entry(module).or_default().insert(offset);
        }
        let mut found: HashMap<u64, Vec<Frame>> = HashMap::new();
        for (number, offsets) in by_module {
            let known = self.learn(ledger.module_details(number), &offsets);
            found.extend(offsets.iter().map(|offset| (pack_frame(number, *offset), known[offset].clone())));
        }
        stacks.iter().map(|stack| stack.iter().flat_map(|frame| found[frame].iter().cloned()).collect()).collect()
    }

    /// What is known of a module's offsets, once `offsets` are among them.
    fn learn(&mut self, module: Module, offsets: &HashSet<u64>) -> &HashMap<u64, Vec<Frame>> {
        let known = self.resolved.entry(module.clone()).or_default();
        let new: Vec<u64> = offsets.iter().copied().filter(|offset| !known.contains_key(offset)).collect();
        let mut read = |reader: Reader| {
            self.changed.extend(reader.has_changed.then(|| module.path.clone()));
            known.extend(new.iter().map(|&offset| (offset, reader.frames(offset))));
        };
        if self.reads_no_files {
            read(Reader::blank(&module));
        } else if !new.is_empty() {
            stacker::maybe_grow(NEEDED_STACK_BYTES, 2 * NEEDED_STACK_BYTES, || read(Reader::open(&module)));
        }
        known
    }
}

#[derive(Default)]
struct Reader {
    path: String,
    is_layer: bool,
    /// Start, end and name, by start.
    functions: Vec<(u64, u64, String)>,
    lines: Option<DebugInfo>,
    /// The file is no longer the one that was loaded.
    has_changed: bool,
}

impl Reader {
    fn blank(module: &Module) -> Reader {
        Reader { path: module.path.clone(), ..Reader::default() }
    }

    fn open(module: &Module) -> Reader {
        let mut reader = Reader::blank(module);
        reader.has_changed = reader.read(module).is_none() && Path::new(&module.path).is_absolute();
        reader.functions.sort();
        reader
    }

    fn read(&mut self, module: &Module) -> Option<()> {
        let path = Path::new(&module.path);
        let cache = ReadCache::new(open_regular(path)?);
        let file = object::File::parse(&cache).ok()?;
        // A file that was rebuilt since would give plausible, wrong lines.
        let build_id = file.build_id().ok().flatten().map(build_id_identity);
        if build_id.clone().unwrap_or_else(|| file_identity(path)) != module.identity {
            return None;
        }
        self.is_layer =
            file.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok("clGetLayerInfo"));
        self.add_functions(&file);
        // Nobody needs its lines, and unpacking its debug file would take longer than the rest of a report.
        if is_runtime(&module.path) || interpreter_of(&module.path).is_some() {
            return Some(());
        }

        let link = file.gnu_debuglink().ok().flatten().map(|(name, _)| String::from_utf8_lossy(name).into_owned());
        let separate = build_id.and_then(|id| {
            debug_candidates(path, &id, link).into_iter().find(|at| self.add_debug_file(at, &id).is_some())
        });
        self.lines = DebugInfo::open(separate.as_deref().unwrap_or(path));
        Some(())
    }

    fn add_debug_file(&mut self, path: &Path, build_id: &str) -> Option<()> {
        let cache = ReadCache::new(open_regular(path)?);
        let file = object::File::parse(&cache).ok()?;
        (build_id_identity(file.build_id().ok()??) == build_id).then(|| self.add_functions(&file))
    }

    fn add_functions<'f>(&mut self, file: &impl Object<'f>) {
        let functions = file
            .symbols()
            .chain(file.dynamic_symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        self.functions.extend(functions.filter_map(|symbol| {
            Some((symbol.address(), symbol.address().saturating_add(symbol.size()), symbol.name().ok()?.to_owned()))
        }));
    }

    /// Only a symbol that contains the offset: in a stripped library the nearest one is usually another function.
    fn function_at(&self, offset: u64) -> Option<String> {
        let after = self.functions.partition_point(|(start, ..)| *start <= offset);
        let (_, end, name) = self.functions.get(after.checked_sub(1)?)?;
        (offset < *end).then(|| demangle(name))
    }

    fn frames(&self, offset: u64) -> Vec<Frame> {
        if self.is_layer {
            return Vec::new();
        }
        let bare = Frame { module: self.path.clone(), offset: format!("{offset:#x}"), ..Frame::default() };
        let mut frames = self.lines.as_ref().map(|lines| lines.frames(offset, &bare)).unwrap_or_default();
        if frames.is_empty() {
            frames.push(bare);
        }
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_empty()) {
            outermost.function = self.function_at(offset).unwrap_or_default();
        }
        frames
    }
}

fn debug_candidates(module: &Path, build_id: &str, link: Option<String>) -> Vec<PathBuf> {
    let by_id =
        build_id.split_at_checked(2).map(|(head, tail)| format!("/usr/lib/debug/.build-id/{head}/{tail}.debug").into());
    let beside =
        link.into_iter().flat_map(|name| [module.with_file_name(&name), module.with_file_name(".debug").join(name)]);
    by_id.into_iter().chain(beside).collect()
}
