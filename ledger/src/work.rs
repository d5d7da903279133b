//! The program's work, which is the clock for growth, and each site's floor against that clock.
//!
//! Work is kernel launches and reads. Uploads, fills and copies are left out, because set-up consists of them.
//! A site is sampled when it makes its first object after some work, and only if its level has changed, so a steady
//! loop pays for one comparison.

use super::Ledger;
use super::changes::Change;
use super::gauges::Share;
use super::layout::*;
use super::lock::Patience;
use crate::Kind;
use crate::trend::{Progress, Rise, Sample, Staircase, Step, Trend};

/// A short script makes a dozen arrays in a row and keeps them all, so fewer rises than this prove nothing.
pub const LEAST_RISES: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Launch,
    Read,
    Other,
}

/// A rise that was recorded when it ended, because the staircase would not show it later.
#[derive(Clone, Copy, Debug)]
pub struct PastRise {
    pub rise: Rise,
    /// `watch` found it, so its clock is the watched calls. Otherwise the unloading of a library ended it.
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
    /// For contexts: how often the program gave up its last reference to one, other than in a pile.
    pub released_in_time: u64,
    /// For programs and kernels: a low estimate of how many different ones it has made, which ends at 256.
    pub variety: u64,
    /// `None` if nothing from this site has ever outlived a piece of work.
    pub staircase: Option<Box<Staircase>>,
    pub past_rise: Option<Box<PastRise>>,
}

impl StoredStep {
    fn read(&self) -> Step {
        let [work, launches, created, objects, bytes, objects_of_kind, rises] = self.0.each_ref().map(Word::get);
        Step { sample: Sample { work, launches, created, objects, bytes, objects_of_kind }, rises }
    }

    fn write(&self, step: &Step) {
        let Sample { work, launches, created, objects, bytes, objects_of_kind } = step.sample;
        let values = [work, launches, created, objects, bytes, objects_of_kind, step.rises];
        self.0.iter().zip(values).for_each(|(word, value)| word.set(value));
    }
}

impl Floor {
    /// It works in place, because a hook has room on the host's stack for just one staircase.
    fn read_into(&self, staircase: &mut Staircase) {
        (staircase.used, staircase.longest_life) = (self.used.get() as usize, self.longest_life.get());
        staircase
            .steps
            .iter_mut()
            .zip(&self.steps)
            .take(staircase.used)
            .for_each(|(step, stored)| *step = stored.read());
    }

    fn read(&self) -> Box<Staircase> {
        let mut staircase = Box::default();
        self.read_into(&mut staircase);
        staircase
    }

    fn write(&self, staircase: &Staircase) {
        self.steps.iter().zip(staircase.steps()).for_each(|(stored, step)| stored.write(step));
        self.used.set(staircase.used as u32);
        self.longest_life.set(staircase.longest_life);
    }

    fn past_rise(&self) -> Option<PastRise> {
        let [from, to] = self.past_rise.each_ref().map(StoredStep::read);
        let past = PastRise { rise: Rise { from, to }, is_watched: self.was_watched.get() != 0 };
        (past.rise.steps() > 0).then_some(past)
    }

    /// Of several, the one that got highest stays.
    fn keep(&self, past: PastRise) {
        if self.past_rise().is_none_or(|old| old.rise.to.sample.level() < past.rise.to.sample.level()) {
            self.past_rise[0].write(&past.rise.from);
            self.past_rise[1].write(&past.rise.to);
            self.was_watched.set(past.is_watched.into());
        }
    }
}

