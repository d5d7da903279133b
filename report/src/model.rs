//! The JSON report, described in docs/formats.md.
//!
//! Fields are only ever added. Each has a default, so that older reports load, and none is ever left
//! out, so that MATLAB's `jsondecode` makes struct arrays.

pub use clmem_ledger::{
    BuildStats, DeviceFacts, DriverView, ProcessInfo, Scope, ScopeSpan, TimelinePoint, Usage, UsagePoint,
};
use clmem_ledger::{Counts, Ledger, MemoryFailures, json_structs};

use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::function_name::FunctionName;
use crate::mention::{self, Mention};
use crate::scripts::{CodeOrigin, package_of};
use crate::sums::add;

pub const FORMAT: u64 = 1;
/// Each list keeps this many of its most important rows.
pub const MAX_ROWS: usize = 1000;

/// What has become of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Running,
    /// The process has ended, but its exit status is unknown.
    Gone,
    Exit(i32),
    Signal(i32),
}

json_structs! {
    pub struct Report {
        pub format: u64,
        /// `layer`, `preload` or `none`.
        pub attached: String,
        pub saw_calls: bool,
        /// False when there are caveats.
        pub complete: bool,
        pub caveats: Vec<String>,
        /// Details that had to give way. They leave the counts exact, and fail no gate.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub notes: Vec<String>,
        /// Piles that may be growth, but whose uses clmem cannot see. They fail no gate.
        pub doubts: Vec<String>,
        pub process: ProcessInfo,
        pub totals: Totals,
        pub findings: Vec<Finding>,
        pub out_of_memory: Option<OutOfMemory>,
        /// Null unless more than one call failed.
        pub last_out_of_memory: Option<OutOfMemory>,
        pub failed_calls: Vec<FailedCall>,
        /// Null without `--usage`.
        pub usage: Option<Usage>,
        pub devices: Vec<DeviceRow>,
        pub contexts: Vec<ContextRow>,
        pub objects: Vec<ObjectRow>,
        pub not_yet_freed: Vec<NotYetFreed>,
        pub sites: Vec<Site>,
        pub scopes: Vec<Scope>,
        pub scope_spans: Vec<ScopeSpan>,
        pub builds: Vec<BuildStats>,
        pub cache: CacheFigures,
        pub pool: PoolFigures,
        pub library_pools: Vec<LibraryPool>,
        pub reuse: ReuseFigures,
        pub mex_files: Vec<MexFile>,
        pub timeline: Vec<TimelinePoint>,
        /// The lines that held most during the run, with the largest first.
        pub bands: Vec<Band>,
        pub omitted: Omitted,
        pub suppressions: Vec<Suppression>,
        pub gates: Vec<Gate>,
        /// Whether the text lists every frame of each site that a finding names.
        #[serde(skip)]
        pub full_stacks: bool,
    }

    pub struct Totals {
        pub live_bytes: u64,
        pub peak_bytes: u64,
        /// The peak of the live bytes and of the released bytes that the driver had not freed yet.
        pub peak_resident_bytes: u64,
        pub peak_seconds: f64,
        /// The part of `live_bytes` that is host-pointer memory.
        pub host_bytes: u64,
        /// The part of `live_bytes` that only the manager holds.
        pub kept_bytes: u64,
        pub live: Counts,
        /// The part of `live` that only the manager holds.
        pub kept: Counts,
        pub created: Counts,
    }

    pub struct Finding {
        pub kind: FindingKind,
        pub count: u64,
        pub bytes: u64,
        /// The kind of object that `count` counts.
        pub object: String,
        #[serde(flatten)]
        pub explanation: Explanation,
        /// Where the parts of the explanation name sites. Older releases did not store it.
        pub mentions: Option<Vec<Mention>>,
        /// The path by which a script keeps the objects, if that is known.
        pub holder: Option<String>,
        /// Null unless followed calls of a MEX file made the objects.
        pub calls: Option<LeakingCalls>,
        /// The sites that the finding is about; they all have the same line of the user's.
        pub sites: Vec<u32>,
        /// Other sites that the explanation names.
        pub related_sites: Vec<u32>,
        /// For a leak, the kinds from the object up to its context.
        pub chain: Vec<String>,
        /// For objects that are still held and still rising: how many are made per second, if that can be told.
        pub per_second: Option<f64>,
        /// A `leaked-context` finding already covers this leak, so the text leaves it out.
        pub pins_leaked_context: bool,
        /// For what keeps rising: the objects and bytes that each step adds, and the launches from one to the next.
        pub per_step: Option<f64>,
        pub bytes_per_step: Option<f64>,
        pub launches_per_step: Option<f64>,
        /// How many more steps the device, or the limit, has room for.
        pub steps_until_full: Option<u64>,
        /// For a pile without bytes: how far the process's resident memory rose with it.
        pub host_bytes: u64,
        /// The most that the driver was measured to take for the objects besides `bytes`.
        pub driver_bytes: u64,
        /// A site of another finding that has the same cause and covers this one. The text then leaves this one out.
        pub part_of: Option<u32>,
        /// The objects were made once or stayed in use, so holding them to exit does no harm.
        pub made_once: bool,
        /// They are a framework's, which leaves its objects to the end of the process on purpose. No gate counts them.
        pub left_by_framework: bool,
        /// A library's cache keeps them in a context that `--reuse` shares, where they cost little.
        pub cheap: bool,
        /// The program got over the lack of memory, and ended well or is still running.
        pub recovered: bool,
        /// The site and the device of leaked contexts. They link a `leaked-context` finding to the leaks that pin it.
        #[serde(skip)]
        pub pinned_group: Option<(u32, u8)>,
    }

    /// The calls of a MEX file that made a finding's objects.
    pub struct LeakingCalls {
        /// The file's path.
        pub mex: String,
        pub leaked: u64,
        /// How many calls the same lines of the script made.
        pub out_of: u64,
        /// The part of `leaked` that left by an error or an interrupt.
        pub left_by_error: u64,
        /// What has to change: `script`, `mex`, or `unknown` if the calls do not show it.
        pub fault: String,
    }

    /// A MEX file whose calls were followed.
    pub struct MexFile {
        pub path: String,
        pub calls: u64,
        pub left_by_error: u64,
    }

    /// One line of the suppression file, and the findings that it took out of the report.
    pub struct Suppression {
        pub pattern: String,
        pub line: u32,
        pub used: bool,
        pub findings: u64,
        pub count: u64,
        pub bytes: u64,
    }

    pub struct Gate {
        /// `leaks`, `growth`, `misuse` or `max-peak`, or the name of a setting that could not be read.
        pub name: String,
        pub passed: bool,
        /// Why it failed.
        pub message: String,
    }

    /// This process's use of the program cache.
    pub struct CacheFigures {
        /// Programs in memory.
        pub programs: u64,
        /// The whole folder, as of the last report or the exit; null if there was neither.
        pub disk_entries: Option<u64>,
        pub disk_bytes: Option<u64>,
        pub memory_hits: u64,
        pub disk_hits: u64,
        pub misses: Vec<Misses>,
        pub stores: u64,
        pub store_failures: u64,
        pub seconds_saved: f64,
    }

    pub struct Misses {
        pub reason: String,
        pub count: u64,
    }

    /// Bytes are those of whole size classes.
    pub struct PoolFigures {
        pub in_use_bytes: u64,
        pub pooled_bytes: u64,
        pub hits: u64,
        pub misses: u64,
        pub trims: u64,
        /// With `--reuse=buffers`: the most that the program itself has held.
        pub own_peak_bytes: Option<u64>,
    }

    /// Another library's pool, which reports its blocks through `clmem_pool_take` and `clmem_pool_return`.
    pub struct LibraryPool {
        pub name: String,
        /// How many times it has lent a block.
        pub taken: u64,
        pub in_use_bytes: u64,
        pub cached_bytes: u64,
        pub in_use_bytes_at_peak: u64,
        pub cached_bytes_at_peak: u64,
        /// Null unless clmem follows the pool by itself.
        pub most_in_use_bytes: Option<u64>,
    }

    /// What `--reuse` did for the program. docs/formats.md describes the fields.
    pub struct ReuseFigures {
        pub contexts: bool,
        pub programs: bool,
        pub buffers: bool,
        pub contexts_created: u64,
        pub contexts_reused: u64,
        pub contexts_replaced: u64,
        pub contexts_not_shared: Vec<Misses>,
        pub builds_compiled: u64,
        pub builds_from_memory: u64,
        pub builds_from_disk: u64,
        pub builds_done_later: u64,
        pub builds_not_served: Vec<Misses>,
        pub buffers_reused: u64,
        pub buffers_allocated: Vec<Misses>,
        pub buffers_not_kept: Vec<Misses>,
        pub seconds_saved: f64,
    }

    pub struct DeviceRow {
        pub id: u32,
        #[serde(flatten)]
        pub info: DeviceFacts,
        pub live_bytes: u64,
        pub peak_bytes: u64,
        pub driver: DriverView,
        /// It adds up to the highest figure that the driver has shown for this process, and is empty without one.
        pub breakdown: Vec<BreakdownRow>,
    }

    /// One of the user's lines over time.
    pub struct Band {
        pub sites: Vec<u32>,
        /// What those held at the end of each point of the timeline, or null where clmem had no time to look.
        pub bytes: Vec<Option<u64>>,
    }

    pub struct BreakdownRow {
        pub what: String,
        pub bytes: i64,
        pub site: Option<u32>,
        /// These two are only for a kernel's first launch. The bytes are those of one work item.
        pub kernel: String,
        pub private_bytes: u64,
    }

    pub struct ContextRow {
        pub name: String,
        pub device: u32,
        pub site: u32,
        /// `held` by the program, `kept` by the manager, or released and `pinned` by its members.
        pub state: String,
        pub references: u32,
        pub members: u64,
        pub live_bytes: u64,
        pub peak_bytes: u64,
        /// One ownership chain, from an object that the program holds to this context.
        pub pinned_by: Vec<String>,
    }

    pub struct ObjectRow {
        pub name: String,
        pub kind: String,
        pub handle: String,
        pub label: String,
        pub bytes: u64,
        pub host_pointer: bool,
        pub references: u32,
        pub kept: bool,
        /// What this object keeps alive.
        pub parent: String,
        pub context: String,
        pub site: u32,
        pub scope: String,
        pub created_seconds: f64,
    }

    pub struct NotYetFreed {
        pub name: String,
        pub bytes: u64,
        pub site: u32,
        pub released_seconds: f64,
    }

    pub struct Site {
        pub id: u32,
        pub call: String,
        /// The frames that matter most, on one line.
        pub summary: String,
        pub live: u64,
        pub created: u64,
        pub short_lived: u64,
        pub live_bytes: u64,
        pub peak_bytes: u64,
        pub bytes_at_peak: u64,
        /// The part of `bytes_at_peak` that the program had released, and that views from the site `pinned_by` kept alive.
        pub pinned_bytes_at_peak: u64,
        pub pinned_by: Option<u32>,
        /// The frames that follow the `binding_frames`, from the innermost outwards.
        pub frames: Vec<StackFrame>,
        /// The innermost frames, where they belong to the C++ or Rust bindings.
        pub binding_frames: Vec<StackFrame>,
        /// The index in `frames` of the user's innermost frame.
        pub user_frame: Option<u32>,
        /// The library that made the call for the user, if one did.
        pub library: String,
        /// Why the summary names no line of the user's.
        pub note: String,
        /// The library's pool from which the site took its blocks, or whose cache it stands for.
        pub pool: String,
        /// The framework whose pool took whole blocks here, and does not tell clmem what it puts in them.
        pub unseen_pool: String,
    }

    pub struct StackFrame {
        pub module: String,
        pub offset: String,
        pub function: FunctionName,
        pub file: String,
        pub line: u32,
        /// `Python`, `MATLAB` or `Octave` for a frame of a script, whose `module` is the interpreter. It is empty for a native frame.
        pub language: String,
        /// The name of the notebook's cell that `file` stands for, such as `In[3]`, if the notebook has told it.
        pub cell: String,
        /// The package whose record, pip's or conda's, lists the frame's script, library or header. It is empty for one
        /// that is installed in editable mode, which is the user's own, and null if clmem found no record.
        pub package: Option<String>,
    }

    /// A call that failed for lack of memory or resources.
    pub struct OutOfMemory {
        pub call: String,
        pub error: String,
        pub site: u32,
        pub device: Option<u32>,
        pub seconds: f64,
        pub requested_bytes: Option<u64>,
        /// The `--limit`, if that is what refused the call.
        pub limit_bytes: Option<u64>,
        pub live_bytes: u64,
        pub peak_bytes: u64,
        pub message: String,
        /// Where `message` names sites.
        pub mentions: Option<Vec<Mention>>,
        /// The templates that `message` is rendered from. A stored report has the parts only in its finding.
        #[serde(skip)]
        pub explanation: Explanation,
        /// A later allocation succeeded.
        pub recovered: bool,
        /// The message, or that of the same request from the same site, went to standard error when the call failed.
        pub was_printed: bool,
    }

    /// The calls from one site that returned one error.
    pub struct FailedCall {
        pub call: String,
        pub error: String,
        pub status: i32,
        pub count: u64,
        pub site: u32,
        /// Why the first of them failed, or an empty string.
        pub cause: String,
        /// Where `cause` names sites.
        pub mentions: Option<Vec<Mention>>,
        /// Programs make such calls to find out whether they fail, so it is no finding.
        pub probe: bool,
    }

    /// Rows left out of each list to keep the report small. Totals count them all.
    pub struct Omitted {
        pub findings: u64,
        pub contexts: u64,
        pub objects: u64,
        pub sites: u64,
        pub builds: u64,
        pub failed_calls: u64,
    }
}

