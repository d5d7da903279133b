//! The operations that read the whole cache folder: statistics, listing, eviction and purge.

use super::cache::DiskCache;
use super::entry::Entry;
use super::{counts, names};
use crate::key::Target;
use crate::miss::Miss;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A temporary file of this age is deleted, because its writer has most likely died.
const ABANDONED: Duration = Duration::from_secs(600);
/// A marker of this age is deleted.
const STALE: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a cache folder holds, and what it has done since it was last purged.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CacheStats {
    pub folder: String,
    /// Why the folder is not used: `untrusted`, `unreadable` or `disk-off`. Empty if it is.
    pub problem: String,
    pub entries: u64,
    pub bytes: u64,
    pub limit_bytes: u64,
    pub memory_hits: u64,
    pub disk_hits: u64,
    /// The number of misses for each reason.
    pub misses: BTreeMap<String, u64>,
    pub seconds_saved: f64,
}

/// A description of one entry of the cache.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EntryInfo {
    pub path: String,
    pub bytes: u64,
    /// When it was last stored or loaded, in seconds since 1970.
    pub last_used: u64,
    /// Why it cannot be loaded, as the name of a miss. Empty if it can.
    pub problem: String,
    pub device: String,
    pub driver: String,
    pub options: String,
    pub kernels: Vec<String>,
    pub build_seconds: f64,
}

/// What a purge of the disk deleted.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Removed {
    pub entries: u64,
    pub bytes: u64,
    /// Entries that could not be deleted.
    pub failed: u64,
}

/// An entry, a marker, or the temporary file of an entry that is being written.
struct CacheFile {
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
    is_entry: bool,
    is_marker: bool,
}

impl CacheFile {
    fn remove(&self) -> std::io::Result<()> {
        fs::remove_file(&self.path)?;
        // The source's folder goes with its last file. While it holds others, this fails harmlessly.
        let _ = self.path.parent().map(fs::remove_dir);
        Ok(())
    }
}

fn children(folder: &Path) -> impl Iterator<Item = (String, fs::DirEntry)> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter_map(|child| Some((child.file_name().into_string().ok()?, child)))
}

impl DiskCache {
    /// The cache's files, the most recently used first. No link is followed, so nothing outside the folder is found.
    fn files(&self) -> Vec<CacheFile> {
        let folders = children(&self.folder)
            .filter(|(name, child)| names::is_folder(name) && child.file_type().is_ok_and(|t| t.is_dir()));
        let mut files: Vec<_> = folders
            .flat_map(|(_, folder)| children(&folder.path()))
            .filter(|(name, _)| names::is_marker(name) || names::is_entry(names::without_temporary_suffix(name)))
            .filter_map(|(name, child)| {
                let found = child.metadata().ok().filter(fs::Metadata::is_file)?;
                let (bytes, used) = (found.len(), found.modified().ok()?);
                let (is_entry, is_marker) = (names::is_entry(&name), names::is_marker(&name));
                Some(CacheFile { path: child.path(), bytes, used, is_entry, is_marker })
            })
            .collect();
        files.sort_by_key(|file| std::cmp::Reverse(file.used));
        files
    }

    pub fn stats(&self) -> CacheStats {
        let entries: Vec<_> = self.files().into_iter().filter(|file| file.is_entry).collect();
        let counts = counts::read(&self.folder.join(counts::FILE));
        let problem = self.check_folder().err().filter(|&miss| miss != Miss::New);
        CacheStats {
            folder: self.folder.display().to_string(),
            problem: problem.map_or("", Miss::name).into(),
            entries: entries.len() as u64,
            bytes: entries.iter().map(|entry| entry.bytes).sum(),
            limit_bytes: self.limit,
            memory_hits: counts.memory_hits,
            disk_hits: counts.disk_hits,
            misses: counts.misses,
            seconds_saved: counts.saved_ns as f64 / 1e9,
        }
    }

    /// Reads and checks every entry. The most recently used comes first.
    pub fn list(&self) -> Vec<EntryInfo> {
        let describe = |file: CacheFile| {
            let entry = Self::read(&file.path).and_then(|(_, bytes)| Entry::decode(&bytes));
            let problem = entry.as_ref().err().map_or("", |miss| miss.name()).into();
            let about = entry.map(|(_, entry)| entry.description).unwrap_or_default();
            EntryInfo {
                path: file.path.display().to_string(),
                bytes: file.bytes,
                last_used: file.used.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
                problem,
                device: about.device,
                driver: about.driver,
                options: about.options,
                kernels: about.kernels,
                build_seconds: about.build_ns as f64 / 1e9,
            }
        };
        self.files().into_iter().filter(|file| file.is_entry).map(describe).collect()
    }

    /// Deletes clmem's entries and counts, and nothing else.
    pub fn purge(&self) -> Removed {
        for (name, child) in children(&self.folder) {
            if names::without_temporary_suffix(&name) == counts::FILE {
                let _ = fs::remove_file(child.path());
            }
        }
        self.remove_starting_with("")
    }

    /// Deletes the entries for these devices.
    pub(crate) fn purge_target(&self, target: &Target) -> Removed {
        self.remove_starting_with(&names::part(&target.hardware))
    }

    fn remove_starting_with(&self, prefix: &str) -> Removed {
        let mut removed = Removed::default();
        for file in self.files() {
            if !file.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix)) {
                continue;
            }
            match file.remove() {
                Ok(()) => {
                    removed.entries += u64::from(file.is_entry);
                    removed.bytes += file.bytes;
                }
                Err(error) => removed.failed += u64::from(error.kind() != std::io::ErrorKind::NotFound),
            }
        }
        removed
    }

    /// Evicts the least recently used entries beyond the limit, old markers, and abandoned temporary files.
    pub(super) fn trim(&self) {
        let mut total = 0;
        for file in self.files() {
            let unwanted = if file.is_entry {
                total += file.bytes;
                total > self.limit
            } else {
                file.used.elapsed().is_ok_and(|age| age > if file.is_marker { STALE } else { ABANDONED })
            };
            if unwanted {
                let _ = file.remove();
            }
        }
    }
}
