//! Everything in this crate that is particular to Linux.

mod collector;
mod discovery;
mod group_signals;
mod ledger_file;
mod reporter;
mod supervise;
mod terminal;
mod traces;
pub mod unpack;

pub use collector::Collector;
pub use discovery::{Found, all_ledgers, ledgers_under};
pub use ledger_file::LedgerFile;
pub use reporter::Reporter;
pub use supervise::{Supervised, end_like, hold_signals};
pub use terminal::{Input, Terminal};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn is_running(pid: u32) -> bool {
    // A process that has died but has not been waited for yet still has its folder, in state Z.
    let status = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    status.iter().rposition(|&byte| byte == b')').is_some_and(|end| status.get(end + 2) != Some(&b'Z'))
}

/// The file of the loaded library that has this address.
pub fn library_of(address: *const std::ffi::c_void) -> Option<std::path::PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: zeros are a valid `Dl_info`, and dladdr leaves its name null or a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &raw mut info);
        Some(std::ffi::OsStr::from_bytes(std::ffi::CStr::from_ptr(info.dli_fname.as_ref()?).to_bytes()).into())
    }
}
