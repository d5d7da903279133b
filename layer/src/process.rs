//! The state of this process: made at first use, never dropped, and made afresh after a fork.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use clmem_ledger::Kind;
use clmem_ledger::{Attachment, Ledger, Moment};
use clmem_report as report;
use clmem_report::settings::Settings;
use clmem_report::symbols::Symbols;

use crate::dispatch::CallId;
use crate::hooks::{Checker, Reclaimed, Watchable};
use crate::linux::{self, Clock, SharedMemory};
use crate::post_mortems::PostMortems;
use crate::routes::Route;
use crate::stack::Unwinder;
use crate::thread::{self, Thread};
use crate::trace::Tracer;
use crate::watching::Watches;

/// The name of a call whose hook panics, to test the panic boundary.
const FAULT_VARIABLE: &str = "CLMEM_INJECT_FAULT";

pub struct Process {
    pub ledger: Ledger<'static>,
    pub settings: Settings,
    /// An option looks at every call.
    pub(crate) inspects: bool,
    /// The `Attachment` last told to the ledger, or `STOPPED`.
    pub(crate) attachment: AtomicU8,
    pub(crate) clock: Clock,
    pub(crate) unwinder: Unwinder,
    pub(crate) checker: Checker,
    pub(crate) reclaimed: Reclaimed,
    pub(crate) watchable: Watchable,
    pub(crate) watches: Watches,
    /// The most bytes that a device may hold, or `NO_LIMIT`.
    limit: AtomicU64,
    pub(crate) tracer: Option<Box<Tracer>>,
    pub(crate) symbols: Mutex<Symbols>,
    pub(crate) nvml: OnceLock<Option<nvml_wrapper::Nvml>>,
    pub(crate) injected_fault: Option<CallId>,
    pub(crate) post_mortems: PostMortems,
    /// `clmem run` holds the ledger, and reports when the process is gone.
    pub(crate) is_supervised: bool,
    /// Held by the one process that may write the report under its plain name.
    pub(crate) report_claim: Option<linux::Claim>,
    pub(crate) memory: SharedMemory,
    call_texts: [AtomicU32; CallId::ALL.len()],
}

const NO_LIMIT: u64 = u64::MAX;
/// Higher than any `Attachment`.
pub(crate) const STOPPED: u8 = u8::MAX;

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());
static STARTING: AtomicBool = AtomicBool::new(false);
static UNAVAILABLE: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);
static FORKED_FROM_OPENCL: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn existing() -> Option<&'static Process> {
    // SAFETY: null, or a leaked box.
    unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
}

/// `None` if there is no memory for a ledger. Call it inside the panic boundary.
#[inline]
pub fn get() -> Option<&'static Process> {
    existing().or_else(start)
}

/// Not a `OnceLock`, which a fork can leave half-run for good.
#[cold]
fn start() -> Option<&'static Process> {
    struct Turn;
    impl Drop for Turn {
        fn drop(&mut self) {
            UNAVAILABLE.store(existing().is_none(), Ordering::Release);
            STARTING.store(false, Ordering::Release);
        }
    }
    linux::on_fork(forget_in_child);
    while !UNAVAILABLE.load(Ordering::Acquire) && existing().is_none() {
        if STARTING.swap(true, Ordering::AcqRel) {
            std::thread::yield_now();
            continue;
        }
        let _turn = Turn;
        if existing().is_none() {
            match Process::new() {
                Ok(process) => CURRENT
                    .store(std::ptr::from_ref(linux::keep_for_good(Box::new(process))).cast_mut(), Ordering::Release),
                Err(error) => {
                    linux::write_stderr(&format!("clmem: not accounting: no memory for the ledger ({error})\n"))
                }
            }
        }
    }
    existing()
}

/// True in a forked child whose parent had made OpenCL calls.
pub(crate) fn was_forked_from_opencl() -> bool {
    FORKED_FROM_OPENCL.load(Ordering::Relaxed)
}

/// Runs in the child of a fork, so it takes no lock and allocates nothing.
fn forget_in_child() {
    if let Some(parent) = existing() {
        FORKED_FROM_OPENCL
            .fetch_or(parent.attachment.load(Ordering::Relaxed) != Attachment::None as u8, Ordering::Relaxed);
        parent.stop();
        parent.memory.disown();
        parent.tracer.iter().for_each(|tracer| tracer.disown());
        parent.report_claim.iter().for_each(linux::Claim::disown);
    }
    CURRENT.store(std::ptr::null_mut(), Ordering::Release);
    STARTING.store(false, Ordering::Release);
    FORKED.store(true, Ordering::Relaxed);
}

