//! Finds ledgers through /proc, where the kernel lets only a process's own user open its descriptors.

use std::collections::BTreeMap;
use std::fs::{DirEntry, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use clmem_ledger::MEMFD_NAME;
use clmem_report::Process;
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
fn ledgers_of(holder: u32) -> io::Result<Vec<Found>> {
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
            Ok(process) if own_pid(holder) == process.pid => found.push(Found { pid: holder, inode, process, file }),
            Ok(process) if is_running(process.pid) => found.push(Found { pid: process.pid, inode, process, file }),
            Ok(_) => {}
            Err(cause) => fault = Some(io::Error::other(cause)),
        }
    }
    fault.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}

/// Those that `pid` holds or, if it has none, its children: a wrapper script's, or a rank's `clmem run`'s.
pub fn ledgers_under(pid: u32) -> io::Result<Vec<Found>> {
    let own = ledgers_of(pid)?;
    if !own.is_empty() {
        return Ok(own);
    }
    let is_child = |child: &u32| status_number(*child, "PPid:") == Some(pid);
    Ok(held_by(own_processes()?.filter(is_child)))
}

/// Those of all this user's processes.
pub fn all_ledgers() -> io::Result<Vec<Found>> {
    own_processes().map(held_by)
}

fn own_processes() -> io::Result<impl Iterator<Item = u32>> {
    let user = rustix::process::geteuid().as_raw();
    let is_own = move |entry: &DirEntry| entry.metadata().is_ok_and(|folder| folder.uid() == user);
    Ok(std::fs::read_dir("/proc")?
        .flatten()
        .filter(is_own)
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

fn held_by(holders: impl Iterator<Item = u32>) -> Vec<Found> {
    let mut by_inode = BTreeMap::new();
    for holder in holders {
        for found in ledgers_of(holder).unwrap_or_default() {
            // The process itself knows better than the `clmem run` that holds its ledger too.
            if found.pid == holder || !by_inode.contains_key(&found.inode) {
                by_inode.insert(found.inode, found);
            }
        }
    }
    by_inode.into_values().collect()
}

/// The pid by which a process knows itself.
fn own_pid(pid: u32) -> u32 {
    status_number(pid, "NSpid:").unwrap_or(pid)
}

/// The last number on a line of the process's status.
fn status_number(pid: u32, title: &str) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix(title)?.split_whitespace().last()?.parse().ok())
}
