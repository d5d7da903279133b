//! Finds the ledgers of running processes, by looking through the files that they have open.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;

use clmem_ledger::MEMFD_NAME;
use clmem_os::command::processes::{self, inner_pid, is_running};
use clmem_report::ProcessInfo;

use crate::ledger_file::LedgerFile;

/// The ledger of a process that is still running.
pub struct FoundLedger {
    /// The pid as this command sees it. In a container, the process itself sees another.
    pub pid: u32,
    /// Tells ledgers apart, even when a pid is used again.
    pub inode: u64,
    pub process: ProcessInfo,
    pub file: LedgerFile,
}

/// The ledgers that `holder` has open: its own, or its children's if it is a `clmem run`.
/// A ledger of another version of clmem is an error only if there is no other.
fn ledgers_of(holder: u32) -> io::Result<Vec<FoundLedger>> {
    let (mut found, mut fault) = (Vec::new(), None);
    for file in processes::open_shared_memory(holder, MEMFD_NAME)? {
        let (inode, file) = (file.metadata()?.ino(), LedgerFile(file));
        match file.read(|ledger| ledger.process()) {
            Ok(process) if inner_pid(holder) == process.pid => {
                found.push(FoundLedger { pid: holder, inode, process, file })
            }
            Ok(process) if is_running(process.pid) => {
                found.push(FoundLedger { pid: process.pid, inode, process, file })
            }
            Ok(_) => {}
            Err(cause) => fault = Some(io::Error::other(cause)),
        }
    }
    match fault {
        Some(error) if found.is_empty() => Err(error),
        _ => Ok(found),
    }
}

/// The ledgers that `pid` holds. If it has none, as a wrapper script does, those of its children are taken.
pub fn ledgers_under(pid: u32) -> io::Result<Vec<FoundLedger>> {
    let own = ledgers_of(pid)?;
    if !own.is_empty() {
        return Ok(own);
    }
    Ok(held_by(processes::of_this_user()?.filter(|&child| processes::parent(child) == Some(pid))))
}

/// The ledgers of all this user's processes.
pub fn all_ledgers() -> io::Result<Vec<FoundLedger>> {
    processes::of_this_user().map(held_by)
}

fn held_by(holders: impl Iterator<Item = u32>) -> Vec<FoundLedger> {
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
