//! Sites as a person reads them: the user's own frames first, and a library's folded into one phrase.

use std::collections::{BTreeSet, HashMap};

use clmem_ledger::{Api, Ledger, OWN_POOL, PoolSite, SeenPool};

use super::handle::HandleCall;
use super::maker::Maker;
use super::mfiles::{ScriptCall, native_place};
use super::names::describe_frame;
use super::owner::Owner;
use super::{cuda, libraries, python};
use crate::audience::phrases;
use crate::known::{KnownApi, KnownKeeper, KnownLibrary, KnownPool, POOLS};
use crate::mention::marked;
use crate::model::{Site, StackFrame};
use crate::scripts::{CodeOrigin, hash_of_cell};
use crate::symbols::{StackEnd, Symbols, is_mex_file};
use crate::words::{counted, file_name, printable};

const FRAMES_SHOWN: usize = 3;
pub const THROUGH: &str = ", through ";
pub const CALLED_BY: &str = " <- ";
const NO_PYTHON_FRAMES: &str = "clmem cannot name a line of Python code here; it reads the frames of CPython 3.10 to 3.14, \
                                apart from free-threaded builds, and not while Python is shutting down";

const NAMELESS_CELL: &str = "Jupyter names a cell by a hash; clmem.report() in the notebook shows its number";

/// The library that made a call on the user's behalf.
#[derive(Clone, Debug, PartialEq)]
pub struct CallingLibrary {
    pub name: String,
    /// If this is `None`, clmem cannot tell whether the library keeps its handles or hands them to its caller.
    pub known: Option<&'static KnownLibrary>,
    /// A Python script called it. The script then holds Python objects, and no handles.
    pub is_in_python: bool,
    /// The user's call asked for this very object, which is therefore no part of a cache of the library's.
    pub was_asked_for: bool,
}

impl CallingLibrary {
    fn named(name: &str) -> CallingLibrary {
        CallingLibrary { name: printable(name), known: None, is_in_python: false, was_asked_for: false }
    }

    /// The row that has advice on it, whether or not that row owns its frames.
    pub fn row(&self) -> Option<&'static KnownLibrary> {
        KnownLibrary::named(&self.name)
    }

    pub fn is_binding(&self) -> bool {
        self.known.is_some_and(|known| known.is_binding)
    }
}

#[derive(Clone, Debug, Default)]
pub struct ResolvedSite {
    api: Api,
    pub call: String,
    pub summary: String,
    /// The start of the summary, which is the user's innermost frame alone.
    pub place: String,
    /// The summary without the details of the way through the library. Sites that share it are reported as one.
    pub identity: String,
    /// The summary and the place as they read before a notebook named its cells. A post-mortem may have used these.
    pub(super) names_by_hash: Option<[String; 2]>,
    /// Every frame, from the innermost.
    pub frames: Vec<StackFrame>,
    pub user_frame: Option<usize>,
    /// How many of the innermost frames are the bindings'.
    binding_frames: usize,
    pub library: Option<CallingLibrary>,
    pub maker: Option<Maker>,
    pub handle: Option<HandleCall>,
    mex_path: Option<String>,
    /// The lines of `.m` files, if it was in a followed call. `user_frame` and `library` then go by the native frames alone.
    pub script: Option<ScriptCall>,
    /// What `place` would be without those lines, or `identity` if there is no frame of the user's.
    native_line: String,
    /// Why the summary has no line of the user's, or is empty.
    pub note: String,
    pub pool: Option<PoolSite>,
    /// The framework that keeps the site's memory in a pool of its own, and does not tell clmem who uses it.
    pub unseen_pool: Option<&'static KnownPool>,
    /// The pool of the library that the user called hides nothing.
    sees_librarys_pool: bool,
    pub keeper: Option<&'static KnownKeeper>,
    /// The function of the CUDA runtime that the call came through, such as `cudaMalloc`. It is empty if it has no symbol.
    pub runtime_call: Option<String>,
}

/// Symbolised sites, by number.
pub struct Sites {
    resolved: HashMap<u32, ResolvedSite>,
    unknown: ResolvedSite,
    /// Each site's plain summary and place, while those in `resolved` are marked.
    plain: HashMap<u32, [String; 2]>,
}

