//! Receives the ledger of each process that uses OpenCL. Holding it is what lets a report outlive SIGKILL.
//!
//! Each connection carries one message. `L` comes with a ledger, or with a trace's spool and file. Without any
//! descriptor it announces a ledger that cannot be shared, whose process sends `R` and its JSON report at exit.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use clmem_report::symbols::Symbols;
use clmem_report::{self as report, Ending, MAX_REPORT_BYTES, Report};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::traces::Traces;
use super::{LedgerFile, is_running};
use crate::output::tell;

/// Past this many, the ledgers of processes that have gone are turned into reports and closed.
const MAX_OPEN_LEDGERS: usize = 32;

pub struct Collector {
    name: String,
    listeners: Vec<(Arc<UnixListener>, JoinHandle<()>)>,
    collection: Arc<Mutex<Collection>>,
}

/// Pids here are as this command sees them. In a container, a process itself sees another.
#[derive(Default)]
struct Collection {
    open: Vec<(u32, LedgerFile)>,
    /// The processes whose ledger is private, and whose report has not come yet.
    awaited: Vec<u32>,
    traces: Traces,
    reports: Vec<Report>,
    unreadable: usize,
    symbols: Symbols,
}

enum Message {
    Ledger(LedgerFile),
    Trace { spool: File, file: File },
    PrivateLedger,
    Report(Box<Report>),
}

impl Collector {
    /// `libraries` are the patterns of `--library`.
    pub fn start(libraries: &[String]) -> io::Result<Collector> {
        let name = format!("/tmp/clmem-run-{}-{:x}", std::process::id(), RandomState::new().hash_one(0));
        let collection = Arc::new(Mutex::new(Collection { symbols: Symbols::new(libraries), ..Collection::default() }));
        let mut collector = Collector { name, listeners: Vec::new(), collection };
        // An abstract socket needs no writable folder. Only a file can be reached from another network namespace.
        collector.listen(UnixListener::bind_addr(&SocketAddr::from_abstract_name(&collector.name)?)?)?;
        if let Ok(listener) = UnixListener::bind(&collector.name) {
            collector.listen(listener)?;
        }
        Ok(collector)
    }

    fn listen(&mut self, listener: UnixListener) -> io::Result<()> {
        let listener = Arc::new(listener);
        let (shared, collection) = (Arc::clone(&listener), Arc::clone(&self.collection));
        self.listeners.push((listener, std::thread::Builder::new().spawn(move || collect(&shared, &collection))?));
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The reports of all that made an OpenCL call, and how many could not be read.
    /// `ending` is how the process `child` ended.
    pub fn finish(mut self, child: u32, ending: Ending) -> (Vec<Report>, usize) {
        for (listener, thread) in self.listeners.drain(..) {
            // Whoever comes later is refused, and so reports for itself. Those who wait are still served.
            let _ = net::shutdown(&*listener, net::Shutdown::Read);
            let _ = listener.set_nonblocking(true);
            let _ = thread.join();
        }
        let Ok(mut collection) = self.collection.lock() else { return (Vec::new(), 1) };
        collection.close(|pid| {
            Some(if pid == child {
                ending
            } else if is_running(pid) {
                Ending::Running
            } else {
                Ending::Gone
            })
        });
        for pid in &collection.awaited {
            tell(&format!(
                "clmem: cannot report on process {pid}: it could not share its ledger, and has not run its exit \
                 handlers; raise `ulimit -f` if that is set\n"
            ));
        }
        (std::mem::take(&mut collection.reports), collection.unreadable + collection.awaited.len())
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.name);
    }
}

fn collect(listener: &UnixListener, collection: &Mutex<Collection>) {
    while let Ok((stream, _)) = listener.accept() {
        if let Some((pid, message)) = receive(&stream) {
            collection.lock().unwrap_or_else(PoisonError::into_inner).add(pid, message);
        }
    }
}

/// The sender's pid, and its message.
fn receive(stream: &UnixStream) -> Option<(u32, Message)> {
    let peer = net::sockopt::socket_peercred(stream).ok().filter(|peer| peer.uid == rustix::process::geteuid())?;
    stream.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let (mut kind, mut control) = ([0], RecvAncillaryBuffer::new(&mut space));
    net::recvmsg(stream, &mut [IoSliceMut::new(&mut kind)], &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
    let mut files: Vec<_> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(files)) => files.map(File::from).collect(),
        _ => Vec::new(),
    };
    let message = match (&kind, files.pop(), files.pop()) {
        (b"L", Some(file), Some(spool)) => Message::Trace { spool, file },
        (b"L", Some(ledger), None) => Message::Ledger(LedgerFile(ledger)),
        (b"L", None, _) => Message::PrivateLedger,
        (b"R", ..) => {
            let mut json = Vec::new();
            stream.take(MAX_REPORT_BYTES).read_to_end(&mut json).ok()?;
            Message::Report(Box::new(report::parse(&json).ok()?))
        }
        _ => return None,
    };
    Some((peer.pid.as_raw_pid() as u32, message))
}

impl Collection {
    fn add(&mut self, pid: u32, message: Message) {
        match message {
            Message::Ledger(file) => self.open.push((pid, file)),
            Message::Trace { spool, file } => self.traces.add(pid, spool, file),
            Message::PrivateLedger => self.awaited.push(pid),
            Message::Report(report) => {
                if let Some(at) = self.awaited.iter().position(|&awaited| awaited == pid) {
                    self.awaited.remove(at);
                }
                if report.saw_calls {
                    self.reports.push(*report);
                }
            }
        }
        if self.open.len() > MAX_OPEN_LEDGERS {
            // The program itself keeps its folder until it has been waited for, and so waits for its status.
            self.close(|pid| (!std::path::Path::new(&format!("/proc/{pid}")).exists()).then_some(Ending::Gone));
        }
    }

    /// Reports on each ledger for whose pid there is an ending.
    fn close(&mut self, ending_of: impl Fn(u32) -> Option<Ending>) {
        self.traces.finish(&ending_of);
        self.open.retain(|(pid, file)| {
            let Some(ending) = ending_of(*pid) else { return true };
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
