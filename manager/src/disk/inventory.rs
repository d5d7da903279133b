//! The operations that read the whole cache folder: statistics, listing, eviction and purge.

use super::cache::{DiskCache, children};
use super::entry::CacheEntry;
use super::{counts, names};
use crate::key::BuildTarget;
use crate::miss::Miss;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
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
    name: String,
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
}

impl CacheFile {
    fn remove(&self) -> std::io::Result<()> {
        fs::remove_file(&self.path)?;
        // The source's folder goes with its last file. While it holds others, this fails harmlessly.
        let _ = self.path.parent().map(fs::remove_dir);
        Ok(())
    }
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
                Some(CacheFile { name, path: child.path(), bytes: found.len(), used: found.modified().ok()? })
            })
            .collect();
        files.sort_by_key(|file| std::cmp::Reverse(file.used));
        files
    }

    pub fn stats(&self) -> CacheStats {
        let entries: Vec<_> = self.files().into_iter().filter(|file| names::is_entry(&file.name)).collect();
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
            let entry = Self::read(&file.path).and_then(|(_, bytes)| CacheEntry::decode(&bytes));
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
        self.files().into_iter().filter(|file| names::is_entry(&file.name)).map(describe).collect()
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
    pub(crate) fn purge_target(&self, target: &BuildTarget) -> Removed {
        self.remove_starting_with(&names::part(&target.hardware))
    }

    fn remove_starting_with(&self, prefix: &str) -> Removed {
        let mut removed = Removed::default();
        for file in self.files().into_iter().filter(|file| file.name.starts_with(prefix)) {
            match file.remove() {
                Ok(()) => {
                    removed.entries += u64::from(names::is_entry(&file.name));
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
            let unwanted = if names::is_entry(&file.name) {
                total += file.bytes;
                total > self.limit
            } else {
                file.used.elapsed().is_ok_and(|age| age > if names::is_marker(&file.name) { STALE } else { ABANDONED })
            };
            if unwanted {
                let _ = file.remove();
            }
        }
    }
}
