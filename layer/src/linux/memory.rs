//! The ledger's memory: a memfd, which leaves no file behind, cannot hit a full disk, and is open to
//! the same user alone, through /proc or by being handed to `clmem run`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::ptr::null_mut;

use clmem_ledger::{DEFAULT_CAPACITY, Ledger, MEMFD_NAME};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::net::{self, SocketAddrUnix};
use rustix::process::{Resource, getrlimit};

use super::supervisor::{send_to_supervisor, unix_socket};

/// Under `ulimit -v`, address space is something that the host needs.
const SMALL_CAPACITY: usize = 1 << 18;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A descriptor that the host may close and reuse behind our back.
pub(super) struct Descriptor {
    pub fd: std::mem::ManuallyDrop<OwnedFd>,
    identity: (u64, u64),
}

impl Descriptor {
    pub fn new(fd: OwnedFd) -> io::Result<Descriptor> {
        // Never 0, 1 or 2, even if the host has closed them, nor the next few, which hosts dup2 onto.
        let fd = rustix::io::fcntl_dupfd_cloexec(&fd, 100).or_else(|_| rustix::io::fcntl_dupfd_cloexec(&fd, 3))?;
        let file = fs::fstat(&fd)?;
        Ok(Descriptor { fd: std::mem::ManuallyDrop::new(fd), identity: (file.st_dev, file.st_ino) })
    }

    pub fn is_ours(&self) -> bool {
        fs::fstat(&*self.fd).is_ok_and(|file| (file.st_dev, file.st_ino) == self.identity)
    }

    pub fn close_if_still_ours(&self) {
        if self.is_ours() {
            // SAFETY: it is ours, and its owner is being abandoned.
            unsafe { libc::close(self.fd.as_raw_fd()) };
        }
    }
}

pub struct SharedMemory {
    start: usize,
    length: usize,
    pub(super) file: Option<Descriptor>,
}

impl SharedMemory {
    /// The mapping, which is zeroed and never unmapped, and its bytes.
    pub fn for_ledger() -> io::Result<(SharedMemory, &'static mut [u8])> {
        let is_limited = getrlimit(Resource::As).current.is_some();
        let length = Ledger::size_for(if is_limited { SMALL_CAPACITY } else { DEFAULT_CAPACITY });
        // `ulimit -f` applies to a memfd too. A smaller ledger that outlives a crash is better than a private one.
        let allowed = getrlimit(Resource::Fsize).current.map_or(usize::MAX, |bytes| bytes as usize);
        Self::new(MEMFD_NAME, if allowed >= Ledger::size_for(SMALL_CAPACITY) { length.min(allowed) } else { length })
    }

    pub(super) fn new(name: &str, length: usize) -> io::Result<(SharedMemory, &'static mut [u8])> {
        let file = Self::file(name, length).ok();
        // SAFETY: a new mapping at an address of the kernel's choice. Others only read the file.
        unsafe {
            let start = match &file {
                Some(file) => mm::mmap(null_mut(), length, READ_WRITE, MapFlags::SHARED, &*file.fd, 0)?,
                None => mm::mmap_anonymous(null_mut(), length, READ_WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE)?,
            };
            // A core dump would fill in every untouched page.
            let _ = mm::madvise(start, length, mm::Advice::LinuxDontDump);
            Ok((
                SharedMemory { start: start.expose_provenance(), length, file },
                std::slice::from_raw_parts_mut(start.cast(), length),
            ))
        }
    }

    fn file(name: &str, length: usize) -> io::Result<Descriptor> {
        let fd = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        super::without_io_signals(|| fs::ftruncate(&fd, length as u64))?;
        // Shrinking it would fault the host.
        let _ = fs::fcntl_add_seals(&fd, SealFlags::SHRINK);
        Descriptor::new(fd)
    }

    /// True if `clmem run` now holds the ledger or, for a private one, expects a report at exit.
    pub fn hand_to_supervisor(&self) -> bool {
        send_to_supervisor(self.file.as_ref().map(|file| file.fd.as_fd()).as_slice())
    }

    /// True if no memfd could be had, so that no other process can read the memory.
    pub fn is_private(&self) -> bool {
        self.file.is_none()
    }

    /// For the child of a fork: whatever still points here now reaches private memory, not the parent's.
    pub fn disown(&self) {
        let start = std::ptr::with_exposed_provenance_mut(self.start);
        // SAFETY: it replaces our own mapping by one of the same size, and zeros are a valid ledger.
        let _ = unsafe {
            mm::mmap_anonymous(
                start,
                self.length,
                READ_WRITE,
                MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED,
            )
        };
        self.file.iter().for_each(Descriptor::close_if_still_ours);
    }
}

/// A path that only one living process on this host can hold. It touches no file, and ends with its holder.
pub struct Claim(Option<Descriptor>);

impl Claim {
    /// `None` if another process holds it.
    pub fn on(path: &Path) -> Option<Claim> {
        let name = format!("clmem-report-{}", blake3::hash(path.as_os_str().as_encoded_bytes()));
        let bind = || -> io::Result<Descriptor> {
            let socket = unix_socket()?;
            net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
            Descriptor::new(socket)
        };
        match bind() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => None,
            bound => Some(Claim(bound.ok())),
        }
    }

    /// For the child of a fork.
    pub fn disown(&self) {
        self.0.iter().for_each(Descriptor::close_if_still_ours);
    }
}