impl Report {
    /// The report of a process in which clmem saw no OpenCL or CUDA call.
    pub fn without_calls(attached: clmem_ledger::Attachment, process: ProcessInfo) -> Report {
        Report { format: FORMAT, attached: attached.key().to_owned(), process, ..Report::default() }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    pub fn last_failure(&self) -> Option<&OutOfMemory> {
        self.last_out_of_memory.as_ref().or(self.out_of_memory.as_ref())
    }
}

impl OutOfMemory {
    pub(crate) fn explained_by(self, explanation: Explanation) -> OutOfMemory {
        let mut message = explanation.message();
        mention::fill_in([&mut message], |_| None);
        OutOfMemory { message, explanation, ..self }
    }

    /// Keeps this post-mortem in the ledger, where it outlasts the process. Room is short there, so the message is left out.
    pub fn store(&self, ledger: &Ledger, is_first: bool) {
        let Explanation { headline, details, fix, .. } = &self.explanation;
        let parts = (OutOfMemory { message: String::new(), ..self.clone() }, headline, details, fix);
        ledger.add_out_of_memory(&serde_json::to_string(&parts).unwrap_or_default(), is_first);
    }

    /// The first and the last post-mortem that `store` kept. The last is `None` unless there was more than one.
    pub(crate) fn first_and_last(failures: &MemoryFailures) -> [Option<OutOfMemory>; 2] {
        [&failures.first, &failures.last].map(|stored| {
            let stored = stored.as_ref()?;
            let (figures, headline, details, fix) = serde_json::from_str(&stored.text).ok()?;
            let explanation = Explanation { headline, details, fix, postscript: Vec::new() };
            Some(OutOfMemory { recovered: stored.recovered, ..figures }.explained_by(explanation))
        })
    }
}

impl Site {
    pub fn all_frames(&self) -> impl Iterator<Item = &StackFrame> {
        self.binding_frames.iter().chain(&self.frames)
    }