impl Sites {
    pub fn resolve(ledger: &Ledger, symbols: &mut Symbols, ids: impl IntoIterator<Item = u32>) -> Sites {
        let ids: BTreeSet<u32> = ids.into_iter().collect();
        let (calls, stacks): (Vec<_>, Vec<_>) = ids.iter().map(|&id| ledger.site_stack(id)).unzip();
        let frames = symbols.resolve(ledger, &stacks);
        let is_own = ledger.process().pid == std::process::id();
        let (mut resolved, seen_pools) = (HashMap::new(), ledger.seen_pools());
        for (((id, call), stack), frames) in ids.into_iter().zip(calls).zip(&stacks).zip(frames) {
            let mut site = ResolvedSite::new(call, frames, &symbols.libraries).with_cell_names(symbols);
            site.api = ledger.site_api(id);
            if let Some(maker) = site.maker.as_mut().filter(|it| it.known.caches.iter().any(|it| it.sign.is_some())) {
                maker.signs = symbols.signs_in(&maker.module).to_vec();
            }
            let pool = site.place_among_pools(ledger.pool_of(id), &seen_pools);
            site.keeper = KnownKeeper::of(&site.frames, pool.is_some());
            for name in [&mut site.summary, &mut site.identity, &mut site.native_line] {
                *name += site.keeper.map_or("", |it| it.purpose);
            }
            site.explain(StackEnd::of(stack), symbols, is_own);
            resolved.insert(id, site.in_pool(pool));
        }
        Sites { resolved, unknown: ResolvedSite::new(String::new(), Vec::new(), &[]), plain: HashMap::new() }
    }

    pub fn get(&self, id: u32) -> &ResolvedSite {
        self.resolved.get(&id).unwrap_or(&self.unknown)
    }

    pub fn has(&self, id: u32) -> bool {
        self.resolved.contains_key(&id)
    }

    /// Until `unmark_names`, every site's `summary` and `place` are names for templates, which `mention.rs` describes.
    pub(crate) fn mark_names(&mut self) {
        for (&id, site) in &mut self.resolved {
            let names = [&mut site.summary, &mut site.place];
            self.plain.insert(id, names.map(|name| std::mem::replace(name, marked(name))));
        }
    }

    pub(crate) fn unmark_names(&mut self) {
        for (id, site) in &mut self.resolved {
            if let Some(names) = self.plain.remove(id) {
                [site.summary, site.place] = names;
            }
        }
    }

    pub fn summary(&self, id: u32) -> &str {
        &self.get(id).summary
    }

    /// The user's innermost frame alone.
    pub fn place(&self, id: u32) -> &str {
        &self.get(id).place
    }

    /// The library that made the site's call on the user's behalf, if one did.
    pub fn library(&self, id: u32) -> Option<&CallingLibrary> {
        self.get(id).library.as_ref()
    }

    /// The path of the MEX file that the site was called from, if there is one.
    pub fn mex_path(&self, id: u32) -> Option<&str> {
        self.get(id).mex_path.as_deref()
    }
}

