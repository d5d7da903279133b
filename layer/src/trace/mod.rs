//! `--log`, `--trace`, `--dump-data` and `--nvtx`. docs/tracing.md describes what they write.
//!
//! Locks are taken in this order: kernels, memory, awaited data, the sink. The ledger's come last.

mod arguments;
mod arrivals;
mod calls;
mod dump;
mod kernels;
mod line;
mod locks;
mod log;
mod memory;
mod nvtx;
mod scalars;
mod signatures;
mod sink;
mod transfers;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clmem_ledger::Kind;
use clmem_report as report;
use clmem_report::settings::Settings;

pub(crate) use arrivals::relay_callback;
pub(crate) use calls::{enter, leave};

use crate::linux::Uncancellable;
use crate::process;
use line::Line;
use locks::{LOCAL, Locked, is_busy};
use sink::Sink;

/// An object's kind and serial.
type Name = (Kind, u64);

/// What a named stretch of one thread's time is.
#[derive(Clone, Copy)]
pub(crate) enum Span {
    Scope,
    /// clmem's own work, such as the manager's.
    Own,
}

pub(crate) struct Tracer {
    sink: Option<Sink>,
    dumps: Option<arrivals::Dumps>,
    log: Option<log::Log>,
    has_nvtx: bool,
    memory: memory::Memory,
    mappings: transfers::Mappings,
    kernels: kernels::Kernels,
    programs: signatures::Programs,
    roots: Locked<Vec<(&'static str, u64)>>,
    missed_calls: AtomicU64,
}

impl Tracer {
    pub fn dumps_data(&self) -> bool {
        self.dumps.is_some()
    }

    /// `None` if the settings ask for nothing.
    pub fn start(settings: &Settings, process: &report::Process, is_fork: bool) -> Option<Box<Tracer>> {
        let store = settings.dump_data.as_ref().map(|folder| dump::Store::open(folder, settings.dump_size));
        let folder = store.as_ref().map(|store| store.folder.as_path());
        let path = settings.trace.clone().or_else(|| Some(folder?.join("trace.jsonl")));
        let sink = path.and_then(|path| Sink::open(&path, process, is_fork, folder));
        (sink.is_some() || settings.log || settings.nvtx).then(|| {
            Box::new(Tracer {
                dumps: store.filter(|_| sink.is_some()).map(arrivals::Dumps::new),
                sink,
                log: settings.log.then(log::Log::default),
                has_nvtx: settings.nvtx,
                memory: Default::default(),
                mappings: Default::default(),
                kernels: Default::default(),
                programs: Default::default(),
                roots: Locked::default(),
                missed_calls: AtomicU64::new(0),
            })
        })
    }

    /// `None` unless a trace is being written.
    #[inline]
    fn sink(&self) -> Option<&Sink> {
        self.sink.as_ref().filter(|sink| sink.is_open())
    }

    /// For the options that open files, wait or run a profiler's code on any call.
    #[inline]
    fn hold_cancellation(&self) -> Option<Uncancellable> {
        (self.dumps.is_some() || self.log.is_some() || self.has_nvtx).then(Uncancellable::begin)
    }

    fn timed(&self, kind: &str, fill: impl FnOnce(&mut Line) -> &mut Line) {
        if let Some(sink) = self.sink().filter(|_| !is_busy()) {
            sink.add(fill(Line::record(kind).key("thread").number(sink.thread()).key("time").number(sink.now())));
        }
    }

    pub fn begin(&self, span: Span, name: &str, bytes: u64) {
        let bytes = bytes.max(LOCAL.with(|local| local.recycled_bytes.take()));
        let category = match span {
            Span::Scope => "scope",
            Span::Own => "clmem",
        };
        self.timed("begin", |line| {
            line.key("category").word(category).key("name").text(name).key("bytes").number(bytes)
        });
        if self.has_nvtx {
            nvtx::push(name, bytes);
        }
    }

    /// Ends the thread's innermost span.
    pub fn end(&self, bytes: u64) {
        if self.has_nvtx {
            nvtx::pop();
        }
        self.timed("end", |line| line.key("bytes").number(bytes));
    }

    /// Follows those of the manager's counters that measure the pool.
    pub fn count(&self, counter: &str, change: i64) {
        if counter.starts_with("pool.") {
            self.timed("counter", |line| line.key("name").word(counter).key("change").number(change));
        }
    }

    /// At exit, after every other handler.
    pub fn finish(&self) {
        let Some(sink) = self.sink().filter(|_| !is_busy()) else { return };
        self.dumps.iter().for_each(|dumps| dumps.give_up(sink));
        if let missed @ 1.. = self.missed_calls.load(Relaxed) {
            sink.add(Line::record("lost").key("what").word("calls from signal handlers").key("count").number(missed));
        }
        sink.finish();
    }

    /// After a panic no more calls are seen.
    pub fn cut_after_fault(&self) {
        self.sink().filter(|_| !is_busy()).inspect(|sink| sink.cut("an internal fault in clmem"));
    }

    /// For the child of a fork.
    pub fn disown(&self) {
        self.sink.iter().for_each(Sink::disown);
    }
}

pub(crate) fn existing() -> Option<&'static Tracer> {
    process::existing()?.tracer.as_deref()
}

/// Call it just before the manager recycles `buffer`. That range opens before the pool's lock is taken, when the
/// manager does not know the size yet.
pub fn before_recycling(buffer: u64) {
    if let Some((process, tracer)) = process::existing().zip(existing()).filter(|_| !is_busy()) {
        let bytes = tracer.memory.block(&process.ledger, buffer).map_or(0, |block| block.bytes);
        LOCAL.with(|local| local.recycled_bytes.set(bytes));
    }
}
