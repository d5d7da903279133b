//! Sites as a person reads them: the user's own frames first, and a library's folded into one phrase.

use std::collections::{BTreeSet, HashMap};

use super::libraries::{self, Known, Owner, is_entry_point};
use super::names::{describe_frame, short_function};
use super::{Frame, Report, Site};
use crate::symbols::{StackEnd, Symbols, is_mex_file};
use crate::words::{counted, file_name, printable};
use clmem_ledger::Ledger;

const FRAMES_SHOWN: usize = 3;
const THROUGH: &str = ", through ";
const CALLED_BY: &str = " <- ";

/// The library that made a call on the user's behalf.
#[derive(Clone, Debug, PartialEq)]
pub struct Library {
    pub name: String,
    /// Of any other, clmem cannot tell whether it keeps its handles or hands them to its caller.
    pub known: Option<&'static Known>,
}

impl Library {
    pub fn is_binding(&self) -> bool {
        self.known.is_some_and(|known| known.is_binding)
    }
}

#[derive(Clone, Debug, Default)]
pub struct ResolvedSite {
    pub call: String,
    pub summary: String,
    /// The summary without the details of the way through the library. Sites that share it are one to the reader.
    pub identity: String,
    /// Every frame, from the innermost.
    pub frames: Vec<Frame>,
    pub user_frame: Option<usize>,
    pub library: Option<Library>,
    mex_path: Option<String>,
    /// Why the summary has no line of the user's, or is empty.
    pub note: String,
}

/// Symbolised sites, by number.
pub struct Sites {
    resolved: HashMap<u32, ResolvedSite>,
    unknown: ResolvedSite,
}

impl Sites {
    pub fn resolve(ledger: &Ledger, symbols: &mut Symbols, ids: impl IntoIterator<Item = u32>) -> Sites {
        let ids: BTreeSet<u32> = ids.into_iter().collect();
        let (calls, stacks): (Vec<_>, Vec<_>) = ids.iter().map(|&id| ledger.site_stack(id)).unzip();
        let frames = symbols.resolve(ledger, &stacks);
        let site = |((call, stack), frames): ((String, &Vec<u64>), Vec<Frame>)| {
            let mut site = ResolvedSite::new(call, frames, &symbols.libraries);
            site.explain(StackEnd::of(stack), symbols);
            site
        };
        let resolved = ids.into_iter().zip(calls.into_iter().zip(&stacks).zip(frames).map(site)).collect();
        Sites { resolved, unknown: ResolvedSite::new(String::new(), Vec::new(), &[]) }
    }

    pub fn get(&self, id: u32) -> &ResolvedSite {
        self.resolved.get(&id).unwrap_or(&self.unknown)
    }

    pub fn summary(&self, id: u32) -> &str {
        &self.get(id).summary
    }

    /// The user's innermost frame alone.
    pub fn place(&self, id: u32) -> &str {
        place_in(self.summary(id))
    }

    /// The name of the MEX file that the site was called from.
    pub fn mex_file(&self, id: u32) -> Option<String> {
        self.mex_path(id).map(|path| printable(file_name(path)))
    }

    pub fn mex_path(&self, id: u32) -> Option<&str> {
        self.get(id).mex_path.as_deref()
    }
}

fn place_in(summary: &str) -> &str {
    let ends = [THROUGH, CALLED_BY].into_iter().filter_map(|joint| summary.find(joint));
    &summary[..ends.min().unwrap_or(summary.len())]
}

