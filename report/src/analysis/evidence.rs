//! `Evidence`, the facts from which every kind of finding is made.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use clmem_ledger::{Cause, DeviceState, Gauge, Kind, Ledger, Lives, Marks, Object, SiteHistory, Snapshot, UseHistory};

use super::calls::Calls;
use super::handles::Handles;
use crate::known::KnownApi;
use crate::model::{MAX_ROWS, OutOfMemory, Totals};
use crate::sites::{HandleCall, Sites};
use crate::sums::SaturatingSum;
use crate::symbols::Symbols;
use crate::words::{file_name, printable};

/// Smaller buffers come from the driver's own free lists, and a pool gains little.
pub const POOLABLE_BYTES: u64 = 1 << 20;

/// A snapshot with its sites symbolised and its ownership graph at hand.
pub struct Evidence<'a> {
    pub ledger: &'a Ledger<'a>,
    pub snapshot: &'a Snapshot,
    pub sites: Sites,
    pub calls: Calls,
    pub handles: Handles,
    /// The process is done, so whatever it holds is leaked.
    pub finished: bool,
    /// The process has finished, or was cut short.
    pub is_over: bool,
    pub was_aborted: bool,
    pub seconds: f64,
    /// The sites that have made objects, those that hold most first.
    pub ranked_sites: Vec<u32>,
    /// The live contexts, by their slot in the ledger.
    pub contexts: HashMap<u32, &'a Object>,
    /// For each site that was symbolised, the first site that reads the same.
    canonical_sites: HashMap<u32, u32>,
    no_history: SiteHistory,
}

impl<'a> Evidence<'a> {
    pub fn new(
        ledger: &'a Ledger<'a>,
        snapshot: &'a Snapshot,
        symbols: &mut Symbols,
        finished: bool,
        seconds: f64,
    ) -> Self {
        let ranked_sites = ranked_sites(snapshot);
        let ids = sites_in_question(snapshot, &ranked_sites);
        Evidence {
            finished,
            is_over: finished,
            ranked_sites,
            ..Evidence::with_sites(ledger, snapshot, symbols, ids, seconds)
        }
    }

    /// Evidence on a few objects of a running process. It is much quicker, because it symbolises only their sites.
    pub fn about(
        ledger: &'a Ledger<'a>,
        snapshot: &'a Snapshot,
        symbols: &mut Symbols,
        objects: &[&Object],
        seconds: f64,
    ) -> Self {
        let mut ids: BTreeSet<u32> = objects.iter().map(|object| object.site).collect();
        let retains = snapshot.references.iter().filter(|entry| ids.contains(&entry.created_at));
        ids.extend(retains.map(|entry| entry.site).collect::<Vec<_>>());
        let slots: BTreeSet<u32> = objects.iter().map(|object| object.context).collect();
        let contexts = snapshot.objects.iter().filter(|it| it.kind == Kind::Context && slots.contains(&it.context));
        ids.extend(contexts.map(|context| context.site));
        Evidence::with_sites(ledger, snapshot, symbols, ids, seconds)
    }

    fn with_sites(
        ledger: &'a Ledger<'a>,
        snapshot: &'a Snapshot,
        symbols: &mut Symbols,
        mut ids: BTreeSet<u32>,
        seconds: f64,
    ) -> Self {
        ids.extend(Vec::from_iter(ids.iter().filter_map(|&id| snapshot.histories.get(id as usize)?.request_site)));
        ids.extend(Calls::sites_needed(ledger, &snapshot.followed, ids.iter()));
        let sites = Sites::resolve(ledger, symbols, ids.iter().copied());
        let handles = Handles::new(snapshot, &sites, ids.iter().copied());
        let mut first_alike = HashMap::new();
        let canonical = |id: u32| {
            let alike = (&sites.get(id).call, &sites.get(id).identity, sites.mex_path(id));
            (id, *first_alike.entry(alike).or_insert(id))
        };
        let canonical_sites = ids.into_iter().map(canonical).collect();
        let contexts = snapshot.objects.iter().filter(|object| object.kind == Kind::Context && object.context != 0);
        let contexts = contexts.map(|context| (context.context, context)).collect();
        let no_history = SiteHistory::default();
        Evidence {
            ledger,
            snapshot,
            calls: Calls::new(&snapshot.followed, &sites),
            handles,
            sites,
            finished: false,
            is_over: false,
            was_aborted: false,
            seconds,
            ranked_sites: Vec::new(),
            contexts,
            canonical_sites,
            no_history,
        }
    }

