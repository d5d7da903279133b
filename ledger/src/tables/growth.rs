//! Collects the samples from which `trend` judges whether a site's objects keep piling up.
//!
//! The clock is the program's *work*: its kernel launches and reads. Uploads, fills and copies do not count, because
//! set-up consists of them. A site is sampled when it makes its first object after some work, and only if what it holds
//! has changed. A steady loop therefore pays for just one comparison.

use super::destructors::MostLingering;
use super::gauges::GaugeCells;
use super::views::Pinning;
use crate::data::{Key, Kind, Position};
use crate::storage::{
    Floor, Ledger, SITE_GAUGES, SITE_LAST_WORK, SITE_RELEASED_IN_TIME, SITE_VARIETY, SITE_WAS_CUT_SHORT, SITES, Shard,
    SiteCounts, StoredStep, WaitBudget, Word,
};
use crate::trend::{FloorStep, Rise, Sample, SiteProgress, Staircase, Trend};

/// A short script makes a dozen arrays in a row and keeps them all, so fewer rises than this prove nothing.
pub const LEAST_RISES: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandClass {
    Launch,
    Read,
    Other,
}

/// A rise that was recorded when it ended, because the staircase would not show it later.
#[derive(Clone, Copy, Debug)]
pub struct PastRise {
    pub rise: Rise,
    /// If true, `watch` found the rise and its clock is the watched calls. If false, unloading a library ended it.
    pub is_watched: bool,
}

/// What the ledger knows of one site's objects over the whole run.
#[derive(Clone, Debug, Default)]
pub struct SiteHistory {
    pub kind: Option<Kind>,
    pub live: u64,
    pub allocated_bytes: u64,
    /// The work at which the site last made an object.
    pub last_active: u64,
    /// The scope of its latest objects, and the site of their context.
    pub scope: u32,
    pub context_site: u32,
    /// For a site that makes queues: the latest work on one of them.
    pub last_work: u64,
    /// For a site that makes contexts: how many of them the program released before they could be part of a pile.
    pub released_in_time: u64,
    /// For a site that makes programs or kernels: a low estimate of how many different ones, up to 256.
    pub variety: u64,
    /// How many of its objects had their retains and releases recorded, and whether that stopped early for any.
    pub followed: u64,
    pub was_cut_short: bool,
    pub most_lingering: MostLingering,
    pub pinning: Pinning,
    /// `None` if nothing from this site has ever outlived a piece of work.
    pub staircase: Option<Box<Staircase>>,
    pub past_rise: Option<Box<PastRise>>,
}

impl StoredStep {
    fn step(&self) -> FloorStep {
        let [work, launches, created, objects, bytes, objects_of_kind, rises] = self.read();
        FloorStep { sample: Sample { work, launches, created, objects, bytes, objects_of_kind }, rises }
    }

    fn set_step(&self, step: &FloorStep) {
        let Sample { work, launches, created, objects, bytes, objects_of_kind } = step.sample;
        self.write([work, launches, created, objects, bytes, objects_of_kind, step.rises]);
    }
}

impl Floor {
    /// Returning a staircase would copy it, and a call has room on the host's stack for just one. So this fills one in.
    fn read_into(&self, staircase: &mut Staircase) {
        (staircase.used, staircase.longest_life) = (self.used.get() as usize, self.longest_life.get());
        for (step, stored) in staircase.steps.iter_mut().zip(&self.steps).take(staircase.used) {
            *step = stored.step();
        }
    }

    fn read(&self) -> Box<Staircase> {
        let mut staircase = Box::default();
        self.read_into(&mut staircase);
        staircase
    }

    fn write(&self, staircase: &Staircase) {
        self.steps.iter().zip(staircase.steps()).for_each(|(stored, step)| stored.set_step(step));
        self.used.set(staircase.used as u32);
        self.longest_life.set(staircase.longest_life);
    }

    fn past_rise(&self) -> Option<PastRise> {
        let [from, to] = self.past_rise.each_ref().map(StoredStep::step);
        let past = PastRise { rise: Rise { from, to }, is_watched: self.was_watched.get() != 0 };
        if past.rise.steps() > 0 { Some(past) } else { None }
    }

    /// There is room for one past rise, so this keeps the one that got highest.
    fn keep(&self, past: PastRise) {
        if self.past_rise().is_none_or(|old| old.rise.to.sample.level() < past.rise.to.sample.level()) {
            self.past_rise[0].set_step(&past.rise.from);
            self.past_rise[1].set_step(&past.rise.to);
            self.was_watched.set(past.is_watched.into());
        }
    }
}

