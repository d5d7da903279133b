//! From a module and an offset to function, file and line. It reads files only, so it works after the
//! module has been unloaded or its process has died.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

use crate::live::Ledger;
use crate::report::Frame;
use crate::words::file_name;

const OFFSET_BITS: u32 = 48;

/// A module's number and an offset in it, in one word. It stays the same wherever the module is loaded.
#[inline]
pub fn pack_frame(module: u32, offset: u64) -> u64 {
    u64::from(module) << OFFSET_BITS | offset & ((1 << OFFSET_BITS) - 1)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    /// `build_id_identity`, or `file_identity` for a module without a build ID.
    pub identity: String,
}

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

/// Remembers its answers, so later reports are quick and outlast a rebuild of the module.
#[derive(Default)]
pub struct Symbols {
    resolved: HashMap<Module, HashMap<u64, Vec<Frame>>>,
    reads_no_files: bool,
}

impl Symbols {
    /// Gives only modules and offsets, which takes next to no memory.
    pub fn without_files() -> Symbols {
        Symbols { reads_no_files: true, ..Symbols::default() }
    }

    /// Each stack's frames from the innermost, with inlined calls spelled out and other layers left out.
    pub fn resolve(&mut self, ledger: &Ledger, stacks: &[Vec<u64>]) -> Vec<Vec<Frame>> {
        let mut by_module: HashMap<u32, Vec<u64>> = HashMap::new();
        for &frame in stacks.iter().flatten() {
            by_module.entry((frame >> OFFSET_BITS) as u32).or_default().push(pack_frame(0, frame));
        }
        let mut found: HashMap<u64, Vec<Frame>> = HashMap::new();
        let open = if self.reads_no_files { Reader::blank } else { Reader::open };
        for (number, offsets) in by_module {
            let module = ledger.module_details(number);
            let known = self.resolved.entry(module.clone()).or_default();
            let mut reader = None;
            for offset in offsets {
                let frames =
                    known.entry(offset).or_insert_with(|| reader.get_or_insert_with(|| open(&module)).frames(offset));
                found.entry(pack_frame(number, offset)).or_insert_with(|| frames.clone());
            }
        }
        stacks.iter().map(|stack| stack.iter().flat_map(|frame| found[frame].iter().cloned()).collect()).collect()
    }
}

#[derive(Default)]
struct Reader {
    path: String,
    is_layer: bool,
    /// Start, end and name, by start.
    functions: Vec<(u64, u64, String)>,
    lines: Option<addr2line::Loader>,
}

impl Reader {
    fn blank(module: &Module) -> Reader {
        Reader { path: module.path.clone(), ..Reader::default() }
    }

    fn open(module: &Module) -> Reader {
        let mut reader = Reader::blank(module);
        reader.read(module);
        reader.functions.sort();
        reader
    }

    fn read(&mut self, module: &Module) -> Option<()> {
        let path = Path::new(&module.path);
        let cache = ReadCache::new(open_regular(path)?);
        let file = object::File::parse(&cache).ok()?;
        // A file that was rebuilt since would give plausible, wrong lines.
        let build_id = file.build_id().ok().flatten().map(build_id_identity);
        (build_id.clone().unwrap_or_else(|| file_identity(path)) == module.identity).then_some(())?;
        self.is_layer =
            file.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok("clGetLayerInfo"));
        self.add_functions(&file);
        // Nobody needs its lines, and unpacking its debug file would take longer than the rest of a report.
        (!is_runtime(&module.path)).then_some(())?;

        let link = file.gnu_debuglink().ok().flatten().map(|(name, _)| String::from_utf8_lossy(name).into_owned());
        let separate = build_id.and_then(|id| {
            debug_candidates(path, &id, link).into_iter().find(|at| self.add_debug_file(at, &id).is_some())
        });
        self.lines = addr2line::Loader::new(separate.as_deref().unwrap_or(path)).ok();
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
        (offset < *end).then(|| addr2line::demangle_auto(name.into(), None).into_owned())
    }

    fn frames(&self, offset: u64) -> Vec<Frame> {
        if self.is_layer {
            return Vec::new();
        }
        let bare = Frame { module: self.path.clone(), offset: format!("{offset:#x}"), ..Frame::default() };
        let mut frames = Vec::new();
        if let Some(mut inlined) = self.lines.as_ref().and_then(|lines| lines.find_frames(offset).ok()) {
            while let Ok(Some(frame)) = inlined.next() {
                let function = frame.function.as_ref().and_then(|name| name.demangle().ok());
                let location = frame.location.as_ref();
                frames.push(Frame {
                    function: function.unwrap_or_default().into_owned(),
                    file: location.and_then(|at| at.file).unwrap_or_default().to_owned(),
                    line: location.and_then(|at| at.line).unwrap_or(0),
                    ..bare.clone()
                });
            }
        }
        if frames.is_empty() {
            frames.push(bare);
        }
        if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_empty()) {
            outermost.function = self.function_at(offset).unwrap_or_default();
        }
        frames
    }
}

/// Opening a pipe would block.
fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

fn debug_candidates(module: &Path, build_id: &str, link: Option<String>) -> Vec<PathBuf> {
    let by_id =
        build_id.split_at_checked(2).map(|(head, tail)| format!("/usr/lib/debug/.build-id/{head}/{tail}.debug").into());
    let beside =
        link.into_iter().flat_map(|name| [module.with_file_name(&name), module.with_file_name(".debug").join(name)]);
    by_id.into_iter().chain(beside).collect()
}