    /// The frames up to the user's entry point. The rest belong to the interpreter or the C runtime.
    pub fn frames_to_entry_point(&self) -> &[StackFrame] {
        let in_script = self.frames.iter().rposition(|frame| frame.origin() == Some(CodeOrigin::User));
        let in_m_file = self.frames.iter().rposition(StackFrame::is_in_m_file);
        let entry = in_m_file.or(self.frames.iter().position(StackFrame::is_entry_point)).or(in_script);
        &self.frames[..entry.map_or(self.frames.len(), |at| at + 1)]
    }

    pub fn users_frame(&self) -> Option<&StackFrame> {
        self.frames.get(self.user_frame? as usize)
    }

    /// Adds the figures of another site to this one. Peaks cannot be added, so the larger one is kept.
    pub fn add(&mut self, other: &Site) {
        add(&mut self.live, other.live);
        add(&mut self.created, other.created);
        add(&mut self.short_lived, other.short_lived);
        add(&mut self.live_bytes, other.live_bytes);
        add(&mut self.bytes_at_peak, other.bytes_at_peak);
        add(&mut self.pinned_bytes_at_peak, other.pinned_bytes_at_peak);
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
    }
}

impl StackFrame {
    /// Where MATLAB enters a file that uses its C++ API. It is MathWorks' code, which is compiled into the user's file.
    pub(crate) const MEX_ADAPTER: &str = "mexFunctionAdapter";