impl ResolvedSite {
    /// `patterns` are those of `--library`.
    fn new(call: String, frames: Vec<Frame>, patterns: &[String]) -> ResolvedSite {
        let owners = libraries::owners(&frames, patterns);
        let first = owners.iter().position(|owner| matches!(owner, Owner::User | Owner::Interpreter(_)));
        let inner = first.unwrap_or(frames.len());
        let library = library_of(&frames[..inner], &owners);
        let mut site = ResolvedSite { call, library, ..ResolvedSite::default() };
        let caller = match first.map(|at| owners[at]) {
            Some(Owner::Interpreter(language)) => {
                site.note = format!("clmem sees only native frames, so it cannot name a line of {language} code");
                format!("{language} code")
            }
            Some(_) => {
                site.user_frame = first;
                users_frames(&frames[inner..], &owners[inner..])
            }
            None => "an unknown site".to_owned(),
        };
        let (entry, rest) = site.library.as_ref().map(|library| fold(&frames[..inner], &owners, library)).unzip();
        let summary = |rest: &str| match (&entry, caller.split_once(CALLED_BY)) {
            (Some(entry), Some((place, callers))) => format!("{place}{entry}{rest}; called from {callers}"),
            _ => format!("{caller}{}{rest}", entry.as_deref().unwrap_or_default()),
        };
        (site.identity, site.summary) = (printable(&summary("")), printable(&summary(&rest.unwrap_or_default())));
        // A script that calls OpenCL directly, as through ctypes, is more likely a package than the user's own.
        if site.library.is_none() && site.user_frame.is_none() && first.is_some() {
            site.library = Some(Library { name: site.identity.clone(), known: None });
        }
        site.mex_path = frames.iter().map(|frame| &frame.module).find(|module| is_mex_file(module)).cloned();
        ResolvedSite { frames, ..site }
    }

