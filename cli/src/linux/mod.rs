//! Everything in this crate that is particular to Linux.

mod collector;
mod ledger_file;
mod supervise;

pub use collector::Collector;
pub use ledger_file::LedgerFile;
pub use supervise::{Supervised, end_like, hold_signals};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn is_running(pid: u32) -> bool {
    // A process that has died but has not been waited for yet still has its folder, in state Z.
    let status = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    status.iter().rposition(|&byte| byte == b')').is_some_and(|end| status.get(end + 2) != Some(&b'Z'))
}
