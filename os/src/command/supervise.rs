//! Runs a child as if nothing stood between it and the shell. It has the same terminal and receives the same signals,
//! and this process ends in the same way as the child did.
//!
//! Signals are blocked and taken with `sigtimedwait`. Crates such as `signal-hook` install handlers instead, and offer
//! no way to give the child the mask and the dispositions that the shell gave this process.

use std::ffi::c_int;
use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use libc::*;

use super::group_signals::{IdleMember, PendingSignals};
use super::masks::{change_mask, set_of};

/// `timeout` signals its child and then the group, and a service manager signals each process in turn. A signal waits
/// this long before it is passed on, to see whether the program gets it anyway.
const GRACE: Duration = Duration::from_millis(10);

/// The signals that are passed on to the child. Faults and SIGPIPE are left out, because they concern this process.
const RELAYED: [c_int; 14] = [
    SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCONT, SIGTSTP, SIGURG, SIGXCPU, SIGWINCH,
    SIGPWR,
];

/// What the shell set for SIGPIPE. The child must inherit this, but Rust's runtime overwrites it before `main`.
static INHERITED_SIGPIPE: AtomicUsize = AtomicUsize::new(SIG_DFL);

/// Has `record_sigpipe` called before Rust's runtime starts. A program that uses `Supervised` must invoke this once.
///
/// It is a macro because a constructor in this crate would be linked into libclmem.so too, and would run in every host.
#[macro_export]
macro_rules! record_sigpipe_before_main {
    () => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static RECORD_SIGPIPE: extern "C" fn() = $crate::command::record_sigpipe;
    };
}

#[doc(hidden)]
pub extern "C" fn record_sigpipe() {
    // SAFETY: ignoring a signal installs no handler.
    INHERITED_SIGPIPE.store(unsafe { signal(SIGPIPE, SIG_IGN) }, Ordering::Relaxed);
}

/// The signals that this process has blocked, and the earlier state that the child is to inherit.
#[derive(Clone, Copy)]
pub struct Signals {
    held: sigset_t,
    inherited_mask: sigset_t,
    inherited_sigchld: sighandler_t,
}

/// Blocks the signals that `Supervised::wait` takes. Call it before any thread starts, so that all threads block them.
pub fn hold_signals() -> Signals {
    let held = set_of(RELAYED.into_iter().chain([SIGCHLD, SIGXFSZ]).chain(SIGRTMIN()..=SIGRTMAX()));
    // An ignored SIGCHLD would throw the child's status away.
    // SAFETY: restoring the default action installs no handler.
    let inherited_sigchld = unsafe { signal(SIGCHLD, SIG_DFL) };
    Signals { held, inherited_mask: change_mask(SIG_BLOCK, &held), inherited_sigchld }
}

pub struct Supervised {
    child: Child,
    signals: Signals,
}

impl Supervised {
    pub fn spawn(mut command: Command, signals: Signals) -> io::Result<Supervised> {
        // SAFETY: the closure makes only async-signal-safe calls. Each disposition was inherited through exec, so it is
        // `SIG_DFL` or `SIG_IGN` and not a handler.
        unsafe {
            command.pre_exec(move || {
                signal(SIGCHLD, signals.inherited_sigchld);
                signal(SIGPIPE, INHERITED_SIGPIPE.load(Ordering::Relaxed));
                change_mask(SIG_SETMASK, &signals.inherited_mask);
                Ok(())
            });
        }
        Ok(Supervised { child: command.spawn()?, signals })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Passes signals on to the child until it ends.
    pub fn wait(mut self) -> io::Result<ExitStatus> {
        let mut member = IdleMember::start(self.signals.held);
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            // The wait ends each second, so that the loop below also clears signals that were sent only to the idle
            // member.
            let taken = take(&self.signals.held, 1).filter(|info| info.si_signo != SIGCHLD);
            // Real-time signals get no grace period. They queue up, so a pause for each would delay a stream of them.
            if taken.is_some_and(|info| info.si_signo < SIGRTMIN() && !member.pending().has(info.si_signo)) {
                std::thread::sleep(GRACE);
            }
            let mut arrived: Vec<_> = taken.iter().map(|&info| (info, member.pending().has(info.si_signo))).collect();
            // One process cannot clear the pending signals of another, so the idle member is replaced. Each signal that
            // it had went to the whole group, and this process takes its own copy of that signal now.
            while member.pending() != PendingSignals::default() {
                let old = std::mem::replace(&mut member, IdleMember::start(self.signals.held));
                for number in old.pending().numbers() {
                    arrived.extend(std::iter::from_fn(|| take(&set_of([number]), 0)).map(|info| (info, true)));
                }
            }
            // A SIGCONT that has come meanwhile cancels a stop, as it does in the kernel.
            let is_job_control = |number: &c_int| [SIGTSTP, SIGCONT].contains(number);
            let last = arrived.iter().map(|(info, _)| info.si_signo).rfind(is_job_control);
            let stops = last == Some(SIGTSTP) && !is_pending(SIGCONT);
            for (info, is_for_group) in arrived.iter().filter(|(info, _)| stops || info.si_signo != SIGTSTP) {
                self.relay(info, *is_for_group);
            }
            if stops {
                act_by_default(SIGTSTP);
            }
        }
    }

    /// Passes a signal on, unless the child has it already or has sent it.
    fn relay(&self, info: &siginfo_t, is_for_group: bool) {
        let (pid, number) = (self.pid() as pid_t, info.si_signo);
        // SAFETY: `info` was zeroed before the kernel filled it in, so `si_pid` reads initialised memory. The other
        // calls take no pointers, and the pid cannot be reused until the child has been waited for.
        unsafe {
            // The terminal signals the whole foreground group. A hang-up goes to the session's leader alone.
            let is_from_terminal =
                info.si_code == SI_KERNEL && !(number == SIGHUP && getsid(0) == getpid()) && number != SIGALRM;
            let has_it = is_from_terminal || is_for_group && getpgid(pid) == getpgrp();
            if number != SIGCHLD && !has_it && info.si_pid() != pid {
                kill(pid, number);
            }
        }
    }
}

fn is_pending(number: c_int) -> bool {
    // SAFETY: zeros are a valid `sigset_t`, and both calls are given a pointer to that local variable.
    unsafe {
        let mut pending: sigset_t = zeroed();
        sigpending(&raw mut pending) == 0 && sigismember(&raw const pending, number) == 1
    }
}

/// Takes one of these held signals, if one comes in time.
fn take(signals: &sigset_t, seconds: time_t) -> Option<siginfo_t> {
    // SAFETY: the set is initialised, and zeros are a valid `siginfo_t`.
    unsafe {
        let mut info: siginfo_t = zeroed();
        let number = sigtimedwait(signals, &raw mut info, &timespec { tv_sec: seconds, tv_nsec: 0 });
        if number > 0 { Some(info) } else { None }
    }
}

/// Takes a held signal's default action.
fn act_by_default(number: c_int) {
    // SAFETY: neither call takes a pointer, and restoring the default action installs no handler.
    unsafe {
        signal(number, SIG_DFL);
        raise(number);
    }
    change_mask(SIG_UNBLOCK, &set_of([number]));
    change_mask(SIG_BLOCK, &set_of([number]));
}

/// If a signal killed the child, this kills this process with the same signal. Otherwise it returns the child's status.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(number) = status.signal() {
        // A core dump of this process would overwrite the program's, so it is switched off.
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        act_by_default(number);
    }
    ExitCode::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}
