//! Loads and stores single entries, and decides whether a folder can be trusted with them.

use super::counts::{self, CacheCounts};
use super::entry::CacheEntry;
use super::names;
use crate::Config;
use crate::key::CacheKey;
use crate::miss::Miss;
use clmem_os::files::{self, Draft};
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A cache folder. Looking at it needs no OpenCL, and creates nothing.
#[derive(Clone, Debug)]
pub struct DiskCache {
    pub(super) folder: PathBuf,
    pub(super) limit: u64,
}

impl DiskCache {
    /// The cache that `config` names, if any.
    pub fn new(config: &Config) -> Option<Self> {
        // The host may change its working folder later, as MATLAB's `cd` does, and the cache must not move with it.
        let folder = std::path::absolute(config.cache_dir.as_ref()?).ok()?;
        Some(Self { folder, limit: config.cache_size })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A cached binary runs as the user. Whoever else could write the folder could plant code, so it is refused.
    pub(super) fn check_folder(&self) -> Result<(), Miss> {
        match fs::metadata(&self.folder) {
            _ if self.limit == 0 => Err(Miss::DiskOff),
            Ok(found) if !found.is_dir() => Err(Miss::Unreadable),
            Ok(found) if files::is_private(&found) => Ok(()),
            Ok(_) => Err(Miss::Untrusted),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Miss::New),
            Err(_) => Err(Miss::Unreadable),
        }
    }

    fn prepare_folder(&self) -> io::Result<()> {
        if self.check_folder() == Err(Miss::New) {
            files::create_private_dirs(&self.folder)?;
        }
        self.check_folder().map_err(|miss| io::Error::other(miss.name()))
    }

    /// Whether the folder is trusted and writable. This creates it if it is missing.
    pub(crate) fn accepts_entries(&self) -> bool {
        self.prepare_folder().is_ok() && files::can_write(&self.folder)
    }

    pub(crate) fn is_off(&self) -> bool {
        self.limit == 0
    }

    pub(crate) fn load(&self, key: &CacheKey) -> Result<CacheEntry, Miss> {
        self.check_folder()?;
        let (folder, name) = (self.folder.join(names::folder(key)), names::file(key));
        let (file, bytes) = match Self::read(&folder.join(&name)) {
            Err(Miss::New) if self.marked_at(key).is_some() => return Err(Miss::NotStored),
            Err(Miss::New) => return Err(nearest_change(&folder, &name)),
            other => other?,
        };
        let (stored_under, entry) = CacheEntry::decode(&bytes)?;
        if stored_under != key.digest() {
            return Err(Miss::Damaged);
        }
        // Eviction goes by the time of modification, because many file systems do not record the time of access.
        let _ = file.set_modified(SystemTime::now());
        Ok(entry)
    }

    pub(super) fn read(path: &Path) -> Result<(fs::File, Vec<u8>), Miss> {
        const LARGEST: u64 = 1 << 30;
        let mut file = files::private_file().read(true).open(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Miss::New,
            _ => Miss::Unreadable,
        })?;
        let found = file.metadata().map_err(|_| Miss::Unreadable)?;
        if !found.is_file() || found.len() > LARGEST {
            return Err(Miss::Damaged);
        } else if !files::is_private(&found) {
            return Err(Miss::Untrusted);
        }
        let mut bytes = vec![0; found.len() as usize];
        file.read_exact(&mut bytes).map_err(|_| Miss::Unreadable)?;
        Ok((file, bytes))
    }

    pub(super) fn store(&self, key: &CacheKey, entry: &CacheEntry) -> io::Result<()> {
        let bytes = entry.encode(&key.digest());
        if bytes.len() as u64 > self.limit {
            return Err(ErrorKind::FileTooLarge.into());
        }
        files::check_file_size(bytes.len() as u64)?;
        let path = self.folder.join(names::folder(key)).join(names::file(key));
        // Another process's purge or eviction may delete the source's folder just after it is made, so try twice.
        match self.write(&path, &bytes) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.write(&path, &bytes),
            other => other,
        }?;
        let _ = fs::remove_file(self.marker(key));
        Ok(())
    }

    fn marker(&self, key: &CacheKey) -> PathBuf {
        self.folder.join(names::folder(key)).join(names::marker(key))
    }

    /// Leaves a marker, which says that the program was built but not stored.
    pub(super) fn mark(&self, key: &CacheKey) -> io::Result<()> {
        let path = self.marker(key);
        path.parent().map_or(Ok(()), files::create_private_dirs)?;
        // This time is later compared with the start of a process. The file system's own clock is too coarse for that.
        files::private_file().write(true).create_new(true).open(&path)?.set_modified(SystemTime::now())
    }

    pub(crate) fn marked_at(&self, key: &CacheKey) -> Option<SystemTime> {
        fs::symlink_metadata(self.marker(key)).and_then(|marker| marker.modified()).ok()
    }

    /// This needs no fsync. An entry that a power cut has damaged fails its checksum, and is then built again.
    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.prepare_folder()?;
        path.parent().map_or(Ok(()), files::create_private_dirs)?;
        let mut draft = Draft::create(path, files::PRIVATE)?;
        draft.file.write_all(bytes)?;
        draft.file.set_modified(SystemTime::now())?;
        draft.commit()
    }

    pub(super) fn add_counts(&self, counts: &CacheCounts) -> io::Result<()> {
        self.prepare_folder()?;
        counts::append(&self.folder.join(counts::FILE), counts)
    }
}

/// Why there is no entry called `name`, judging by the most similar one for the same source.
fn nearest_change(folder: &Path, name: &str) -> Miss {
    // An autotuner builds one source in thousands of ways. A miss must stay cheap, so only a few are compared.
    let others = children(folder).take(128).filter(|(other, _)| names::is_entry(other));
    let fewest = others.map(|(other, _)| names::differences(name, &other)).min_by_key(Vec::len);
    fewest.and_then(|changes| changes.first().copied()).unwrap_or(Miss::New)
}

/// The name and the entry of everything in a folder. An unreadable folder counts as empty.
pub(super) fn children(folder: &Path) -> impl Iterator<Item = (String, fs::DirEntry)> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter_map(|child| Some((child.file_name().into_string().ok()?, child)))
}