impl ResolvedSite {
    /// `patterns` are those of `--library`.
    pub(crate) fn new(call: String, mut frames: Vec<StackFrame>, patterns: &[String]) -> ResolvedSite {
        let in_m_files = frames.split_off(frames.iter().position(StackFrame::is_in_m_file).unwrap_or(frames.len()));
        let owners = libraries::owners(&frames, patterns);
        let first = owners.iter().position(|owner| matches!(owner, Owner::User | Owner::Interpreter(_)));
        let inner = first.unwrap_or(frames.len());
        let is_in_python = frames.get(inner).is_some_and(StackFrame::is_script);
        let library =
            library_of(&frames[..inner], &owners, is_in_python).map(|it| CallingLibrary { is_in_python, ..it });
        let maker = Maker::of(&frames[..inner], &owners, library.as_ref().and_then(|library| library.known));
        let mut site = ResolvedSite { call, library, maker, ..ResolvedSite::default() };
        let (place, callers) = match first.map(|at| owners[at]) {
            Some(Owner::Interpreter(language)) => {
                site.note = match language {
                    "Python" => NO_PYTHON_FRAMES.to_owned(),
                    _ => format!("clmem sees only native frames, so it cannot name a line of {language} code"),
                };
                (format!("{language} code"), None)
            }
            Some(_) => {
                site.user_frame = first;
                users_frames(&frames[inner..], &owners[inner..])
            }
            None if site.call == OWN_POOL => ("clmem's buffer pool".to_owned(), None),
            None => ("an unknown site".to_owned(), None),
        };
        let (entry, rest) = site.library.as_ref().map(|library| fold(&frames[..inner], &owners, library)).unzip();
        site.mex_path = frames.iter().map(|frame| &frame.module).find(|module| is_mex_file(module)).cloned();
        let mex_path = site.mex_path.as_deref().unwrap_or_default();
        let script = ScriptCall::of(&in_m_files, mex_path, patterns);
        let native = |rest: &str, called_from: &str| match (&entry, &callers) {
            (Some(entry), Some(callers)) => format!("{place}{entry}{rest}{called_from}{callers}"),
            (Some(entry), None) => format!("{place}{entry}{rest}"),
            (None, Some(callers)) => format!("{place}{CALLED_BY}{callers}"),
            (None, None) => place.clone(),
        };
        let through = script.as_ref().map(|it| (it.through(mex_path), it.callers()));
        let own = site.user_frame.map(|at| &frames[at]);
        let short = through.as_ref().zip(own).map(|((through, _), own)| format!("{through} ({})", native_place(own)));
        let summary = |rest: &str| match (&through, &short) {
            (Some((_, scripts)), Some(short)) if entry.is_none() && callers.is_none() => format!("{short}{scripts}"),
            (Some((through, scripts)), _) => format!("{through}: {}{scripts}", native(rest, CALLED_BY)),
            (None, _) => native(rest, "; called from "),
        };
        site.native_line = printable(&if own.is_some() { place.clone() } else { native("", "; called from ") });
        site.place = printable(short.as_ref().unwrap_or(&place));
        (site.identity, site.summary) = (printable(&summary("")), printable(&summary(&rest.unwrap_or_default())));
        // A script that calls OpenCL directly, as through ctypes, is more likely a package than the user's own.
        if site.library.is_none() && site.user_frame.is_none() && first.is_some() {
            site.library = Some(CallingLibrary::named(&site.identity));
        }
        let is_binding = |owner: &Owner| match owner {
            Owner::Known(known) => known.has_binding_frames,
            other => *other == Owner::Glue,
        };
        site.binding_frames = owners.iter().position(|owner| !is_binding(owner)).unwrap_or(0);
        site.handle = HandleCall::among(&frames[..inner]);
        site.runtime_call = cuda::runtime_call(&frames);
        frames.extend(in_m_files);
        ResolvedSite { frames, script, ..site }
    }

    /// This is the same for all the stacks that lead through one line of the user's, whichever `.m` file called that.
    pub fn native_line(&self) -> &str {
        &self.native_line
    }

    /// The frames that come before those of `.m` files.
    fn frames_without_m_files(&self) -> &[StackFrame] {
        &self.frames[..self.frames.partition_point(|frame| !frame.is_in_m_file())]
    }

    /// A cell gets a new name each time that it is run, so the identity keeps the hash.
    fn with_cell_names(mut self, symbols: &Symbols) -> ResolvedSite {
        let mut has_cell = false;
        for frame in self.frames.iter_mut().filter(|frame| frame.is_script()) {
            if let Some(name) = symbols.cell_names.get(&frame.file) {
                (frame.cell, has_cell) = (name.clone(), true);
            }
        }
        if !has_cell {
            return self;
        }
        let named = ResolvedSite::new(self.call, self.frames, &symbols.libraries);
        ResolvedSite { identity: self.identity, names_by_hash: Some([self.summary, self.place]), ..named }
    }

