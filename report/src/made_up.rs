//! Made-up runs, for the unit tests of the rules. No other test in this crate's source writes to a ledger.
//!
//! The program is `app.c`, and a site is named by its line there: line 7 reads as `main (app.c:7)`.

use std::cell::{Cell, RefCell};

use clmem_ledger::{
    Api, Attachment, Blocker, Build, BuildOutcome, ClosingCall, CommandClass, Creation, Detail, DeviceFacts,
    FailureCause, Holder, Key, Kind, Ledger, Marks, Misuse, ModuleId, Moment, Opening, ScriptLine, SiteUsage, Usage,
    Use, Uses, Variation, pack_frame,
};
use memmap2::MmapMut;

use crate::analysis::Evidence;
use crate::assemble::assemble;
use crate::finding_kind::FindingKind;
use crate::model::{Ending, Finding, OutOfMemory, Report, StackFrame};
use crate::post_mortem::{Failure, post_mortem};
use crate::symbols::Symbols;

pub const MIB: u64 = 1 << 20;
/// How long every run has lasted.
const SECONDS: f64 = 10.0;

/// A run on one device, which has 1 GiB and allows 256 MiB in one buffer.
pub struct MadeUpRun {
    ledger: Ledger<'static>,
    api: Api,
    device: u8,
    symbols: RefCell<Symbols>,
    last_handle: Cell<u64>,
}

#[derive(Clone, Copy)]
pub struct MadeUpObject {
    kind: Kind,
    key: Key,
    pub site: u32,
}

/// The start of a run.
impl MadeUpRun {
    pub fn new(api: Api) -> MadeUpRun {
        let memory = Box::leak(Box::new(MmapMut::map_anon(Ledger::size_for(1024)).unwrap()));
        let ledger = Ledger::start(memory).unwrap();
        ledger.saw_call(Attachment::Layer);
        let (global_bytes, max_allocation_bytes) = (1024 * MIB, 256 * MIB);
        let info =
            DeviceFacts { name: "Card".to_owned(), global_bytes, max_allocation_bytes, ..DeviceFacts::default() };
        let device = ledger.add_device(Key::new(api, 1), &info);
        MadeUpRun { ledger, api, device, symbols: RefCell::default(), last_handle: Cell::new(0) }
    }

    /// An OpenCL run that has made a context at line 1, and a queue at line 2.
    pub fn with_queue() -> (MadeUpRun, MadeUpObject, MadeUpObject) {
        let run = MadeUpRun::new(Api::OpenCl);
        let context = run.context(1);
        let queue = run.queue(2, context);
        (run, context, queue)
    }
}

/// Sites.
impl MadeUpRun {
    pub fn site(&self, call: &str, line: u32) -> u32 {
        self.site_through(call, &[], line)
    }

    /// `inner` are the function, the file and the line of the frames that `main` has called, from the innermost.
    pub fn site_through(&self, call: &str, inner: &[(&str, &str, u32)], line: u32) -> u32 {
        let frame = |&(function, file, line): &(&str, &str, u32)| {
            let module = ModuleId { path: "/src/app".to_owned(), identity: String::new() };
            let offset = u64::from(self.ledger.text(&format!("{function} {file} {line}")));
            let packed = pack_frame(self.ledger.module(&module), offset);
            let (function, file) = (function.to_owned().into(), file.to_owned());
            let frame = StackFrame { module: module.path.clone(), function, file, line, ..StackFrame::default() };
            self.symbols.borrow_mut().define(module, offset, frame);
            packed
        };
        self.site_of(call, inner.iter().chain(&[("main", "/src/app.c", line)]).map(frame))
    }

    /// A call that `app.py` has made through an installed package.
    pub fn site_in_python(&self, call: &str, package: &str, line: u32) -> u32 {
        let module = self.ledger.module(&ModuleId { path: "/usr/bin/python3".to_owned(), identity: String::new() });
        let frame =
            |file: String| self.ledger.script_frame(module, &ScriptLine { file, function: "f".to_owned(), line });
        self.site_of(call, [format!("/env/site-packages/{package}/a.py"), "/src/app.py".to_owned()].map(frame))
    }

    fn site_of(&self, call: &str, frames: impl IntoIterator<Item = u64>) -> u32 {
        self.ledger.site(&[self.ledger.call_word(self.api, call)].into_iter().chain(frames).collect::<Vec<_>>())
    }

    /// Gives the program a function whose mangled name starts so.
    pub fn link(&self, sign: &'static str) {
        self.symbols.borrow_mut().define_sign("/src/app", sign);
    }

    /// Makes it the site of the manager's calls.
    pub fn manage(&self, site: u32) {
        self.ledger.mark_managed(site);
    }

    pub fn spend(&self, site: u32, seconds: f64) {
        self.ledger.add_site_time(site, (seconds * 1e9) as u64);
    }
}