    /// Says which request a site's objects belong to, if their context is shared and another line asked for it.
    pub fn request_line(&self, site: u32) -> Option<String> {
        let request = self.history(site).request_site.filter(|&it| self.line_of(it) != self.line_of(site))?;
        Some(format!("in a shared context, asked for at {}", self.sites.summary(request)))
    }

    /// The library's call whose handle or plan owns the site's objects.
    pub fn handle_call(&self, site: u32) -> Option<HandleCall> {
        self.sites.get(site).handle.filter(|call| self.history(site).kind.is_some_and(|kind| call.owns(kind)))
    }

    pub fn context_of(&self, object: &Object) -> Option<&'a Object> {
        self.contexts.get(&object.context).copied()
    }

    /// The object, then what it keeps alive, up to its context.
    pub fn chain(&self, object: &'a Object) -> impl Iterator<Item = &'a Object> {
        let objects = &self.snapshot.objects;
        let next = move |child: &&'a Object| match objects.binary_search_by_key(&child.parent, |object| object.record) {
            Ok(parent) => Some(&objects[parent]),
            Err(_) if child.kind == Kind::Context => None,
            Err(_) => self.context_of(child),
        };
        // The limit is for a damaged ledger, in which the chain could be a circle.
        std::iter::successors(Some(object), next).take(16)
    }

    /// The one site that stands for all sites whose stacks differ only in frames that the text leaves out.
    pub fn canonical(&self, site: u32) -> u32 {
        self.canonical_sites.get(&site).copied().unwrap_or(site)
    }

    /// This is the same for all the stacks that lead through one line of the user's. What a MEX file hands out belongs to
    /// the script's line that gets it, and anything else to the file's own line.
    pub fn line_of(&self, site: u32) -> (&str, Option<&str>) {
        let resolved = self.sites.get(site);
        let hand_back = resolved.script.as_ref().and_then(|_| self.calls.hand_back(&self.sites, site));
        (hand_back.map_or(resolved.native_line(), |it| it.lines(&self.sites, site).leaking), self.sites.mex_path(site))
    }

    /// Whether objects that were made once, or stayed in use, do no harm by lasting until exit. Those of a MEX file never
    /// count as harmless, because a leak on every call looks the same if the file was called only once.
    pub fn may_last_to_exit(&self, site: u32, is_all_it_made: bool) -> bool {
        let by_library = self.sites.library(site).is_some_and(|library| !library.is_binding());
        self.finished && (by_library || is_all_it_made && self.sites.mex_path(site).is_none())
    }

    pub fn gauge(&self, site: u32) -> Gauge {
        self.snapshot.sites.get(site as usize).map(|(gauge, _)| *gauge).unwrap_or_default()
    }

    pub fn history(&self, site: u32) -> &SiteHistory {
        self.snapshot.histories.get(site as usize).unwrap_or(&self.no_history)
    }

    /// What the driver took, beyond their requests, for `count` of the objects from these sites.
    pub fn driver_bytes(&self, kind: Kind, sites: &[u32], count: u64) -> u64 {
        // A kernel has no memory of its own, but keeps its program's.
        let kernels = self.snapshot.objects.iter().filter(|it| kind == Kind::Kernel && sites.contains(&it.site));
        let programs = kernels.filter_map(|it| self.chain(it).nth(1)).filter(|it| it.refs == 0 && it.kept == 0);
        let owners: BTreeSet<u32> = programs.map(|it| it.site).chain(sites.iter().copied()).collect();
        let of_device = |device: &DeviceState| {
            let own =
                device.costs.iter().filter(|(payer, _)| payer.cause != Cause::Pool && owners.contains(&payer.owner));
            let size = own.map(|(_, cost)| cost.most.max(0).cast_unsigned()).saturating_sum();
            if device.is_sure_of(size) { size } else { 0 }
        };
        let alive = sites.iter().map(|&site| self.history(site).live).saturating_sum();
        let share = count as f64 / alive.max(count).max(1) as f64;
        (self.snapshot.devices.iter().map(of_device).saturating_sum() as f64 * share) as u64
    }

    /// The snapshot's caveats, and one for each pool of which clmem has seen only the blocks.
    pub fn caveats(&self) -> Vec<String> {
        // The blocks of a pool that tells of its parts count under its cache, and no longer under the sites that made them.
        let has_kept_blocks = |site: &u32| self.history(*site).live > 0 || !self.has_told_of_loans(*site);
        let sites = self.canonical_sites.keys().filter(|&&site| self.sites.get(site).unseen_pool.is_some());
        let of_pools =
            sites.copied().filter(has_kept_blocks).filter_map(|it| Some(self.sites.get(it).unseen_pool?.caveat()));
        self.snapshot.caveats.iter().cloned().chain(of_pools.collect::<BTreeSet<_>>()).collect()
    }

    /// Whether the program itself reports the loans of some pool of the site's API.
    fn has_told_of_loans(&self, site: u32) -> bool {
        let followed = Vec::from_iter(self.ledger.seen_pools().into_iter().filter(|it| it.taken > 0).map(|it| it.name));
        let is_told = |other: u32| self.ledger.pool_of(other).is_some_and(|it| !followed.contains(&it.pool));
        self.ranked_sites.iter().any(|&it| is_told(it) && self.ledger.site_api(it) == self.ledger.site_api(site))
    }

    pub fn totals(&self) -> Totals {
        let Snapshot { stats, objects, peak_time, resident_peak, .. } = self.snapshot;
        let mut totals = Totals {
            live_bytes: stats.live_bytes,
            peak_bytes: stats.peak_bytes,
            peak_resident_bytes: stats.peak_bytes.max(*resident_peak),
            peak_seconds: *peak_time as f64 / 1e6,
            live: stats.live,
            created: stats.created,
            ..Totals::default()
        };
        for object in objects {
            if object.marks.contains(Marks::HOST) {
                totals.host_bytes = totals.host_bytes.saturating_add(object.bytes);
            }
            if object.refs == 0 && object.kept > 0 {
                totals.kept[object.kind] += 1;
                totals.kept_bytes = totals.kept_bytes.saturating_add(object.bytes);
            }
        }
        totals
    }

    /// A line for findings on memory that no command has used yet, if the driver does not allocate that.
    pub fn lazy_allocation_line(&self) -> Option<String> {
        let is_lazy = self.snapshot.devices.iter().any(|device| device.info.platform.contains("NVIDIA"));
        is_lazy.then(|| {
            "NVIDIA's driver allocates a buffer only when a command first uses it, so the card may have held less"
                .to_owned()
        })
    }

    /// Whether the API itself keeps the object for as long as the process lasts: a primary context of CUDA's, or a module
    /// that its runtime has loaded for a launch. Such an object is no leak.
    pub fn belongs_to_api(&self, object: &Object) -> bool {
        self.is_apis_site(object.site, object.kind)
    }

    /// The same for all the objects of a site.
    pub fn is_apis_site(&self, site: u32, kind: Kind) -> bool {
        let (api, site) = (KnownApi::of(self.ledger.site_api(site)), self.sites.get(site));
        match kind {
            Kind::Context => !api.users_context_calls.has(&site.call),
            Kind::Module => site.runtime_call.as_ref().is_some_and(|call| !api.users_module_calls.has(call)),
            _ => false,
        }
    }

    /// Whether this part of reuse is on.
    pub fn reuses(&self, what: u32) -> bool {
        self.snapshot.counters.get("reuse.on").is_some_and(|on| on & i64::from(what) != 0)
    }

    /// ` by solver.mex`, or nothing.
    pub fn by_mex(&self, site: u32) -> String {
        self.sites.mex_path(site).map(|path| format!(" by {}", printable(file_name(path)))).unwrap_or_default()
    }

    /// ` in solver.mex`, or nothing.
    pub fn in_mex(&self, site: u32) -> String {
        self.sites.mex_path(site).map(|path| format!(" in {}", printable(file_name(path)))).unwrap_or_default()
    }
}

