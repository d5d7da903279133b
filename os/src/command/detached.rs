//! A copy of this process in a session of its own, which survives a signal to the original's process group.

use std::io;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, WaitOptions};

pub struct Detached {
    pid: Option<Pid>,
    /// A socket whose other end belongs to the copy.
    pub link: UnixStream,
}

impl Detached {
    /// Forks, and runs `work` in the copy with its end of the link. The copy exits when `work` returns.
    ///
    /// Call it before any thread starts. A lock that another thread held during the fork would stay locked in the copy,
    /// which could then hang.
    pub fn start(work: impl FnOnce(&UnixStream) -> bool) -> io::Result<Detached> {
        let (link, other_end) = UnixStream::pair()?;
        // SAFETY: the command forks while it has one thread, so the copy inherits no lock and no half-changed data.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(link);
                let _ = rustix::process::setsid();
                std::process::exit(if work(&other_end) { 0 } else { 1 })
            }
            pid => Ok(Detached { pid: Pid::from_raw(pid), link }),
        }
    }

    /// Waits for the copy to exit, and returns whether its `work` returned true.
    pub fn wait(self) -> bool {
        let waited = rustix::io::retry_on_intr(|| rustix::process::waitpid(self.pid, WaitOptions::empty()));
        matches!(waited, Ok(Some((_, ending))) if ending.exit_status() == Some(0))
    }
}
