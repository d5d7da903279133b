//! Hashes the contents of every header that a source could include.
//!
//! Drivers search folders in different orders, so each name is tried in every folder, and the digest covers the result
//! of each try. A new file that would shadow a header therefore changes the digest too.

use super::digest::{Digest, FieldHasher};
use super::scan;
use crate::miss::Miss;
use clmem_os::files::{SYSTEM_INCLUDE_DIRS, open_without_waiting, path_from_bytes};
use std::collections::{HashMap, VecDeque};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

const MOST_FILES: usize = 2048;
const MOST_BYTES: u64 = 64 << 20;

/// Returns `None` if the source names no header. `search` holds the folders from the options and the environment.
pub(super) fn digest(source: &[u8], search: &[PathBuf]) -> Result<Option<Digest>, Miss> {
    let names = scan::includes(source)?;
    if names.is_empty() {
        return Ok(None);
    }
    let system = SYSTEM_INCLUDE_DIRS.iter().map(Path::new);
    let folders: Vec<_> = search.iter().map(PathBuf::as_path).chain([Path::new(".")]).chain(system).collect();
    let mut walk = Walk { pending: [(None, names)].into(), ..Walk::default() };
    while let Some((own_folder, names)) = walk.pending.pop_front() {
        for name in &names {
            for folder in own_folder.as_deref().iter().chain(&folders) {
                walk.visit(&folder.join(path_from_bytes(name)))?;
            }
        }
    }
    Ok(Some(walk.fields.finish()))
}

#[derive(Default)]
struct Walk {
    fields: FieldHasher,
    /// The files read so far, numbered in the order in which they were found.
    seen: HashMap<PathBuf, u64>,
    /// For each file whose includes have yet to be followed: its folder, and the names that it includes.
    pending: VecDeque<(Option<PathBuf>, Vec<Vec<u8>>)>,
    bytes: u64,
}

impl Walk {
    fn visit(&mut self, path: &Path) -> Result<(), Miss> {
        match std::fs::metadata(path) {
            Ok(found) if found.is_file() => return self.add_file(path),
            Ok(found) if found.is_dir() => {}
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            _ => return Err(Miss::UnreadableHeader),
        }
        self.fields.add("absent");
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> Result<(), Miss> {
        // A compiler looks for the includes of a symbolic link beside the link, so only the folder is resolved.
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        let (folder, name) = folder.zip(path.file_name()).ok_or(Miss::UnreadableHeader)?;
        let resolved = folder.join(name);
        if let Some(order) = self.seen.get(&resolved) {
            self.fields.add("again").add(order.to_le_bytes());
            return Ok(());
        }
        self.seen.insert(resolved, self.seen.len() as u64);
        let mut text = Vec::new();
        let read = open_without_waiting(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut text));
        self.bytes += text.len() as u64;
        if read.is_err() || self.bytes > MOST_BYTES || self.seen.len() > MOST_FILES {
            return Err(Miss::UnreadableHeader);
        }
        self.fields.add("file").add(&text);
        self.pending.push_back((Some(folder), scan::includes(&text)?));
        Ok(())
    }
}