/// Has `symbols` learn the frames that a report would name.
pub fn read_symbols(ledger: &Ledger, snapshot: &Snapshot, symbols: &mut Symbols) {
    let sites = sites_in_question(snapshot, &ranked_sites(snapshot));
    symbols.resolve(ledger, &Vec::from_iter(sites.into_iter().map(|site| ledger.site_stack(site).1)));
}

fn ranked_sites(snapshot: &Snapshot) -> Vec<u32> {
    let all = (0..).zip(snapshot.sites.iter().zip(&snapshot.histories));
    let used = all.filter(|(_, ((gauge, _), history))| gauge.objects > 0 || history.live > 0);
    let rank = |gauge: &Gauge, live| Reverse((gauge.live_bytes.max(gauge.bytes_at_peak), live, gauge.objects));
    let mut ranked: Vec<_> = used.map(|(id, ((gauge, _), history))| (rank(gauge, history.live), id)).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, id)| id).collect()
}

/// Whether any of its objects lay idle while others were made.
fn has_kept_any(history: &UseHistory) -> bool {
    let lay_idle = |lives: &Lives| lives.freed.saturating_sub(lives.first_idle) > 2;
    history.freed.iter().any(lay_idle) || !history.unloaded.is_empty() || history.turnover_level > 0
}