    /// Whether this is where the user's code starts: a program's `main`, or a MEX file's `mexFunction`.
    pub fn is_entry_point(&self) -> bool {
        matches!(&*self.function, "main" | "mexFunction" | StackFrame::MEX_ADAPTER) && !self.is_script()
    }

    pub fn is_script(&self) -> bool {
        !self.language.is_empty()
    }

    pub fn is_in_m_file(&self) -> bool {
        self.is_script() && self.language != "Python"
    }

    /// `None` for a native frame.
    pub(crate) fn origin(&self) -> Option<CodeOrigin<'_>> {
        self.is_script().then(|| match self.package.as_deref() {
            None | Some("") => CodeOrigin::of(&self.file, &self.function, self.line),
            Some(package) => CodeOrigin::in_package(package),
        })
    }

    /// The installed package that has a native frame's code.
    pub(crate) fn native_package(&self) -> Option<&str> {
        self.package.as_deref().or_else(|| package_of(&self.module)).filter(|name| !name.is_empty())
    }
}

impl Finding {
    /// The text mentions harmless findings only in one line, after the others.
    pub fn is_harmless(&self) -> bool {
        self.made_once || self.recovered || self.cheap
    }

    /// Whether it is about objects that the program keeps adding to.
    pub fn is_piling_up(&self) -> bool {
        matches!(self.kind, FindingKind::Growth | FindingKind::Leak | FindingKind::LeakedContext)
            && self.count > 1
            && !self.is_harmless()
    }

    /// The sites that made its bytes. Contexts have none of their own, so theirs include those of what keeps them.
    pub fn holding_sites(&self) -> impl Iterator<Item = u32> {
        let members = self.related_sites.iter().filter(|_| self.kind == FindingKind::LeakedContext);
        self.sites.iter().chain(members).copied()
    }

    /// Whether `part` has the same cause as this finding, whose explanation covers it.
    pub fn covers(&self, part: &Finding) -> bool {
        let is_another =
            |site: &u32| (&self.kind, &self.object) != (&part.kind, &part.object) || !part.sites.contains(site);
        part.part_of.is_some_and(|site| self.sites.contains(&site) && is_another(&site))
    }
}