impl Ledger<'_> {
    /// Counts a command that the driver has accepted. It takes no lock: the caller's use keeps the queue alive.
    #[inline]
    pub fn note_command(&self, queue: u64, command: Command) {
        let work = if command == Command::Other { 0 } else { self.header.work.add_shared(1) + 1 };
        if command == Command::Read {
            self.header.reads.add_shared(1);
        }
        if self.has_backlog() { self.submit_use(queue, work) } else { self.apply_use(queue, work) }
    }

    /// The queue itself may still be in the backlog.
    #[cold]
    fn submit_use(&self, queue: u64, work: u64) {
        self.submit(&Change::Use { queue, work });
    }

    #[inline(always)]
    pub(super) fn apply_use(&self, queue: u64, work: u64) {
        let queue = self.record(self.find(queue).unwrap_or(0));
        self.mark_context_used(queue.context.get());
        if work != 0 {
            self.sites.values(queue.site.get())[SITE_LAST_WORK].set(work);
        }
    }

    /// The work so far. It starts at 1, so that a site's first object always begins a round.
    pub fn work(&self) -> u64 {
        self.header.work.get()
    }

    pub fn launches(&self) -> u64 {
        self.work().saturating_sub(1).saturating_sub(self.header.reads.get())
    }

    /// A library is being unloaded. For what it held, that is the same as the end of the program.
    pub fn note_unload(&self) {
        self.header.work_at_unload.set(self.work());
    }

    /// Call it before a new object counts. The caller holds the shard.
    #[inline(always)]
    pub(super) fn sample_site(&self, share: Share, kind: Kind) {
        if share.site_counts.work.get() != self.header.work.get() {
            let account = share.account;
            self.begin_round(share.shard, account.site, account.context, account.scope, kind);
        }
    }

    #[inline(never)]
    fn begin_round(&self, shard: &Shard, site: u32, context: u32, scope: u32, kind: Kind) {
        let site = site as usize % SITES;
        let own = &shard.sites[site];
        let level = own.live.get().wrapping_add(shard.cells[SITE_GAUGES + site].bytes.get());
        if level != own.sampled_level.get() {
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

    /// The other shards go on meanwhile, so a sample may be a few objects off. No thread ever waits here: if another
    /// is sampling the same site, this sample is left out.
    #[inline(never)]
    fn extend_floor(&self, site: usize, own: &SiteCounts, kind: Kind) {
        let floor = &self.floors[site];
        if floor.lock.swap(1) != 0 {
            return;
        }
        let shards = || self.shards[self.active_shards()].iter();
        let sample = Sample {
            work: self.work(),
            launches: self.launches(),
            created: self.sum(SITE_GAUGES + site, |cell| cell.objects.get()),
            objects: shards().map(|shard| shard.sites[site].live.get()).sum(),
            bytes: self.live_bytes(SITE_GAUGES + site),
            objects_of_kind: shards().map(|shard| shard.kinds[kind as usize].live.get()).sum(),
        };
        let mut staircase = Staircase::default();
        floor.read_into(&mut staircase);
        let last_active = shards().map(|shard| shard.sites[site].work.get()).max().unwrap_or(0);
        let unloaded_at = self.header.work_at_unload.get();
        let has_fallen = staircase.steps().last().is_some_and(|top| sample.level() < top.sample.level() / 2);
        // Loading a MEX file again and repeating its leak is no sawtooth, so each load is judged by itself.
        if has_fallen && unloaded_at >= last_active {
            let end = Progress { created: sample.created, last_active, work: unloaded_at };
            if let Trend::Rising(rise) = staircase.judge(end, LEAST_RISES) {
                floor.keep(PastRise { rise, is_watched: false });
                (staircase.used, staircase.longest_life) = (0, 0);
            }
        }
        if staircase.used == 0 {
            // Rounds in which the site held nothing were not sampled. The last of them is the foot of the staircase.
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

    /// Keeps what `watch` has found, for the reports that follow. It is left out if a paused thread has the floor.
    pub fn add_watched_rise(&self, site: u32, rise: Rise) {
        let site = site as usize % SITES;
        let (floor, mut patience) = (&self.floors[site], Patience::default());
        while floor.lock.swap(1) != 0 {
            if !patience.wait() {
                return;
            }
        }
        floor.keep(PastRise { rise, is_watched: true });
        floor.lock.publish(0);
        self.shards[0].sites[site].has_floor.set(1);
    }

    /// Notes which program or kernel a site has made. Equal ones have the same `identity`.
    pub(super) fn note_variety(&self, site: u32, identity: u64) {
        let bit = (identity.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize;
        self.sites.values(site)[SITE_VARIETY + bit / 64].set_bits(1 << (bit % 64));
    }

    pub(super) fn site_history(&self, id: u32) -> SiteHistory {
        let site = id as usize % SITES;
        let shares = || self.shards[self.active_shards()].iter().map(|shard| &shard.sites[site]);
        let sum =
            |field: fn(&SiteCounts) -> &Word| shares().fold(0, |sum: u64, own| sum.wrapping_add(field(own).get()));
        let Some(latest) = shares().max_by_key(|own| own.work.get()) else { return SiteHistory::default() };
        // Reading a page of shared memory allocates it, so the floors that were never written are left alone.
        let floor = shares().any(|own| own.has_floor.get() != 0).then(|| &self.floors[site]);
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
            staircase: floor.map(Floor::read),
            past_rise: floor.and_then(Floor::past_rise).map(Box::new),
        }
    }
}
