//! The cache of binaries on disk. It takes no lock: an entry appears by a rename, whole or not at all.

mod entry;
mod inventory;
mod names;
mod tally;

pub(crate) use entry::Description;
pub use entry::Entry;
pub use inventory::{CacheStats, EntryInfo, Removed};
pub(crate) use tally::Tally;

use crate::Config;
use crate::key::Key;
use crate::miss::Miss;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A cache folder. Looking at it needs no OpenCL, and creates nothing.
#[derive(Clone, Debug)]
pub struct DiskCache {
    folder: PathBuf,
    limit: u64,
}

impl DiskCache {
    /// The cache that `config` names, if any.
    pub fn new(config: &Config) -> Option<Self> {
        // MATLAB's `cd` moves the whole process, and the cache must not move with it.
        let folder = std::path::absolute(config.cache_dir.as_ref()?).ok()?;
        Some(Self { folder, limit: config.cache_size })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A binary is code, so it is taken only from where nobody else could have put it.
    fn check_folder(&self) -> Result<(), Miss> {
        match fs::metadata(&self.folder) {
            _ if self.limit == 0 => Err(Miss::DiskOff),
            Ok(found) if !found.is_dir() => Err(Miss::Unreadable),
            Ok(found) if clmem_os::files::is_private(&found) => Ok(()),
            Ok(_) => Err(Miss::Untrusted),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Miss::New),
            Err(_) => Err(Miss::Unreadable),
        }
    }

    fn prepare_folder(&self) -> io::Result<()> {
        if self.check_folder() == Err(Miss::New) {
            clmem_os::files::create_private_dirs(&self.folder)?;
        }
        self.check_folder().map_err(|miss| io::Error::other(miss.name()))
    }

    /// Whether a store has a chance, so that no binary is fetched in vain.
    pub(crate) fn accepts_entries(&self) -> bool {
        self.prepare_folder().is_ok() && clmem_os::files::can_write(&self.folder)
    }

    pub(crate) fn is_off(&self) -> bool {
        self.limit == 0
    }

    pub(crate) fn load(&self, key: &Key) -> Result<Entry, Miss> {
        self.check_folder()?;
        let (folder, name) = (self.folder.join(names::folder(key)), names::file(key));
        let (file, bytes) = match self.read(&folder.join(&name)) {
            Err(Miss::New) if self.marked_at(key).is_some() => return Err(Miss::NotStored),
            Err(Miss::New) => return Err(nearest_change(&folder, &name)),
            other => other?,
        };
        let (stored_under, entry) = Entry::decode(&bytes)?;
        if stored_under != key.digest() {
            return Err(Miss::Damaged);
        }
        // Eviction goes by this time, because many file systems keep no time of access.
        let _ = file.set_modified(SystemTime::now());
        Ok(entry)
    }

    fn read(&self, path: &Path) -> Result<(fs::File, Vec<u8>), Miss> {
        const LARGEST: u64 = 1 << 30;
        let mut file = clmem_os::files::private_file().read(true).open(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Miss::New,
            _ => Miss::Unreadable,
        })?;
        let found = file.metadata().map_err(|_| Miss::Unreadable)?;
        if !found.is_file() || found.len() > LARGEST {
            return Err(Miss::Damaged);
        } else if !clmem_os::files::is_private(&found) {
            return Err(Miss::Untrusted);
        }
        let mut bytes = vec![0; found.len() as usize];
        file.read_exact(&mut bytes).map_err(|_| Miss::Unreadable)?;
        Ok((file, bytes))
    }

    pub(crate) fn store(&self, key: &Key, entry: &Entry) -> io::Result<()> {
        let bytes = entry.encode(&key.digest());
        if bytes.len() as u64 > self.limit {
            return Err(ErrorKind::FileTooLarge.into());
        }
        clmem_os::files::check_file_size(bytes.len() as u64)?;
        let path = self.folder.join(names::folder(key)).join(names::file(key));
        // Another process's purge or eviction may take the folder away, once it is empty.
        match self.write(&path, &bytes) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.write(&path, &bytes),
            other => other,
        }?;
        let _ = fs::remove_file(self.marker(key));
        Ok(())
    }

    fn marker(&self, key: &Key) -> PathBuf {
        self.folder.join(names::folder(key)).join(names::marker(key))
    }

    /// Notes that a build was done and not stored.
    pub(crate) fn mark(&self, key: &Key) -> io::Result<()> {
        let path = self.marker(key);
        path.parent().map_or(Ok(()), clmem_os::files::create_private_dirs)?;
        // The file system's own clock is coarser than the one that this time is compared with.
        clmem_os::files::private_file().write(true).create_new(true).open(&path)?.set_modified(SystemTime::now())
    }

    pub(crate) fn marked_at(&self, key: &Key) -> Option<SystemTime> {
        fs::symlink_metadata(self.marker(key)).and_then(|marker| marker.modified()).ok()
    }

    /// There is no fsync: what a power cut leaves behind fails its checksum.
    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.prepare_folder()?;
        path.parent().map_or(Ok(()), clmem_os::files::create_private_dirs)?;
        let temporary = names::temporary(path);
        let mut file = clmem_os::files::private_file().write(true).create_new(true).open(&temporary)?;
        let written = file.write_all(bytes).and_then(|()| file.set_modified(SystemTime::now()));
        drop(file);
        written.and_then(|()| fs::rename(&temporary, path)).inspect_err(|_| {
            let _ = fs::remove_file(&temporary);
        })
    }

    pub(crate) fn record(&self, tally: &Tally) {
        if let Some(counts) = tally.take() {
            let path = self.folder.join(tally::FILE);
            let _ = self.prepare_folder().and_then(|()| tally::append(&path, &counts));
        }
    }
}

/// Why there is no entry called `name`, judging by the most similar one for the same source.
fn nearest_change(folder: &Path, name: &str) -> Miss {
    // A tuner builds one source in thousands of ways, and a miss must stay cheap.
    let others = fs::read_dir(folder).into_iter().flatten().flatten().take(128);
    others
        .filter_map(|other| other.file_name().into_string().ok())
        .filter(|other| names::is_entry(other))
        .map(|other| names::differences(name, &other))
        .min_by_key(Vec::len)
        .and_then(|changes| changes.first().copied())
        .unwrap_or(Miss::New)
}
