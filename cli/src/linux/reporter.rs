//! Who holds the ledgers and writes the reports: `clmem run` itself, or a process apart from it.
//!
//! When one rank fails, Open MPI sends SIGKILL to each other rank's process group, often straight after
//! SIGTERM. Only a reporter outside that group lives to write those ranks' reports.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions};

use super::{Collector, is_running};

const POLL: Duration = Duration::from_millis(10);

/// `Conclude` is given the collector, the program's pid and its status if known. It returns whether the gates passed.
pub enum Reporter<Conclude> {
    Here(Collector, Conclude),
    /// The reporter sends the socket's name. It is sent the pid and then the status, each on a line.
    Apart {
        name: String,
        pid: Option<Pid>,
        link: UnixStream,
    },
}

impl<Conclude: FnOnce(Collector, u32, Option<ExitStatus>) -> bool> Reporter<Conclude> {
    /// Call it before any thread starts.
    pub fn start(apart: bool, libraries: &[String], conclude: Conclude) -> io::Result<Self> {
        if !apart {
            return Ok(Reporter::Here(Collector::start(libraries)?, conclude));
        }
        let (link, other_end) = UnixStream::pair()?;
        // SAFETY: there is one thread, so the child may do anything.
        match unsafe { libc::fork() } {
            -1 => Self::start(false, libraries, conclude),
            0 => {
                drop(link);
                std::process::exit((serve(&other_end, libraries, conclude) != Some(true)).into())
            }
            pid => {
                drop(other_end);
                let name = BufReader::new(&link).lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))?;
                Ok(Reporter::Apart { name, pid: Pid::from_raw(pid), link })
            }
        }
    }

    pub fn socket_name(&self) -> &str {
        match self {
            Reporter::Here(collector, _) => collector.name(),
            Reporter::Apart { name, .. } => name,
        }
    }

    pub fn expect(&mut self, program: u32) {
        if let Reporter::Apart { link, .. } = self {
            let _ = writeln!(link, "{program}");
        }
    }

    /// Returns once the reports are written, with whether the gates passed.
    pub fn finish(self, program: u32, status: ExitStatus) -> bool {
        match self {
            Reporter::Here(collector, conclude) => conclude(collector, program, Some(status)),
            Reporter::Apart { pid, mut link, .. } => {
                let _ = writeln!(link, "{}", status.into_raw());
                let waited = rustix::io::retry_on_intr(|| rustix::process::waitpid(pid, WaitOptions::empty()));
                matches!(waited, Ok(Some((_, ending))) if ending.exit_status() == Some(0))
            }
        }
    }
}

fn serve(
    mut link: &UnixStream,
    libraries: &[String],
    conclude: impl FnOnce(Collector, u32, Option<ExitStatus>) -> bool,
) -> Option<bool> {
    let _ = rustix::process::setsid();
    let collector = Collector::start(libraries).ok()?;
    writeln!(link, "{}", collector.name()).ok()?;
    let mut numbers = BufReader::new(link).lines().map_while(|line| line.ok()?.parse::<i32>().ok());
    let program = numbers.next()?.cast_unsigned();
    let status = numbers.next().map(ExitStatus::from_raw);
    // Without a status, `clmem run` was killed. The program usually goes with it.
    while status.is_none() && is_running(program) {
        std::thread::sleep(POLL);
    }
    Some(conclude(collector, program, status))
}