/// Objects.
impl MadeUpRun {
    fn create(
        &self,
        kind: Kind,
        site: u32,
        parent: Option<MadeUpObject>,
        more: impl Fn(&mut Creation),
    ) -> MadeUpObject {
        self.last_handle.set(self.last_handle.get() + 64);
        let key = Key::new(self.api, self.last_handle.get());
        let parent = parent.map(|parent| (parent.kind, parent.key.handle));
        let mut creation = Creation { site, device: self.device, ..Creation::new(kind, key, parent) };
        more(&mut creation);
        self.ledger.create(&creation, Moment::default());
        MadeUpObject { kind, key, site }
    }

    pub fn make(&self, kind: Kind, site: u32, parent: MadeUpObject, bytes: u64) -> MadeUpObject {
        self.create(kind, site, Some(parent), |new| new.bytes = bytes)
    }

    pub fn context_from(&self, site: u32) -> MadeUpObject {
        self.create(Kind::Context, site, None, |_| ())
    }

    pub fn context(&self, line: u32) -> MadeUpObject {
        self.context_from(self.site(if self.api == Api::Cuda { "cuCtxCreate" } else { "clCreateContext" }, line))
    }

    pub fn queue(&self, line: u32, context: MadeUpObject) -> MadeUpObject {
        self.make(Kind::Queue, self.site("clCreateCommandQueue", line), context, 0)
    }

    fn buffer_site(&self, line: u32) -> u32 {
        self.site(if self.api == Api::Cuda { "cuMemAlloc" } else { "clCreateBuffer" }, line)
    }

    pub fn buffer(&self, line: u32, context: MadeUpObject, bytes: u64) -> MadeUpObject {
        self.make(Kind::Buffer, self.buffer_site(line), context, bytes)
    }

    pub fn host_buffer(&self, line: u32, context: MadeUpObject, bytes: u64) -> MadeUpObject {
        let in_host = |new: &mut Creation| (new.bytes, new.marks) = (bytes, Marks::HOST);
        self.create(Kind::Buffer, self.buffer_site(line), Some(context), in_host)
    }

    pub fn sub_buffer(&self, line: u32, buffer: MadeUpObject, bytes: u64) -> MadeUpObject {
        let site = self.site("clCreateSubBuffer", line);
        self.ledger.note_view(buffer.key, site);
        self.create(Kind::Buffer, site, Some(buffer), |new| new.detail = Detail::ViewBytes(bytes))
    }

    pub fn part(&self, line: u32, block: MadeUpObject, offset: u64, bytes: u64) -> MadeUpObject {
        let (site, address) = (self.site("clmem_pool_take", line), block.key.handle + offset);
        assert!(self.ledger.take_part(block.key, address, bytes, site, 0, Moment::default()));
        MadeUpObject { kind: Kind::Buffer, key: block.key.part_at(address), site }
    }

    /// Makes a program from the source with this number, and builds it.
    pub fn build(&self, line: u32, context: MadeUpObject, source: u64, seconds: f64) -> MadeUpObject {
        let made_at = self.site("clCreateProgramWithSource", line);
        let program = self.create(Kind::Program, made_at, Some(context), |new| new.detail = Detail::SourceHash(source));
        let (site, nanos) = (self.site("clBuildProgram", line), (seconds * 1e9) as u64);
        self.ledger.add_build(program.key, &Build { options: "", outcome: BuildOutcome::Built, nanos, site });
        program
    }

    pub fn retain(&self, object: MadeUpObject, site: u32) {
        self.ledger.add_reference(object.kind, object.key, site, false);
        self.ledger.retain(object.kind, object.key, Holder::Program, Moment::default);
    }

    pub fn release(&self, object: MadeUpObject) {
        self.ledger.release(object.kind, object.key, Holder::Program, 0, || 0);
    }

    pub fn release_at(&self, object: MadeUpObject, site: u32) {
        self.ledger.add_reference(object.kind, object.key, site, true);
        self.ledger.release(object.kind, object.key, Holder::Program, site, || 0);
    }

    /// Releases an object at this second, and the driver does not destroy it. `held_up_by` is the site of a map or a user
    /// event, or 0.
    pub fn release_undestroyed(&self, object: MadeUpObject, second: f64, held_up_by: u32) {
        let (number, _) = self.ledger.take_destructor_slot().unwrap();
        self.ledger.set_destructor(object.kind, object.key, number, Blocker::new(held_up_by, true));
        self.ledger.release(object.kind, object.key, Holder::Program, 0, || (second * 1e6) as u64);
    }
}

/// What else happens in a run.
impl MadeUpRun {
    pub fn launch(&self, queue: MadeUpObject) {
        self.ledger.note_command(queue.key, CommandClass::Launch);
    }

