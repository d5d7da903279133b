//! Runs a child as if nothing stood between it and the shell: same terminal, same signals, same ending.

use std::ffi::c_int;
use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::*;

/// Those that end or steer a job. Faults are left alone, and so is SIGPIPE, which is about our own output.
const RELAYED: [c_int; 14] = [
    SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCONT, SIGTSTP, SIGURG, SIGXCPU, SIGWINCH,
    SIGPWR,
];

/// Rust ignores SIGPIPE before `main`, so what the shell gave us is noted earlier still.
static INHERITED_SIGPIPE: AtomicUsize = AtomicUsize::new(SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: ignoring a signal installs no handler.
        INHERITED_SIGPIPE.store(unsafe { signal(SIGPIPE, SIG_IGN) }, Ordering::Relaxed);
    }
    note
};

#[derive(Clone, Copy)]
pub struct Signals {
    held: sigset_t,
    inherited_mask: sigset_t,
    inherited_sigchld: sighandler_t,
}

/// Blocks the signals that `Supervised::wait` takes.
pub fn hold_signals() -> Signals {
    // SAFETY: a zeroed set is empty, and no handler is installed.
    unsafe {
        // An ignored SIGCHLD would throw the child's status away.
        let mut signals =
            Signals { held: zeroed(), inherited_mask: zeroed(), inherited_sigchld: signal(SIGCHLD, SIG_DFL) };
        for number in RELAYED.into_iter().chain([SIGCHLD, SIGXFSZ]).chain(SIGRTMIN()..=SIGRTMAX()) {
            sigaddset(&raw mut signals.held, number);
        }
        pthread_sigmask(SIG_BLOCK, &raw const signals.held, &raw mut signals.inherited_mask);
        signals
    }
}

pub struct Supervised {
    child: Child,
    signals: Signals,
}

impl Supervised {
    pub fn spawn(mut command: Command, signals: Signals) -> io::Result<Supervised> {
        // SAFETY: these calls are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                signal(SIGCHLD, signals.inherited_sigchld);
                signal(SIGPIPE, INHERITED_SIGPIPE.load(Ordering::Relaxed));
                pthread_sigmask(SIG_SETMASK, &raw const signals.inherited_mask, null_mut());
                Ok(())
            });
        }
        Ok(Supervised { child: command.spawn()?, signals })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn wait(mut self) -> io::Result<ExitStatus> {
        let pid = self.pid() as pid_t;
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            // SAFETY: the set is initialised and `info` is writable. The pid is ours until it has been waited for.
            unsafe {
                let mut info: siginfo_t = zeroed();
                let number = sigwaitinfo(&raw const self.signals.held, &raw mut info);
                // The terminal signals the whole foreground group, so the child has that one already. A hang-up
                // goes to the session's leader alone.
                let has_it =
                    info.si_code == SI_KERNEL && !(number == SIGHUP && getsid(0) == getpid()) && number != SIGALRM;
                if number > 0 && number != SIGCHLD && !has_it && info.si_pid() != pid {
                    kill(pid, number);
                }
                if number == SIGTSTP {
                    act_by_default(SIGTSTP);
                }
            }
        }
    }
}

/// Takes a held signal's default action.
fn act_by_default(number: c_int) {
    // SAFETY: a zeroed set is empty, and no handler is installed.
    unsafe {
        let mut only: sigset_t = zeroed();
        sigaddset(&raw mut only, number);
        signal(number, SIG_DFL);
        raise(number);
        pthread_sigmask(SIG_UNBLOCK, &raw const only, null_mut());
        pthread_sigmask(SIG_BLOCK, &raw const only, null_mut());
    }
}

/// Dies of the child's signal, or returns its status.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(number) = status.signal() {
        // A core dump of ours would overwrite the program's.
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        act_by_default(number);
    }
    ExitCode::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}
