//! Finds ledgers through /proc, where the kernel lets only a process's own user open its descriptors.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use clmem_ledger::live::MEMFD_NAME;
use clmem_ledger::report::Process;
use rustix::fs::SealFlags;

use super::{LedgerFile, is_running};

/// The ledger of a process that is still running.
pub struct Found {
    /// As this command sees it. In a container, the process itself sees another.
    pub pid: u32,
    /// Tells ledgers apart, even when a pid is used again.
    pub inode: u64,
    pub process: Process,
    pub file: LedgerFile,
}

/// Those that `holder` has open: its own, or its children's if it is a `clmem run`.
/// A ledger of another version of clmem is an error only if there is no other.
pub fn ledgers_of(holder: u32) -> io::Result<Vec<Found>> {
    let target = format!("/memfd:{MEMFD_NAME} (deleted)");
    let (mut found, mut fault) = (Vec::new(), None);
    for entry in std::fs::read_dir(format!("/proc/{holder}/fd"))?.flatten() {
        match std::fs::read_link(entry.path()) {
            Ok(link) if link.as_os_str() == target.as_str() => {}
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            _ => continue,
        }
        // By now the number may stand for a pipe or a terminal.
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(entry.path());
        let is_sealed =
            |file: &File| rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        let Some(file) = opened.ok().filter(is_sealed) else { continue };
        let (inode, file) = (file.metadata()?.ino(), LedgerFile(file));
        match file.read(|ledger| ledger.process()) {
            Ok(process) if own_pid(holder) == Some(process.pid) => {
                found.push(Found { pid: holder, inode, process, file })
            }
            Ok(process) if is_running(process.pid) => found.push(Found { pid: process.pid, inode, process, file }),
            Ok(_) => {}
            Err(cause) => fault = Some(io::Error::other(cause)),
        }
    }
    fault.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}

/// Those of all this user's processes.
pub fn all_ledgers() -> io::Result<Vec<Found>> {
    let user = rustix::process::geteuid().as_raw();
    let mut by_inode = BTreeMap::new();
    for entry in std::fs::read_dir("/proc")?.flatten() {
        let pid = entry.file_name().to_str().and_then(|name| name.parse().ok());
        let Some(pid) = pid.filter(|_| entry.metadata().is_ok_and(|folder| folder.uid() == user)) else { continue };
        for found in ledgers_of(pid).unwrap_or_default() {
            // The process itself knows better than the `clmem run` that holds its ledger too.
            if found.pid == pid || !by_inode.contains_key(&found.inode) {
                by_inode.insert(found.inode, found);
            }
        }
    }
    Ok(by_inode.into_values().collect())
}

/// The pid by which a process knows itself.
fn own_pid(pid: u32) -> Option<u32> {
    let status = String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/status")).ok()?).into_owned();
    let nested = status.lines().find_map(|line| line.strip_prefix("NSpid:")?.split_whitespace().last()?.parse().ok());
    nested.or(Some(pid))
}