/// The sites that a finding or a row could name. In a long run most others have left nothing behind, and symbolising
/// those would take most of a report's time and memory.
fn sites_in_question(snapshot: &Snapshot, ranked: &[u32]) -> BTreeSet<u32> {
    let is_notable = |&(_, history): &(u32, &SiteHistory)| {
        history.live > 0
            || history.uses.iter().any(has_kept_any)
            || history.most_lingering.bytes > 0
            || matches!(history.kind, Some(Kind::Context | Kind::Queue))
            || history.allocated_bytes >= POOLABLE_BYTES
    };
    let mut ids: BTreeSet<u32> = (0..).zip(&snapshot.histories).filter(is_notable).map(|(id, _)| id).collect();
    ids.extend(ranked.iter().take(MAX_ROWS));
    ids.extend(snapshot.keepers.iter().map(|keeper| keeper.site));
    ids.extend(snapshot.devices.iter().flat_map(|device| &device.costs).map(|(payer, _)| payer.site));
    ids.extend((0..).zip(&snapshot.sites).filter(|(_, (gauge, _))| gauge.bytes_at_peak > 0).map(|(id, _)| id));
    let may_be_blamed = |site: u32| {
        snapshot.histories.get(site as usize).is_some_and(|it| it.live > 0 || it.kind == Some(Kind::Context))
    };
    ids.extend(snapshot.references.iter().filter(|entry| may_be_blamed(entry.created_at)).map(|entry| entry.site));
    ids.extend(
        snapshot
            .histories
            .iter()
            .flat_map(|it| [it.most_lingering.blocker.site(), it.pinning.view_site])
            .filter(|&it| it != 0),
    );
    for failed in &snapshot.failed_calls {
        ids.extend([failed.site].into_iter().chain(failed.cause.iter().flat_map(|cause| cause.sites())));
    }
    ids.extend(snapshot.unfinished.iter().flat_map(|it| [it.opening.site, it.opening.other_site]));
    ids.extend(snapshot.pinned_caches.iter().map(|pinned| pinned.site));
    ids.extend(snapshot.refills.iter().map(|refills| refills.site));
    ids.extend(snapshot.backlogs.iter().map(|backlog| backlog.site));
    ids.extend(snapshot.usage.iter().flat_map(|usage| &usage.sites).map(|row| row.site));
    ids.extend(snapshot.incidents.iter().flat_map(|it| [it.created_at, it.released_at, it.used_at]));
    ids.extend(snapshot.builds.iter().map(|build| build.site));
    ids.extend(snapshot.lingering.iter().flat_map(|object| [object.site, object.blocker.site()]));
    ids.extend(snapshot.recent.iter().map(|allocation| allocation.site));
    ids.extend(OutOfMemory::first_and_last(&snapshot.failures).iter().flatten().map(|failure| failure.site));
    ids
}

/// The user's label, or else a kernel's name.
pub fn label_of(object: &Object) -> u32 {
    object.detail.kernel_name().filter(|_| object.label == 0).unwrap_or(object.label)
}

/// `held` by the program, `kept` by the manager alone, or released by both and `pinned` by other objects.
pub fn state_of(object: &Object) -> &'static str {
    match (object.refs, object.kept) {
        (0, 0) => "pinned",
        (0, _) => "kept",
        _ => "held",
    }
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};

    #[test]
    fn stacks_are_one_site_if_they_differ_only_inside_a_library() {
        let (run, context, _) = MadeUpRun::with_queue();
        let sites = [(10, 7), (20, 7), (10, 8)].map(|(inner_line, line)| {
            let site =
                run.site_through("clCreateBuffer", &[("vex::vector::resize", "/p/vector.hpp", inner_line)], line);
            run.make(Kind::Buffer, site, context, MIB).site
        });
        assert_ne!(sites[0], sites[1]);
        assert_eq!(run.ask(|evidence| sites.map(|site| evidence.canonical(site))), [sites[0], sites[0], sites[2]]);
    }

    #[test]
    fn a_module_belongs_to_cuda_if_its_runtime_loaded_it_unasked() {
        for (caller, expected) in [("cudaLaunchKernel", true), ("cudaLibraryLoadData", false), ("load", false)] {
            let run = MadeUpRun::new(Api::Cuda);
            run.make(Kind::Module, run.site_through("cuLibraryLoadData", &[(caller, "", 0)], 7), run.context(1), 0);
            let is_module = |object: &&Object| object.kind == Kind::Module;
            let answer =
                run.ask(|evidence| evidence.belongs_to_api(evidence.snapshot.objects.iter().find(is_module).unwrap()));
            assert_eq!(answer, expected, "{caller}");
        }
    }
}
