//! Reads the files of one module: its symbol table, and its debug information wherever that is kept.

use std::path::{Path, PathBuf};

use clmem_ledger::ModuleId as Module;

use super::debug_info::DebugInfo;
use super::demangle::demangle;
use super::elf_file::ElfFile;
use super::modules::{file_identity, interpreter_of, is_runtime};
use crate::model::StackFrame;

#[derive(Default)]
pub struct Reader {
    path: String,
    /// The module's own file, and perhaps a separate one with its debug information.
    files: Vec<ElfFile>,
    file_of_lines: Option<PathBuf>,
    /// The file is no longer the one that was loaded.
    pub has_changed: bool,
}

impl Reader {
    pub fn blank(module: &Module) -> Reader {
        Reader { path: module.path.clone(), ..Reader::default() }
    }

    pub fn open(module: &Module) -> Reader {
        let mut reader = Reader::blank(module);
        reader.has_changed = reader.find_files(module).is_none() && Path::new(&module.path).is_absolute();
        reader
    }

    fn find_files(&mut self, module: &Module) -> Option<()> {
        let path = Path::new(&module.path);
        let file = ElfFile::open(path)?;
        // A file that was rebuilt since would give plausible, wrong lines.
        let build_id = file.build_id();
        if build_id.clone().unwrap_or_else(|| file_identity(path)) != module.identity {
            return None;
        }
        // No report shows the lines of these modules, and unpacking their debug files would take most of its time.
        if !is_runtime(&module.path) && interpreter_of(&module.path).is_none() {
            let candidates = build_id.iter().flat_map(|id| debug_candidates(path, id, file.debug_link()));
            let mut separate = candidates.filter_map(|path| Some((ElfFile::open(&path)?, path)));
            let (separate, its_path) = separate.find(|(found, _)| found.build_id() == build_id).unzip();
            self.file_of_lines = its_path.or_else(|| file.has_lines().then(|| path.to_owned()));
            self.files.extend(separate);
        }
        self.files.push(file);
        Some(())
    }

    /// Whether a function's mangled name starts so.
    pub fn has_function(&self, start: &str) -> bool {
        self.files.iter().any(|file| file.has_function(start, true))
    }

    /// The frames at each of the sorted offsets. Another layer has none.
    pub fn frames(&self, offsets: &[u64]) -> Vec<Vec<StackFrame>> {
        if self.files.iter().any(|file| file.has_function("clGetLayerInfo\0", false)) {
            return vec![Vec::new(); offsets.len()];
        }
        let mut functions = vec![None; offsets.len()];
        self.files.iter().for_each(|file| file.find_functions(offsets, &mut functions));
        let lines = self.file_of_lines.as_deref().and_then(DebugInfo::open);
        let frames_at = |(&offset, function): (&u64, Option<(u64, u64, String)>)| {
            let bare =
                StackFrame { module: self.path.clone(), offset: format!("{offset:#x}"), ..StackFrame::default() };
            let mut frames = lines.as_ref().map(|lines| lines.frames(offset, &bare)).unwrap_or_default();
            if frames.is_empty() {
                frames.push(bare);
            }
            if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_empty()) {
                outermost.function = function.map(|(.., name)| demangle(&name).into()).unwrap_or_default();
            }
            frames
        };
        offsets.iter().zip(functions).map(frames_at).collect()
    }
}

fn debug_candidates(module: &Path, build_id: &str, link: Option<String>) -> Vec<PathBuf> {
    let by_id =
        build_id.split_at_checked(2).map(|(head, tail)| format!("/usr/lib/debug/.build-id/{head}/{tail}.debug").into());
    let beside =
        link.into_iter().flat_map(|name| [module.with_file_name(&name), module.with_file_name(".debug").join(name)]);
    by_id.into_iter().chain(beside).collect()
}
