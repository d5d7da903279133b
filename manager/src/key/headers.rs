//! The contents of every header that a source could include.
//!
//! Drivers search in different orders, so each name is tried in every folder, and the digest covers
//! what each try found. A new file that would shadow a header therefore changes it too.

use super::{Digest, Fields, scan};
use crate::miss::Miss;
use std::collections::{HashMap, VecDeque};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

const MOST_FILES: usize = 2048;
const MOST_BYTES: u64 = 64 << 20;

/// `None` if the source names no header.
pub(super) fn digest(source: &[u8], search: &[PathBuf]) -> Result<Option<Digest>, Miss> {
    let names = scan::includes(source)?;
    if names.is_empty() {
        return Ok(None);
    }
    let system = clmem_os::files::SYSTEM_INCLUDE_DIRS.iter().map(Path::new);
    let folders: Vec<_> = search.iter().map(PathBuf::as_path).chain([Path::new(".")]).chain(system).collect();
    let mut walk = Walk { unread: [(None, names)].into(), ..Walk::default() };
    while let Some((beside, names)) = walk.unread.pop_front() {
        for name in &names {
            for folder in beside.as_deref().iter().chain(&folders) {
                walk.visit(&folder.join(clmem_os::files::path_from_bytes(name)))?;
            }
        }
    }
    Ok(Some(walk.fields.finish()))
}

#[derive(Default)]
struct Walk {
    fields: Fields,
    /// The order in which files were first seen.
    seen: HashMap<PathBuf, u64>,
    /// The names in each file, with its folder.
    unread: VecDeque<(Option<PathBuf>, Vec<Vec<u8>>)>,
    bytes: u64,
}

impl Walk {
    fn visit(&mut self, path: &Path) -> Result<(), Miss> {
        match std::fs::metadata(path) {
            Ok(found) if found.is_file() => return self.read(path).ok_or(Miss::UnreadableHeader)?,
            Ok(found) if found.is_dir() => {}
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            _ => return Err(Miss::UnreadableHeader),
        }
        self.fields.add("absent");
        Ok(())
    }

    fn read(&mut self, path: &Path) -> Option<Result<(), Miss>> {
        // A linked header looks for its own includes beside the link, so only the folder is resolved.
        let folder = path.parent()?.canonicalize().ok()?;
        let identity = folder.join(path.file_name()?);
        if let Some(order) = self.seen.get(&identity) {
            self.fields.add("again").add(order.to_le_bytes());
            return Some(Ok(()));
        }
        self.seen.insert(identity, self.seen.len() as u64);
        let mut text = Vec::new();
        let file = clmem_os::files::open_without_waiting(path).ok()?;
        self.bytes += file.take(MOST_BYTES + 1).read_to_end(&mut text).ok()? as u64;
        if self.bytes > MOST_BYTES || self.seen.len() > MOST_FILES {
            return None;
        }
        self.fields.add("file").add(&text);
        Some(scan::includes(&text).map(|names| self.unread.push_back((Some(folder), names))))
    }
}