    pub fn api(&self) -> &'static KnownApi {
        KnownApi::of(self.api)
    }

    /// Whether the user's line is in a Python script.
    pub fn is_in_python(&self) -> bool {
        self.user_frame.is_some_and(|at| self.frames[at].is_script())
    }

    /// `pool` is what the ledger has. A block that a followed pool has taken and never lent from is part of its cache too.
    fn place_among_pools(&mut self, pool: Option<PoolSite>, seen: &[SeenPool]) -> Option<PoolSite> {
        let is_seen = |name: &str| seen.iter().any(|it| it.name == name);
        self.sees_librarys_pool = self.library.as_ref().is_some_and(|it| is_seen(&it.name));
        let is_block = self.api().block_calls.has(&self.call) && !self.api().pooled_calls.has(&self.call);
        let is_unseen = |known: &&KnownPool| match &pool {
            _ if is_seen(known.name) => false,
            // One pool can take its blocks from another.
            Some(lender) => is_seen(&lender.pool) && known.surely_owns(&self.frames),
            None => is_block && known.may_own(&self.frames),
        };
        self.unseen_pool = POOLS.iter().find(is_unseen);
        let is_owner = |known: &&KnownPool| is_block && self.unseen_pool.is_none() && known.surely_owns(&self.frames);
        pool.or_else(|| POOLS.iter().find(is_owner).map(|it| PoolSite { pool: it.name.to_owned(), is_cache: true }))
    }

    /// Whether it stands for what a pool caches.
    pub fn is_pools_cache(&self) -> bool {
        self.pool.as_ref().is_some_and(|it| it.is_cache)
    }

    /// Whether it stands for what one of the frameworks' pools caches. Those give it up when memory runs short.
    pub fn is_frameworks_cache(&self) -> bool {
        self.pool.as_ref().is_some_and(|it| it.is_cache && KnownPool::named(&it.pool).is_some())
    }

    /// The advice for a site whose buffers could have come from a pool that clmem knows nothing of.
    pub fn unseen_pool_advice(&self) -> Option<&'static str> {
        self.library
            .as_ref()
            .filter(|it| it.is_in_python && self.pool.is_none() && !self.sees_librarys_pool)?
            .row()?
            .unseen_pool_advice
    }

    fn in_pool(mut self, pool: Option<PoolSite>) -> ResolvedSite {
        let Some(site) = &pool else { return self };
        let name = printable(&format!("pool \"{}\"", site.pool));
        if site.is_cache {
            self.place = format!("the cache of {name}");
            [self.summary, self.identity, self.native_line] = [(); 3].map(|()| self.place.clone());
        }
        // The taker gives a block back to the pool, and must not release it.
        let is_in_python = self.is_in_python();
        let name = KnownPool::named(&site.pool).map_or(&*name, |known| known.name);
        self.library.get_or_insert_with(|| CallingLibrary { is_in_python, ..CallingLibrary::named(name) });
        ResolvedSite { pool, ..self }
    }

    /// If the summary lacks the user's line, this adds a note that says why. `is_own` means that the report is made
    /// inside the process, where the Python package gives cells their names.
    fn explain(&mut self, end: StackEnd, symbols: &Symbols, is_own: bool) {
        let user = self.user_frame.map(|at| &self.frames[at]);
        if let Some(KnownPool { name, .. }) = self.unseen_pool {
            self.note = format!(
                "{name}'s pool takes whole blocks and keeps them. Each is shown where the pool had to grow, and the \
                 objects that fill it may come from other lines"
            );
            return;
        }
        let note = match (user, end) {
            _ if let Some(keeper) = self.keeper.filter(|it| it.most_deferred.is_some()) => keeper.fix.to_owned(),
            (Some(frame), _) if frame.is_script() => match frame.origin() {
                Some(CodeOrigin::Package(name)) => {
                    format!("a stack had no line of yours, so it is shown by {name}'s lines")
                }
                _ if !is_own && hash_of_cell(&frame.file).is_some() => NAMELESS_CELL.to_owned(),
                _ => return,
            },
            (Some(frame), _) if symbols.has_changed(frame) => {
                format!("{} was rebuilt or removed since the call, so its lines are unknown", file_name(&frame.module))
            }
            (_, StackEnd::GeneratedCode) if user.is_none_or(|frame| frame.line == 0) => {
                "the caller is code that was generated at run time, as Java's, Julia's or .NET's is, and has no lines \
                 that clmem can read"
                    .to_owned()
            }
            (Some(frame), _) if frame.line == 0 && symbols.reads_files() => {
                format!("{} has no line numbers; {}", file_name(&frame.module), phrases().add_line_numbers)
            }
            (_, StackEnd::OtherStack) => {
                "the call was made on a coroutine's or a signal handler's stack, where clmem sees only the caller"
                    .to_owned()
            }
            (None, _) if self.note.is_empty() && !self.frames.is_empty() => {
                "the stack has no frame of yours: a library's own thread or destructor made the call, or \
                 --stack-depth is too low"
                    .to_owned()
            }
            _ => return,
        };
        self.note = printable(&note);
    }

    /// The row of the JSON report, without its figures.
    pub fn row(&self) -> Site {
        // In the JSON format, `frames` begins after the frames of the bindings.
        let in_script = self.script.as_ref().map(|script| self.frames_without_m_files().len() + script.user_frame);
        let (bindings, frames) = self.frames.split_at(self.binding_frames);
        Site {
            call: self.call.clone(),
            summary: self.summary.clone(),
            frames: frames.to_vec(),
            binding_frames: bindings.to_vec(),
            user_frame: in_script.or(self.user_frame).map(|at| at.saturating_sub(bindings.len()) as u32),
            library: self.library.as_ref().map(|library| library.name.clone()).unwrap_or_default(),
            note: self.note.clone(),
            pool: self.pool.as_ref().map(|site| site.pool.clone()).unwrap_or_default(),
            unseen_pool: self.unseen_pool.map(|it| it.name.to_owned()).unwrap_or_default(),
            ..Site::default()
        }
    }
}