    /// Says why the user's line is missing, where it is.
    fn explain(&mut self, end: StackEnd, symbols: &Symbols) {
        let user = self.user_frame.map(|at| &self.frames[at]);
        let note = match (user, end) {
            (Some(frame), _) if symbols.has_changed(frame) => {
                format!("{} was rebuilt or removed since the call, so its lines are unknown", file_name(&frame.module))
            }
            (_, StackEnd::GeneratedCode) if user.is_none_or(|frame| frame.line == 0) => {
                "the caller is code that was generated at run time, as Java's, Julia's or .NET's is, and has no lines \
                 that clmem can read"
                    .to_owned()
            }
            (Some(frame), _) if frame.line == 0 && symbols.reads_files() => {
                format!("{} has no line numbers; compile it with -g", file_name(&frame.module))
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
    pub(super) fn row(&self) -> Site {
        // `frames` has always begun after the frames of the bindings, and programs rely on that.
        let owners = libraries::owners(&self.frames, &[]);
        let is_binding = |owner: &Owner| match owner {
            Owner::Known(known) => known.is_binding || known.name == "Boost.Compute",
            other => *other == Owner::Glue,
        };
        let (bindings, frames) = self.frames.split_at(owners.iter().position(|owner| !is_binding(owner)).unwrap_or(0));
        Site {
            call: self.call.clone(),
            summary: self.summary.clone(),
            frames: frames.to_vec(),
            binding_frames: bindings.to_vec(),
            user_frame: self.user_frame.map(|at| at.saturating_sub(bindings.len()) as u32),
            library: self.library.as_ref().map(|library| library.name.clone()).unwrap_or_default(),
            note: self.note.clone(),
            ..Site::default()
        }
    }
}

/// The library that the user called. `frames` are those inside the user's own.
fn library_of(frames: &[Frame], owners: &[Owner]) -> Option<Library> {
    let unknown = |name: &str| Some(Library { name: printable(name), known: None });
    frames.iter().zip(owners).rev().find_map(|(frame, owner)| match owner {
        Owner::Known(known) => Some(Library { name: known.name.to_owned(), known: Some(known) }),
        Owner::Library if frame.file.is_empty() => unknown(file_name(&frame.module)),
        Owner::Library | Owner::Header => unknown(file_name(&frame.file)),
        _ => None,
    })
}

/// `, through vex::vector::operator=`, and ` and 3 more frames`.
fn fold(frames: &[Frame], owners: &[Owner], library: &Library) -> (String, String) {
    let own: Vec<&Frame> =
        frames.iter().zip(owners).filter(|(_, owner)| **owner != Owner::Glue).map(|it| it.0).collect();
    let entry = own.last().map(|frame| short_function(&frame.function)).filter(|function| !function.is_empty());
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

/// `build_kernel (cache.cpp:88) <- mexFunction (odeint.cpp:41)`. The first frame is the user's.
fn users_frames(frames: &[Frame], owners: &[Owner]) -> String {
    // What lies beneath the user's entry point is the interpreter or the C runtime.
    let entry = frames.iter().position(is_entry_point).map(|at| at + 1);
    let end = entry.or_else(|| owners.iter().position(|owner| matches!(owner, Owner::Interpreter(_))));
    let own = || (0..end.unwrap_or(frames.len())).filter(|&at| owners[at] == Owner::User);

    let caller_of_module = own().find(|&at| frames[at].module != frames[0].module);
    let mex_frame = own().find(|&at| is_mex_file(&frames[at].module));
    let named = own().skip(1).filter(|&at| !frames[at].function.is_empty()).take(FRAMES_SHOWN - 1);
    let shown: BTreeSet<usize> = [0].into_iter().chain(named).chain(caller_of_module).chain(mex_frame).collect();

    let mut line = String::new();
    let mut previous: Option<usize> = None;
    for at in shown {
        line += match previous {
            None => "",
            Some(previous) if previous + 1 == at => CALLED_BY,
            Some(_) => " <- ... <- ",
        };
        let enters_module = previous.is_none_or(|previous| frames[previous].module != frames[at].module);
        line += &describe_frame(&frames[at], caller_of_module.is_some() && enters_module);
        previous = Some(at);
    }
    line
}

impl Site {
    pub fn all_frames(&self) -> impl Iterator<Item = &Frame> {
        self.binding_frames.iter().chain(&self.frames)
    }

    /// Beneath the user's entry point lies the interpreter or the C runtime.
    pub fn frames_to_entry_point(&self) -> &[Frame] {
        &self.frames[..self.frames.iter().position(is_entry_point).map_or(self.frames.len(), |at| at + 1)]
    }

    /// Adds up what can be added. Peaks cannot, so the larger one stands.
    pub fn add(&mut self, other: &Site) {
        self.live = self.live.saturating_add(other.live);
        self.created = self.created.saturating_add(other.created);
        self.short_lived = self.short_lived.saturating_add(other.short_lived);
        self.live_bytes = self.live_bytes.saturating_add(other.live_bytes);
        self.bytes_at_peak = self.bytes_at_peak.saturating_add(other.bytes_at_peak);
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
    }
}

/// The summaries that `--library` has changed in a stored report, each before and after.
pub struct Renamed(Vec<(String, String)>);

impl Renamed {
    /// Folds the frames that match `patterns` too.
    pub fn in_sites(sites: &mut [Site], patterns: &[String]) -> Renamed {
        let mut changes = Vec::new();
        for site in sites.iter_mut().filter(|_| !patterns.is_empty()) {
            let resolve = |patterns| ResolvedSite::new(String::new(), site.all_frames().cloned().collect(), patterns);
            let marked = resolve(patterns);
            if marked.summary != resolve(&[]).summary {
                let Site { summary, user_frame, library, .. } = marked.row();
                changes.push((std::mem::replace(&mut site.summary, summary.clone()), summary));
                (site.user_frame, site.library) = (user_frame, library);
            }
        }
        // One summary may be the start of another, so the longer is tried first.
        changes.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
        Renamed(changes)
    }

    /// Each line of a message names at most one site: by its summary, or by its innermost place alone.
    pub fn apply(&self, message: &mut String) {
        let rename = |line: &str| {
            let summaries = self.0.iter().map(|(old, new)| (old.as_str(), new.as_str()));
            let places = summaries.clone().map(|(old, new)| (place_in(old), place_in(new)));
            let change = summaries.chain(places).find(|(old, _)| !old.is_empty() && line.contains(old));
            change.map_or_else(|| line.to_owned(), |(old, new)| line.replacen(old, new, 1))
        };
        if !self.0.is_empty() {
            *message = message.lines().map(rename).collect::<Vec<_>>().join("\n");
        }
    }
}

impl Report {
    /// `--library`, for a report that was stored without it.
    pub fn mark_libraries(&mut self, patterns: &[String]) {
        let renamed = Renamed::in_sites(&mut self.sites, patterns);
        self.findings.iter_mut().for_each(|finding| renamed.apply(&mut finding.message));
        self.out_of_memory
            .iter_mut()
            .chain(&mut self.last_out_of_memory)
            .for_each(|failure| renamed.apply(&mut failure.message));
    }
}
