//! Runs a child as if nothing stood between it and the shell: same terminal, same signals, same ending.

use std::ffi::c_int;
use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use libc::*;

use super::group_signals::{IdleMember, Pending};

/// `timeout` signals its child and then the group, and a service manager signals each process in turn. A signal waits
/// this long before it is passed on, to see whether the program gets it anyway.
const GRACE: Duration = Duration::from_millis(10);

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
        let mut member = IdleMember::start(self.signals.held);
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            // The timeout clears the member of signals that were sent to it alone.
            let taken = take(&self.signals.held, 1).filter(|info| info.si_signo != SIGCHLD);
            // Real-time signals queue up, and a wait for each would hold up a stream of them.
            if taken.is_some_and(|info| info.si_signo < SIGRTMIN() && !member.pending().has(info.si_signo)) {
                std::thread::sleep(GRACE);
            }
            let mut arrived: Vec<_> = taken.iter().map(|&info| (info, member.pending().has(info.si_signo))).collect();
            // A pending signal cannot be taken from another process, so a new member takes over. Our own copies of
            // all that the old one has are taken with it.
            while member.pending() != Pending::default() {
                let old = std::mem::replace(&mut member, IdleMember::start(self.signals.held));
                for number in old.pending().numbers() {
                    arrived.extend(std::iter::from_fn(|| take(&only(number), 0)).map(|info| (info, true)));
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
        // SAFETY: the pid is ours until it has been waited for, and the kernel has filled in all of `info`.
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

fn only(number: c_int) -> sigset_t {
    // SAFETY: a zeroed set is empty.
    unsafe {
        let mut set: sigset_t = zeroed();
        sigaddset(&raw mut set, number);
        set
    }
}

fn is_pending(number: c_int) -> bool {
    // SAFETY: a zeroed set is valid, and both calls only ask.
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
        (sigtimedwait(signals, &raw mut info, &timespec { tv_sec: seconds, tv_nsec: 0 }) > 0).then_some(info)
    }
}

/// Takes a held signal's default action.
fn act_by_default(number: c_int) {
    let only = only(number);
    // SAFETY: the set is initialised, and no handler is installed.
    unsafe {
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
