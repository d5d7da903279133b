//! Distinguishes a signal that was sent to the whole process group from one that was sent to this process alone.
//!
//! Nothing in a signal says which it is. So an idle member of the group keeps the same signals blocked, and any that
//! are pending there were sent to the group. That member is `cat` and not a copy of this command, so that `pkill clmem`
//! and `pidof clmem` do not find it.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::masks::change_mask;
use super::processes::status_field;

/// The process is `None` if it could not be started. Every signal then counts as sent to this process alone.
pub struct IdleMember(Option<Child>);

/// A set of signals, as /proc shows it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PendingSignals(u64);

impl PendingSignals {
    pub fn has(self, number: c_int) -> bool {
        self.0 >> (number - 1) & 1 != 0
    }

    pub fn numbers(self) -> impl Iterator<Item = c_int> {
        (1..=64).filter(move |&number| self.has(number))
    }
}

impl IdleMember {
    /// `cat` ends when its input is closed, so it cannot outlive this process.
    pub fn start(blocked: libc::sigset_t) -> IdleMember {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).env_remove("LD_PRELOAD");
        // SAFETY: the closure calls only `change_mask`, which is async-signal-safe, as code after a fork must be.
        unsafe {
            command.pre_exec(move || {
                change_mask(libc::SIG_SETMASK, &blocked);
                Ok(())
            });
        }
        IdleMember(command.spawn().ok())
    }

    /// The signals that the group has been sent since this member started.
    pub fn pending(&self) -> PendingSignals {
        let read = |child: &Child| u64::from_str_radix(&status_field(child.id(), "ShdPnd:")?, 16).ok();
        PendingSignals(self.0.as_ref().and_then(read).unwrap_or(0))
    }
}

impl Drop for IdleMember {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
