//! Receives the ledger of each process that uses OpenCL. Holding it is what lets a report outlive SIGKILL.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use clmem_ledger::report::{Ending, Report};
use clmem_ledger::symbols::Symbols;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::traces::Traces;
use super::{LedgerFile, is_running};
use crate::output::tell;

/// Past this many, the ledgers of processes that have gone are turned into reports and closed.
const MAX_OPEN_LEDGERS: usize = 32;

pub struct Collector {
    name: String,
    listener: Arc<UnixListener>,
    thread: JoinHandle<Collection>,
}

#[derive(Default)]
struct Collection {
    open: Vec<LedgerFile>,
    traces: Traces,
    reports: Vec<Report>,
    unreadable: usize,
    symbols: Symbols,
}

impl Collector {
    pub fn start() -> io::Result<Collector> {
        // An abstract socket needs no writable folder, and leaves nothing behind.
        let name = format!("clmem-run-{}-{:x}", std::process::id(), RandomState::new().hash_one(0));
        let listener = Arc::new(UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?);
        let shared = Arc::clone(&listener);
        Ok(Collector { name, listener, thread: std::thread::Builder::new().spawn(move || collect(&shared))? })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The reports of all that made an OpenCL call, and how many could not be read.
    /// `ending` is how the process `child` ended.
    pub fn finish(self, child: u32, ending: Ending) -> (Vec<Report>, usize) {
        // Whoever comes later is refused, and so reports for itself. Those who wait are still served.
        let _ = net::shutdown(&*self.listener, net::Shutdown::Read);
        let _ = self.listener.set_nonblocking(true);
        let Ok(mut collection) = self.thread.join() else { return (Vec::new(), 1) };
        collection.close(|pid| {
            Some(if pid == child {
                ending
            } else if is_running(pid) {
                Ending::Running
            } else {
                Ending::Gone
            })
        });
        (collection.reports, collection.unreadable)
    }
}

fn collect(listener: &UnixListener) -> Collection {
    let mut collection = Collection::default();
    while let Ok((stream, _)) = listener.accept() {
        let Some((pid, mut files)) = receive(&stream) else { continue };
        match (files.pop(), files.pop()) {
            (Some(file), Some(spool)) => collection.traces.add(pid, spool, file),
            (ledger, _) => collection.open.extend(ledger.map(LedgerFile)),
        }
        if collection.open.len() > MAX_OPEN_LEDGERS {
            // The program itself keeps its folder until it has been waited for, and so waits for its status.
            collection.close(|pid| (!std::path::Path::new(&format!("/proc/{pid}")).exists()).then_some(Ending::Gone));
        }
    }
    collection
}

/// The sender's pid, and its ledger or else its trace's spool and file.
fn receive(stream: &UnixStream) -> Option<(u32, Vec<File>)> {
    let peer = net::sockopt::socket_peercred(stream).ok().filter(|peer| peer.uid == rustix::process::geteuid())?;
    stream.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
    let RecvAncillaryMessage::ScmRights(files) = control.drain().next()? else { return None };
    Some((peer.pid.as_raw_pid() as u32, files.map(File::from).collect()))
}

impl Collection {
    /// Reports on each ledger for whose pid there is an ending.
    fn close(&mut self, ending_of: impl Fn(u32) -> Option<Ending>) {
        self.traces.finish(&ending_of);
        self.open.retain(|file| {
            let Some(ending) = file.read(|ledger| ledger.process().pid).map_or(Some(Ending::Gone), &ending_of) else {
                return true;
            };
            match file.report(&mut self.symbols, ending) {
                Ok(report) if report.saw_calls => self.reports.push(report),
                Ok(_) => {}
                Err(cause) => {
                    self.unreadable += 1;
                    tell(&format!("clmem: cannot report on one process: {cause}\n"));
                }
            }
            false
        });
    }
}