    pub fn read(&self, object: MadeUpObject) {
        self.ledger.note_use(object.key, Use::Read);
    }

    pub fn use_as(&self, object: MadeUpObject, how: Use) {
        self.ledger.note_use(object.key, how);
    }

    /// Passes the object's handle where a pointer may be.
    pub fn point_at(&self, object: MadeUpObject) -> bool {
        self.ledger.use_memory(object.key, Use::Read).is_some()
    }

    /// Launches a graph, which may use any buffer.
    pub fn launch_graph(&self) {
        self.ledger.note_unseen_use(self.api, &[Kind::Buffer]);
    }

    pub fn sample_host(&self, resident_bytes: u64) {
        self.ledger.add_host_sample(resident_bytes);
    }

    /// Takes this many steps, with a launch after each.
    pub fn steps<T>(&self, count: u64, queue: MadeUpObject, step: impl Fn(u64) -> T) -> Vec<T> {
        (0..count).map(|at| (step(at), self.launch(queue)).0).collect()
    }

    /// Makes a context at line 1, launches on a queue from line 2, and releases that queue.
    pub fn used_context(&self) -> MadeUpObject {
        let context = self.context(1);
        let queue = self.queue(2, context);
        self.launch(queue);
        self.release(queue);
        context
    }

    /// The site adds a command to a queue that is this deep.
    pub fn deepen(&self, queue: MadeUpObject, site: u32, depth: u32) {
        self.ledger.add_backlog(queue.key, site, depth);
    }

    pub fn fail(&self, site: u32, status: i32, cause: Option<FailureCause>) {
        self.ledger.count_failed_call(self.api, site, status);
        cause.inspect(|cause| self.ledger.set_cause(self.api, site, status, cause));
    }

    pub fn misuse(&self, misuse: Misuse, object: MadeUpObject, site: u32) {
        self.ledger.add_misuse(misuse, &self.ledger.lookup(object.kind, object.key).unwrap(), site);
    }

    /// `sites` are those of an `Opening`, in its order.
    pub fn leave_unfinished(&self, closing_call: ClosingCall, sites: [u32; 3], open: i64, abandoned: i64, bytes: u64) {
        let [site, other_site, context_site] = sites;
        let opening = Opening { closing_call, site, other_site, context_site };
        self.ledger.count_opening(opening, open, abandoned);
        self.ledger.add_abandoned_bytes(opening, bytes);
    }

    /// The site builds a program that differs from its first in one number.
    pub fn build_variant(&self, site: u32, is_first_kept: bool) {
        let variation = Variation { line: 3, text: "n = 1;".into(), first: "1".into(), second: "2".into() };
        self.ledger.add_variant(site, &variation, 0, is_first_kept);
    }

    /// One site held all of the peak.
    pub fn set_usage(&self, site: u32, uses: Uses, least_peak_bytes: u64) {
        let sites = vec![SiteUsage { site, uses: uses.clone() }];
        self.ledger.set_usage(&Usage { least_peak_bytes, uses, sites, ..Usage::default() });
    }

    /// An allocation at this line fails, and gets its post-mortem.
    pub fn run_out_of_memory(&self, line: u32, bytes: u64) -> OutOfMemory {
        let failure = Failure {
            api: self.api,
            error: "NO_MEMORY",
            site: self.buffer_site(line),
            device: Some(self.device),
            requested_bytes: Some(bytes),
            limit: None,
            seconds: SECONDS,
            neighbours: &[],
        };
        let (snapshot, is_first) = (self.ledger.snapshot(), self.ledger.failure_count() == 0);
        let explained = post_mortem(&self.ledger, snapshot, &mut self.symbols.borrow_mut(), &failure);
        self.ledger.count_failure();
        explained.store(&self.ledger, is_first);
        explained
    }

    pub fn stop_counting(&self) {
        self.ledger.mark_unreliable();
    }
}

/// What clmem makes of a run.
impl MadeUpRun {
    pub fn report(&self, ending: Ending) -> Report {
        assemble(&self.ledger, self.ledger.snapshot(), &mut self.symbols.borrow_mut(), ending, SECONDS)
    }

    pub fn findings(&self, kind: FindingKind, ending: Ending) -> Vec<Finding> {
        self.report(ending).findings.into_iter().filter(|finding| finding.kind == kind).collect()
    }

    /// The one finding of this kind.
    #[track_caller]
    pub fn finding(&self, kind: FindingKind, ending: Ending) -> Finding {
        let [finding] = self.findings(kind, ending).try_into().unwrap();
        finding
    }

    /// Asks about the run while it is still going.
    pub fn ask<T>(&self, question: impl FnOnce(&Evidence) -> T) -> T {
        let snapshot = self.ledger.snapshot();
        question(&Evidence::new(&self.ledger, &snapshot, &mut self.symbols.borrow_mut(), false, SECONDS))
    }
}
