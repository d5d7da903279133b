//! Files, lines and inlined calls from DWARF.
//!
//! The sections are read into memory. A mapping would be cheaper, but it kills the host with SIGBUS if the file is
//! overwritten meanwhile, which is just what happens to a plugin that is being worked on.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{Context, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianRcSlice, NativeEndian, SectionId};
use object::{Object, ObjectSection, ReadCache};

use super::demangle::demangle;
use crate::model::StackFrame;

type Bytes = EndianRcSlice<NativeEndian>;

pub struct DebugInfo {
    context: Context<Bytes>,
    /// The `.dwp` file of a module that was built with `-gsplit-dwarf`.
    package: Option<DwarfPackage<Bytes>>,
}

impl DebugInfo {
    pub fn open(path: &Path) -> Option<DebugInfo> {
        let dwarf = Dwarf::load(sections_of(path, |id| Some(id.name()))?).ok()?;
        let package = sections_of(&path.with_added_extension("dwp"), SectionId::dwo_name)
            .and_then(|sections| DwarfPackage::load(sections, bytes(&[])).ok());
        Some(DebugInfo { context: Context::from_dwarf(dwarf).ok()?, package })
    }

    /// The frames at an offset, from the innermost inlined call outwards. `bare` supplies their module and offset.
    pub fn frames(&self, offset: u64, bare: &StackFrame) -> Vec<StackFrame> {
        let mut lookup = self.context.find_frames(offset);
        let found = loop {
            match lookup {
                LookupResult::Output(found) => break found,
                LookupResult::Load { load, continuation } => {
                    lookup = addr2line::LookupContinuation::resume(continuation, self.split_unit(&load).map(Arc::new));
                }
            }
        };
        let Ok(mut inlined) = found else { return Vec::new() };
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = inlined.next() {
            let function = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let location = frame.location.as_ref();
            frames.push(StackFrame {
                function: function.map(|symbol| demangle(&symbol).into()).unwrap_or_default(),
                file: location.and_then(|at| at.file).unwrap_or_default().to_owned(),
                line: location.and_then(|at| at.line).unwrap_or(0),
                ..bare.clone()
            });
        }
        frames
    }

    fn split_unit(&self, load: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
        if let Some(package) = &self.package {
            return package.find_cu(load.dwo_id, &load.parent).ok()?;
        }
        let path: PathBuf = load.comp_dir.iter().chain(&load.path).map(|part| OsStr::from_bytes(part)).collect();
        let mut dwarf = Dwarf::load(sections_of(&path, SectionId::dwo_name)?).ok()?;
        let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
        dwarf.make_dwo(&load.parent);
        if id == Some(load.dwo_id) { Some(dwarf) } else { None }
    }
}

fn bytes(data: &[u8]) -> Bytes {
    Bytes::new(Rc::from(data), NativeEndian)
}

/// Gives each section of a file, or an empty one.
fn sections_of(
    path: &Path,
    name_of: fn(SectionId) -> Option<&'static str>,
) -> Option<impl FnMut(SectionId) -> gimli::Result<Bytes>> {
    let cache = ReadCache::new(open_regular(path)?);
    Some(move |id| {
        // The locations of variables are often the largest part, and are not needed.
        let name = name_of(id).filter(|_| !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists));
        let read = || {
            let file = object::File::parse(&cache).ok()?;
            Some(bytes(&file.section_by_name(name?)?.uncompressed_data().ok()?))
        };
        Ok(read().unwrap_or_else(|| bytes(&[])))
    })
}

/// Opens only a regular file, because opening a pipe would block.
pub fn open_regular(path: &Path) -> Option<File> {
    if path.is_file() { File::open(path).ok() } else { None }
}