/// Says for each frame whether it is the user's.
pub(crate) fn users_frames_among(frames: &[StackFrame]) -> Vec<bool> {
    let native = frames.partition_point(|frame| !frame.is_in_m_file());
    let owners = libraries::owners(&frames[..native], &[]);
    (0..frames.len()).map(|at| owners.get(at).is_none_or(|owner| *owner == Owner::User)).collect()
}

/// The library that the user called. `frames` are those inside the user's own.
fn library_of(frames: &[StackFrame], owners: &[Owner], is_in_python: bool) -> Option<CallingLibrary> {
    let unknown = |name: &str| Some(CallingLibrary::named(name));
    frames.iter().zip(owners).rev().find_map(|(frame, owner)| match owner {
        Owner::Known(known) => Some(CallingLibrary {
            known: Some(known),
            was_asked_for: known.only_wraps(frame),
            ..CallingLibrary::named(known.name)
        }),
        Owner::Library if frame.is_script() => unknown(&python::library_name(frame)),
        Owner::Library if is_in_python && frame.native_package().is_some() => unknown(frame.native_package()?),
        Owner::Library if frame.file.is_empty() => unknown(file_name(&frame.module)),
        Owner::Library | Owner::Header => unknown(file_name(&frame.file)),
        _ => None,
    })
}

/// `, through vex::vector::operator=`, and ` and 3 more frames`.
fn fold(frames: &[StackFrame], owners: &[Owner], library: &CallingLibrary) -> (String, String) {
    if library.is_in_python {
        // One expression calls several of pyopencl's functions, so only the package is named. Of any other package, the
        // line that asked for the object is named too.
        let down_to = python::asking_frame(frames, owners).map(|frame| format!(" to {}", python::place(frame)));
        return (format!("{THROUGH}{}", library.name), down_to.unwrap_or_default());
    }
    let own: Vec<&StackFrame> =
        frames.iter().zip(owners).filter(|(_, owner)| **owner != Owner::Glue).map(|it| it.0).collect();
    let entry = own.last().map(|frame| frame.function.short()).filter(|function| !function.is_empty());
    let Some(entry) = entry else { return (format!("{THROUGH}{}", library.name), String::new()) };
    // Code that clmem does not know may be the user's after all, and then the line of the call itself matters.
    let innermost = own.first().filter(|frame| library.known.is_none() && frame.line != 0);
    let down_to = innermost.map(|frame| format!(" to {}:{}", file_name(&frame.file), frame.line)).unwrap_or_default();
    let more = match own.len() - 1 {
        0 => String::new(),
        more => format!(" and {}", counted(more as u64, "more frame")),
    };
    (format!("{THROUGH}{entry}"), more + &down_to)
}

/// `build_kernel (cache.cpp:88)`, and its callers if it has any: `solve (odeint.cpp:9) <- main (odeint.cpp:41)`. The first
/// frame is the user's.
fn users_frames(frames: &[StackFrame], owners: &[Owner]) -> (String, Option<String>) {
    // What lies beneath the user's entry point is the interpreter or the C runtime.
    let entry = frames.iter().position(StackFrame::is_entry_point).map(|at| at + 1);
    let end = entry.or_else(|| owners.iter().position(|owner| matches!(owner, Owner::Interpreter(_))));
    let own = || (0..end.unwrap_or(frames.len())).filter(|&at| owners[at] == Owner::User);

    let caller_of_module = own().find(|&at| frames[at].module != frames[0].module);
    let mex_frame = own().find(|&at| is_mex_file(&frames[at].module));
    let named = own().skip(1).filter(|&at| !frames[at].function.is_empty()).take(FRAMES_SHOWN - 1);
    let shown: BTreeSet<usize> = [0].into_iter().chain(named).chain(caller_of_module).chain(mex_frame).collect();

    let mut names = Vec::new();
    let mut previous: Option<usize> = None;
    for at in shown {
        names.extend(previous.filter(|previous| previous + 1 != at).map(|_| "...".to_owned()));
        let enters_module = previous.is_none_or(|previous| frames[previous].module != frames[at].module);
        names.push(describe_frame(&frames[at], caller_of_module.is_some() && enters_module));
        previous = Some(at);
    }
    (names.remove(0), (!names.is_empty()).then(|| names.join(CALLED_BY)))
}
