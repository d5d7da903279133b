//! Files that are private to the user, and replacing a file so that no reader sees half of it.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use crate::process;

/// The mode of a file that only its owner can read or write.
pub const PRIVATE: u32 = 0o600;

/// Folders that a compiler may search without being told to.
pub const SYSTEM_INCLUDE_DIRS: [&str; 2] = ["/usr/local/include", "/usr/include"];

pub fn user_cache_dir() -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))
}

pub fn path_from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Whether this user, and nobody else, can write the file.
pub fn is_private(metadata: &Metadata) -> bool {
    metadata.uid() == process::user_id() && metadata.mode() & 0o022 == 0
}

pub fn create_private_dirs(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options that follow no link, do not wait on a pipe, and create files for the user alone.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(PRIVATE).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

/// Opens a file for reading. If it is a pipe, this does not wait for a writer.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Fails if a file this long would pass `ulimit -f`.
pub fn check_file_size(bytes: u64) -> io::Result<()> {
    if bytes > process::file_size_limit() { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

pub fn can_write(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

/// A temporary file, `PATH.TAG.tmp`, that takes the place of `PATH` once it is complete. It is deleted if it is dropped
/// before that.
///
/// The `tempfile` crate would do this, but it seeds its names from Rust's handle of the current thread. That registers a
/// thread-local destructor, which clmem must not leave on the host's threads.
pub struct Draft<'a> {
    pub file: File,
    temporary: PathBuf,
    destination: &'a Path,
}

impl Draft<'_> {
    /// The process's umask applies to `mode`.
    pub fn create(destination: &Path, mode: u32) -> io::Result<Draft<'_>> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        // Process ids repeat among the hosts that share a folder, so the time is part of the name.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let mut temporary = destination.as_os_str().to_owned();
        temporary.push(format!(".{:x}-{now:x}-{:x}.tmp", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
        let file = File::options().write(true).create_new(true).mode(mode).open(&temporary)?;
        Ok(Draft { file, temporary: temporary.into(), destination })
    }

    pub fn commit(mut self) -> io::Result<()> {
        fs::rename(&self.temporary, self.destination)?;
        self.temporary.clear();
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if !self.temporary.as_os_str().is_empty() {
            let _ = fs::remove_file(&self.temporary);
        }
    }
}