impl Process {
    fn new() -> std::io::Result<Process> {
        let (settings, warnings) = Settings::from_env();
        let forked = FORKED.load(Ordering::Relaxed);
        if !forked {
            linux::write_stderr(&warnings.concat());
        }
        let (memory, bytes) = SharedMemory::for_ledger()?;
        let ledger = Ledger::start(bytes).map_err(std::io::Error::other)?;
        let description = describe();
        ledger.describe_process(&description);
        if settings.check {
            ledger.lengthen_quarantine();
        }
        crate::reuse::start(&ledger, settings.reuse, forked);
        let injected_fault = std::env::var(FAULT_VARIABLE).ok().and_then(|name| CallId::named(name.as_bytes()));
        let is_supervised = memory.hand_to_supervisor();
        let plain_path = settings.report.as_ref().map(|pattern| report::report_path(pattern, &description, true));
        let tracer = Tracer::start(&settings, &description, forked);
        Ok(Process {
            inspects: settings.check || injected_fault.is_some() || tracer.is_some(),
            tracer,
            attachment: AtomicU8::new(Attachment::None as u8),
            clock: Clock::start(),
            unwinder: Unwinder::new(settings.stack_depth),
            checker: Checker::default(),
            reclaimed: Reclaimed::default(),
            watchable: Watchable::new(),
            watches: Watches::default(),
            limit: AtomicU64::new(settings.limit.unwrap_or(NO_LIMIT)),
            symbols: Mutex::new(Symbols::new(&settings.libraries)),
            nvml: OnceLock::new(),
            injected_fault,
            post_mortems: PostMortems::default(),
            is_supervised,
            report_claim: plain_path.filter(|_| !forked && !is_supervised).and_then(|path| linux::Claim::on(&path)),
            call_texts: [const { AtomicU32::new(0) }; CallId::ALL.len()],
            memory,
            ledger,
            settings,
        })
    }

    /// From now on calls are only forwarded.
    pub(crate) fn stop(&self) {
        self.attachment.store(STOPPED, Ordering::SeqCst);
        Route::end_plain_calls();
    }

    /// Whether every call takes the slow path through `hooks::inspect`.
    #[inline]
    pub(crate) fn is_inspecting(&self) -> bool {
        self.inspects || self.reclaimed.has_any()
    }

    /// Whether the program's calls need counting and nothing else.
    pub(crate) fn only_counts(&self) -> bool {
        !self.is_inspecting() && self.limit().is_none()
    }

    #[inline]
    pub(crate) fn limit(&self) -> Option<u64> {
        Some(self.limit.load(Ordering::SeqCst)).filter(|&limit| limit != NO_LIMIT)
    }

    pub fn set_limit(&self, limit: Option<u64>) {
        self.limit.store(limit.unwrap_or(NO_LIMIT), Ordering::SeqCst);
        if limit.is_some() {
            Route::end_plain_calls();
            self.ledger.reserve_what_is_alive();
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.attachment.load(Ordering::SeqCst) == STOPPED
    }

    #[cold]
    pub(crate) fn saw_call(&self, way: Attachment) {
        self.ledger.saw_call(way);
        self.attachment.fetch_max(way as u8, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn thread(&self) -> &'static Thread {
        let thread = thread::current();
        if thread.process.get() != std::ptr::from_ref(self).addr() {
            self.welcome(thread);
        }
        thread
    }

    #[cold]
    fn welcome(&self, thread: &Thread) {
        thread.lane.set(self.ledger.join());
        thread.scope.set(0);
        thread.scope_depth.set(0);
        thread.process.set(std::ptr::from_ref(self).addr());
    }

    /// Microseconds since the ledger started, as precisely as `kind` can afford.
    #[inline(always)]
    pub(crate) fn now_for(&self, kind: Kind) -> u64 {
        if kind.is_frequent() { self.clock.coarse_micros() } else { self.clock.micros() }
    }

    pub(crate) fn moment(&self) -> Moment {
        Moment { lane: self.thread().lane.get(), now: self.clock.micros() }
    }

    pub fn seconds(&self) -> f64 {
        self.clock.micros() as f64 / 1e6
    }

    /// The ledger's number for a call's name.
    #[inline]
    pub(crate) fn call_text(&self, call: CallId) -> u32 {
        let cached = &self.call_texts[call as usize];
        if cached.load(Ordering::Relaxed) == 0 {
            cached.store(self.ledger.text(call.name()), Ordering::Relaxed);
        }
        cached.load(Ordering::Relaxed)
    }

    pub fn reset_peaks(&self) {
        self.ledger.reset_peaks(self.clock.micros());
    }
}

pub(crate) fn describe() -> report::Process {
    let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    report::Process {
        pid: std::process::id(),
        command: linux::command_line(),
        started_unix_seconds: started.as_secs_f64(),
        ..report::this_process(linux::host_name())
    }
}