impl Ledger<'_> {
    /// Notes a command on a queue. `work` is the work so far, or 0 for a command that is not work.
    #[inline(always)]
    pub(crate) fn apply_use(&self, queue: Key, work: u64) -> Position {
        let queue = self.peek(queue);
        self.mark_context_used(queue.context.get());
        if work != 0 {
            self.sites.values(queue.site.get())[SITE_LAST_WORK].set(work);
        }
        self.add_to_queue(queue)
    }

    /// The work so far. It starts at 1, so that a site's first object always comes after some work.
    pub fn work(&self) -> u64 {
        self.header.work.get()
    }

    pub fn launches(&self) -> u64 {
        self.work().saturating_sub(1).saturating_sub(self.header.reads.get())
    }

    /// Notes that a library is being unloaded. For the objects that it held, that is like the end of the program.
    pub fn note_unload(&self) {
        self.header.work_at_unload.set(self.work());
    }

    /// Call this before a new object is counted. The caller holds the shard.
    #[inline(always)]
    pub(crate) fn sample_site(&self, cells: GaugeCells, kind: Kind) {
        if cells.site_counts.work.get() != self.header.work.get() {
            let ids = cells.ids;
            self.begin_round(cells.shard, ids.site, ids.context, ids.scope, kind);
        }
    }

    /// A round is the time between two pieces of work. This runs for a site's first object in a round.
    #[inline(never)]
    fn begin_round(&self, shard: &Shard, site: u32, context: u32, scope: u32, kind: Kind) {
        let site = site as usize % SITES;
        let own = &shard.sites[site];
        let level = own.live.get().wrapping_add(shard.cells[SITE_GAUGES + site].bytes.get());
        // A private copy shares the floors with its original, so it takes no samples.
        if level != own.sampled_level.get() && !self.is_copy {
            own.sampled_level.set(level);
            own.has_floor.set(1);
            self.extend_floor(site, own, kind);
        }
        own.work.set(self.work());
        own.launches.set(self.launches());
        own.kind.set(kind as u32 + 1);
        own.scope.set(scope);
        own.context_site.set(self.context_record(context).site.get());
    }

    /// Adds a sample to the site's staircase. The other shards are not locked, so it may be a few objects off. No
    /// thread waits here: if another is sampling the same site, this sample is left out.
    #[inline(never)]
    fn extend_floor(&self, site: usize, own: &SiteCounts, kind: Kind) {
        let floor = &self.floors[site];
        if floor.lock.swap(1) != 0 {
            return;
        }
        let live_at = |site: usize| self.each_shard().map(|shard| shard.sites[site % SITES].live.get()).sum::<u64>();
        // Blocks that leave a pool's cache to pile up are growth, although the driver makes no new ones.
        let cached = self.cache_of(site as u32).map_or(0, |cache| live_at(cache as usize));
        let of_kind = self.each_shard().map(|shard| shard.kinds[kind as usize].live.get()).sum::<u64>();
        let sample = Sample {
            work: self.work(),
            launches: self.launches(),
            created: self.sum(SITE_GAUGES + site, |cell| cell.objects.get()),
            objects: live_at(site),
            bytes: self.live_bytes(SITE_GAUGES + site),
            objects_of_kind: of_kind.saturating_sub(cached),
        };
        let mut staircase = Staircase::default();
        floor.read_into(&mut staircase);
        let last_active = self.each_shard().map(|shard| shard.sites[site].work.get()).max().unwrap_or(0);
        let unloaded_at = self.header.work_at_unload.get();
        let has_fallen = staircase.steps().last().is_some_and(|top| sample.level() < top.sample.level() / 2);
        // A MEX file that leaks on each load would look like a healthy sawtooth, so each load is judged alone.
        if has_fallen && unloaded_at >= last_active {
            let end = SiteProgress { created: sample.created, last_active, work: unloaded_at };
            if let Trend::Rising(rise) = staircase.judge(end, LEAST_RISES) {
                floor.keep(PastRise { rise, is_watched: false });
                (staircase.used, staircase.longest_life) = (0, 0);
            }
        }
        if staircase.used == 0 {
            // Rounds in which the site held nothing were not sampled, so the last of them becomes the first step.
            staircase.add(Sample {
                work: own.work.get(),
                launches: own.launches.get(),
                created: sample.created.saturating_sub(sample.objects),
                objects: 0,
                bytes: 0,
                objects_of_kind: sample.objects_of_kind.saturating_sub(sample.objects),
            });
        }
        staircase.add(sample);
        floor.write(&staircase);
        floor.lock.publish(0);
    }

    /// Keeps what `watch` has found, for the reports that follow. It is dropped if a paused thread holds the lock.
    pub fn add_watched_rise(&self, site: u32, rise: Rise) {
        let site = site as usize % SITES;
        let (floor, mut budget) = (&self.floors[site], WaitBudget::default());
        while floor.lock.swap(1) != 0 {
            if !budget.wait() {
                return;
            }
        }
        floor.keep(PastRise { rise, is_watched: true });
        floor.lock.publish(0);
        self.shards[0].sites[site].has_floor.set(1);
    }

    pub(crate) fn site_history(&self, id: u32) -> SiteHistory {
        let site = id as usize % SITES;
        let parts = || self.each_shard().map(|shard| &shard.sites[site]);
        let sum = |field: fn(&SiteCounts) -> &Word| parts().fold(0, |sum: u64, own| sum.wrapping_add(field(own).get()));
        let Some(latest) = parts().max_by_key(|own| own.work.get()) else { return SiteHistory::default() };
        // Even reading a page of shared memory allocates it, so a floor that was never written is not read.
        let floor = parts().any(|own| own.has_floor.get() != 0).then(|| &self.floors[site]);
        let values = self.sites.values(id);
        SiteHistory {
            kind: latest.kind.get().checked_sub(1).and_then(|code| Kind::from_code(code as u8)),
            live: sum(|own| &own.live),
            allocated_bytes: sum(|own| &own.allocated_bytes),
            last_active: latest.work.get(),
            scope: self.scope_if_remembered(latest.scope.get()),
            context_site: latest.context_site.get(),
            last_work: values[SITE_LAST_WORK].get(),
            released_in_time: values[SITE_RELEASED_IN_TIME].get(),
            variety: values[SITE_VARIETY..].iter().map(|word| u64::from(word.get().count_ones())).sum(),
            followed: self.followed_from(site),
            was_cut_short: values[SITE_WAS_CUT_SHORT].get() != 0,
            most_lingering: self.most_lingering(id),
            pinning: self.pinning(id),
            staircase: floor.map(Floor::read),
            past_rise: floor.and_then(Floor::past_rise).map(Box::new),
        }
    }
}
