//! A trace's file, and the shared memory in front of it. The file itself is never mapped: a mapping
//! would fault the host when the disk fills or somebody shortens the file.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::memory::{Descriptor, SharedMemory};
use super::supervisor::send_to_supervisor;

pub struct TraceFile {
    file: Descriptor,
    memory: SharedMemory,
    pub path: PathBuf,
    /// A pipe, a device or one of the host's standard streams: only ever appended to.
    pub is_stream: bool,
}

impl TraceFile {
    /// Takes the first path that no other trace holds, and makes `bytes` of zeroed memory for it.
    pub fn create(paths: impl Iterator<Item = PathBuf>, bytes: usize) -> io::Result<(TraceFile, &'static mut [u8])> {
        for path in paths {
            let Some((file, is_stream)) = claim(&path)? else { continue };
            let (memory, block) = SharedMemory::new("clmem-trace", bytes)?;
            return Ok((TraceFile { file: Descriptor::new(file.into())?, memory, path, is_stream }, block));
        }
        Err(io::Error::other("other processes hold the file"))
    }

    /// Lets `clmem run` finish the trace if this process cannot.
    pub fn hand_to_supervisor(&self) {
        if let Some(memory) = &self.memory.file {
            send_to_supervisor(&[memory.fd.as_fd(), self.file.fd.as_fd()]);
        }
    }

    /// `None` if the host has closed the descriptor, whose number may be one of its own files now.
    pub fn with_file<T>(&self, work: impl FnOnce(&File) -> T) -> Option<T> {
        // SAFETY: the descriptor is open, and this `File` never closes it.
        let file =
            self.file.is_ours().then(|| ManuallyDrop::new(unsafe { File::from_raw_fd(self.file.fd.as_raw_fd()) }))?;
        Some(super::without_io_signals(|| work(&file)))
    }

    /// For the child of a fork.
    pub fn disown(&self) {
        self.memory.disown();
        self.file.close_if_still_ours();
    }
}

/// The emptied file, and whether it is a stream. The lock lasts while this process or `clmem run` has it open.
fn claim(path: &Path) -> io::Result<Option<(File, bool)>> {
    let is_standard = |file: &std::fs::Metadata| {
        let streams = [rustix::fs::fstat(io::stdout()), rustix::fs::fstat(io::stderr())];
        streams.iter().flatten().any(|stream| (stream.st_dev, stream.st_ino) == (file.dev(), file.ino()))
    };
    let is_stream = path.metadata().is_ok_and(|file| !file.is_file() || is_standard(&file));
    let flags = libc::O_NOCTTY | if is_stream { libc::O_NONBLOCK | libc::O_APPEND } else { 0 };
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).custom_flags(flags).open(path)?;
    if !is_stream {
        // Some cluster file systems have no locks.
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(None);
        }
        if file.metadata()?.mode() & 0o077 != 0 {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        file.set_len(0)?;
    }
    Ok(Some((file, is_stream)))
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// False if part of the range has been given back to the system.
pub fn is_mapped(range: std::ops::Range<usize>) -> bool {
    // SAFETY: the first only asks, and MS_ASYNC does nothing but check the range.
    unsafe {
        let start = range.start & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
        libc::msync(std::ptr::with_exposed_provenance_mut(start), range.end - start, libc::MS_ASYNC) == 0
    }
}

/// The calling thread's id and name, as the system's tools show them.
pub fn thread_identity() -> (u64, String) {
    let _uncancellable = super::Uncancellable::begin();
    let name = std::fs::read("/proc/thread-self/comm").unwrap_or_default();
    // SAFETY: it takes no argument and cannot fail.
    (unsafe { libc::syscall(libc::SYS_gettid) } as u64, String::from_utf8_lossy(&name).trim_end().to_owned())
}
