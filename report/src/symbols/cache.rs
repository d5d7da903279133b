//! `Symbols` resolves whole stacks, and remembers each answer.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use clmem_ledger::{Ledger, ModuleId as Module, ScriptLine, StackEnd, pack_frame, unpack_frame};

use super::demangle::NEEDED_STACK_BYTES;
use super::installed::Installed;
use super::modules::{interpreter_of, is_runtime};
use super::reader::Reader;
use crate::known::KnownCache;
use crate::model::StackFrame;
use crate::scripts::CodeOrigin;
use crate::words::file_name;

/// Remembers its answers, so later reports are quick and outlast a rebuild of the module.
#[derive(Default)]
pub struct Symbols {
    /// The patterns of `--library`.
    pub libraries: Vec<String>,
    /// What a notebook calls each cell, by the name of the cell's file.
    pub cell_names: Arc<HashMap<String, String>>,
    resolved: HashMap<Module, HashMap<u64, Vec<StackFrame>>>,
    /// The paths of the modules whose file is gone, or has been rebuilt since it was loaded.
    changed: HashSet<String>,
    /// The `KnownCache::sign`s that each module has, by its path.
    signs: HashMap<String, Vec<&'static str>>,
    installed: Installed,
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
    pub fn has_changed(&self, frame: &StackFrame) -> bool {
        frame.function.is_empty() && frame.line == 0 && self.changed.contains(&frame.module)
    }

    /// The `KnownCache::sign`s among the functions of a module that has been resolved. The first call reads all its names.
    pub fn signs_in(&mut self, path: &str) -> &[&'static str] {
        if !self.signs.contains_key(path) && self.reads_files() {
            let mut readers = self.resolved.keys().filter(|module| module.path == path).map(Reader::open);
            if let Some(reader) = readers.find(|reader| !reader.has_changed) {
                let signs =
                    BTreeSet::from_iter(KnownCache::signs()).into_iter().filter(|sign| reader.has_function(sign));
                self.signs.insert(path.to_owned(), signs.collect());
            }
        }
        self.signs.get(path).map_or(&[], Vec::as_slice)
    }

    /// Each stack's frames from the innermost, with inlined calls spelled out and other layers left out.
    pub fn resolve(&mut self, ledger: &Ledger, stacks: &[Vec<u64>]) -> Vec<Vec<StackFrame>> {
        let frames_of = |stack: &[u64]| stack.len() - usize::from(StackEnd::of(stack) != StackEnd::Complete);
        let stacks: Vec<&[u64]> = stacks.iter().map(|stack| &stack[..frames_of(stack)]).collect();
        let mut by_module: HashMap<u32, HashSet<u64>> = HashMap::new();
        let mut found: HashMap<u64, Vec<StackFrame>> = HashMap::new();
        for frame in stacks.iter().copied().flatten().copied().collect::<HashSet<u64>>() {
            let (module, offset) = unpack_frame(frame);
            match ledger.script_line(offset) {
                Some(ScriptLine { file, function, line }) => {
                    let module = ledger.module_details(module).path;
                    let language = interpreter_of(&module).unwrap_or("MATLAB").to_owned();
                    found.insert(
                        frame,
                        vec![StackFrame {
                            module,
                            function: function.into(),
                            file,
                            line,
                            language,
                            ..StackFrame::default()
                        }],
                    );
                }
                None => _ = by_module.entry(module).or_default().insert(offset),
            }
        }
        for (number, offsets) in by_module {
            let known = self.learn(ledger.module_details(number), &offsets);
            found.extend(offsets.iter().map(|offset| (pack_frame(number, *offset), known[offset].clone())));
        }
        if self.reads_files() {
            found.values_mut().flatten().for_each(|frame| frame.package = self.package_of(frame));
        }
        stacks.iter().map(|stack| stack.iter().flat_map(|frame| found[frame].iter().cloned()).collect()).collect()
    }

    /// The records are not asked about a frame whose path says enough.
    fn package_of(&mut self, frame: &StackFrame) -> Option<String> {
        let StackFrame { module, file, .. } = frame;
        match frame.origin() {
            _ if frame.is_in_m_file() => None,
            Some(CodeOrigin::User) => self.installed.package_of(file),
            Some(_) => None,
            None if is_runtime(module) || interpreter_of(module).is_some() => None,
            None => {
                let code = [(module, file_name(module).contains(".so")), (file, file.contains("/include/"))];
                code.into_iter().filter(|it| it.1).find_map(|(path, _)| self.installed.package_of(path))
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn define_sign(&mut self, module: &str, sign: &'static str) {
        self.signs.entry(module.to_owned()).or_default().push(sign);
    }

    /// Gives an offset this frame, whatever the module's file says.
    #[cfg(test)]
    pub(crate) fn define(&mut self, module: Module, offset: u64, frame: StackFrame) {
        self.resolved.entry(module).or_default().insert(offset, vec![frame]);
    }

    /// Resolves those of `offsets` that are new, and returns the frames of every offset known in the module.
    fn learn(&mut self, module: Module, offsets: &HashSet<u64>) -> &HashMap<u64, Vec<StackFrame>> {
        let known = self.resolved.entry(module.clone()).or_default();
        let mut new: Vec<u64> = offsets.iter().copied().filter(|offset| !known.contains_key(offset)).collect();
        new.sort_unstable();
        let mut read = |reader: Reader| {
            if reader.has_changed {
                self.changed.insert(module.path.clone());
            } else if known.is_empty() {
                // This is another build of the module.
                self.signs.remove(&module.path);
            }
            known.extend(new.iter().copied().zip(reader.frames(&new)));
        };
        if self.reads_no_files {
            read(Reader::blank(&module));
        } else if !new.is_empty() {
            stacker::maybe_grow(NEEDED_STACK_BYTES, 2 * NEEDED_STACK_BYTES, || read(Reader::open(&module)));
        }
        known
    }
}
