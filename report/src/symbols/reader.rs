//! Reads the ELF file of one module: its symbol table, and its debug information wherever that is kept.

use std::fs::File;
use std::path::{Path, PathBuf};

use clmem_ledger::ModuleId as Module;
use object::read::elf::{ElfFile64, SectionHeader, Sym};
use object::{NativeEndian, Object, ReadCache, StringTable, elf};

use super::debug_info::{DebugInfo, open_regular};
use super::demangle::demangle;
use super::modules::{build_id_identity, file_identity, interpreter_of, is_runtime};
use crate::model::StackFrame;

type Elf<'a> = ElfFile64<'a, NativeEndian, &'a ReadCache<File>>;

#[derive(Default)]
pub struct Reader {
    path: String,
    is_layer: bool,
    /// The start, the end and the name of each function, sorted by start.
    functions: Vec<(u64, u64, String)>,
    lines: Option<DebugInfo>,
    /// The file is no longer the one that was loaded.
    pub has_changed: bool,
}

impl Reader {
    pub fn blank(module: &Module) -> Reader {
        Reader { path: module.path.clone(), ..Reader::default() }
    }

    pub fn open(module: &Module) -> Reader {
        let mut reader = Reader::blank(module);
        reader.has_changed = reader.read(module).is_none() && Path::new(&module.path).is_absolute();
        reader.functions.sort();
        reader
    }

    fn read(&mut self, module: &Module) -> Option<()> {
        let path = Path::new(&module.path);
        let cache = ReadCache::new(open_regular(path)?);
        let file = Elf::parse(&cache).ok()?;
        // A file that was rebuilt since would give plausible, wrong lines.
        let build_id = file.build_id().ok().flatten().map(build_id_identity);
        if build_id.clone().unwrap_or_else(|| file_identity(path)) != module.identity {
            return None;
        }
        self.add_functions(&file);
        self.is_layer = self.functions.iter().any(|(.., name)| name == "clGetLayerInfo");
        // No report shows the lines of these modules, and unpacking their debug files would take most of its time.
        if is_runtime(&module.path) || interpreter_of(&module.path).is_some() {
            return Some(());
        }

        let link = file.gnu_debuglink().ok().flatten().map(|(name, _)| String::from_utf8_lossy(name).into_owned());
        let separate = build_id
            .and_then(|id| debug_candidates(path, &id, link).into_iter().find(|at| self.add_debug_file(at, &id)));
        self.lines = DebugInfo::open(separate.as_deref().unwrap_or(path));
        Some(())
    }

    /// Adds the symbols of a separate debug file. Returns false if it is missing or belongs to another build.
    fn add_debug_file(&mut self, path: &Path, build_id: &str) -> bool {
        let Some(cache) = open_regular(path).map(ReadCache::new) else { return false };
        let Ok(file) = Elf::parse(&cache) else { return false };
        let is_same_build = file.build_id().ok().flatten().is_some_and(|id| build_id_identity(id) == build_id);
        if is_same_build {
            self.add_functions(&file);
        }
        is_same_build
    }

    fn add_functions(&mut self, file: &Elf) {
        for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
            // The names are read at once. The file's own table would make two system calls for each.
            let section = file.elf_section_table().section(table.string_section());
            let Ok(names) = section.and_then(|it| it.data(NativeEndian, file.data())) else { continue };
            let names = StringTable::new(names, 0, names.len() as u64);
            let functions = table.iter().filter(|it| matches!(it.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC));
            self.functions.extend(functions.filter(|it| it.st_size(NativeEndian) > 0).filter_map(|symbol| {
                let (start, name) = (symbol.st_value(NativeEndian), symbol.name(NativeEndian, names).ok()?);
                Some((start, start.saturating_add(symbol.st_size(NativeEndian)), str::from_utf8(name).ok()?.to_owned()))
            }));
        }
    }

    /// Whether a function's mangled name starts so.
    pub fn has_function(&self, start: &str) -> bool {
        self.functions.iter().any(|(.., name)| name.starts_with(start))
    }

    /// The symbol must contain the offset, because in a stripped library the nearest one is usually another function.
    fn function_at(&self, offset: u64) -> Option<String> {
        let after = self.functions.partition_point(|(start, ..)| *start <= offset);
        let (_, end, name) = self.functions.get(after.checked_sub(1)?)?;
        (offset < *end).then(|| demangle(name))
    }

    pub fn frames(&self, offset: u64) -> Vec<StackFrame> {
        if self.is_layer {
            return Vec::new();
        }
        let bare = StackFrame { module: self.path.clone(), offset: format!("{offset:#x}"), ..StackFrame::default() };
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
