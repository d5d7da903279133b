//! The verdict on each of the user's lines, over all the stacks that reach it. `idle.rs` has the rule.

use std::collections::{BTreeMap, HashMap};

use clmem_ledger::{Cause, Kind, Lives, Snapshot, Traits, UseHistory};

use super::call_piles;
use super::evidence::Evidence;
use super::handles::HandleCount;
use super::idle::{self, IdleObjects, LEAST_BYTES, LEAST_COUNT, LEAST_DRIVER_BYTES, LEAST_RISES, Made, Turnover};
use crate::known::KnownKeeper;
use crate::sums::{SaturatingSum, group_by_key};

const MOST_KEPT_CHEAPLY: u64 = 512;

#[derive(Clone)]
pub enum Verdict<'a> {
    /// Its objects stayed in use, or were given back, or were made in one go.
    Healthy,
    /// Some lie idle, but too few to call it growth.
    TooFew(IdleObjects<'a>),
    /// It would be growth, but for uses that clmem cannot see.
    InDoubt(IdleObjects<'a>),
    Growth(IdleObjects<'a>),
}

/// The objects of one kind that one line has made.
pub struct Line<'a> {
    pub kind: Kind,
    pub sites: Vec<u32>,
    /// The round in which it last made an object.
    pub end: u64,
    /// Those that are alive, or were freed after their own site had made its last. Each site's lie together.
    pub made: Vec<Made<'a>>,
    pub verdict: Verdict<'a>,
    /// The pile ended when a library was unloaded.
    pub was_unloaded: bool,
}

#[derive(Default)]
pub struct Lines<'a> {
    pub all: Vec<Line<'a>>,
    by_site: HashMap<u32, usize>,
}

impl<'a> Lines<'a> {
    pub fn judge(evidence: &Evidence<'a>) -> Lines<'a> {
        // What waits in the manager's pool still counts under the site that last took it.
        let own = evidence.snapshot.objects.iter().filter(|it| it.refs > 0 || it.kept == 0);
        let own = own.filter(|it| it.kind != Kind::Context && !evidence.belongs_to_api(it));
        let mut alive = group_by_key(own.map(|it| (it.site, it)));
        let mut by_line: BTreeMap<_, (Vec<u32>, Vec<Made>)> = BTreeMap::new();
        for (site, history) in (0..).zip(&evidence.snapshot.histories) {
            let Some(kind) = history.kind.filter(|&kind| is_judged(evidence, site, kind)) else { continue };
            // A call into a framework may make a handle on its way to the objects that it returns.
            let handle = evidence.handle_call(site).map(|it| it.known.destroy_call);
            let (sites, made) = by_line.entry((evidence.line_of(site), kind, handle)).or_default();
            sites.push(site);
            let alive = alive.remove(&site).unwrap_or_default();
            made.extend(alive.into_iter().map(|it| Made { site, lives: it.life(), object: Some(it) }));
            made.extend(history.uses.iter().flat_map(|it| &it.freed).map(|&lives| Made { site, lives, object: None }));
        }
        let all: Vec<_> =
            by_line.into_iter().map(|((_, kind, _), (sites, made))| Line::judge(evidence, kind, sites, made)).collect();
        let by_site = all.iter().enumerate().flat_map(|(at, line)| line.sites.iter().map(move |&site| (site, at)));
        Lines { by_site: by_site.collect(), all }
    }

    pub fn of_site(&self, site: u32) -> Option<&Line<'a>> {
        self.all.get(*self.by_site.get(&site)?)
    }
}

/// Contexts have a rule of their own in `piles.rs`, which goes by the commands in them.
fn is_judged(evidence: &Evidence, site: u32, kind: Kind) -> bool {
    kind != Kind::Context
        && evidence.sites.has(site)
        && !evidence.ledger.is_managed(site)
        && !evidence.sites.get(site).is_frameworks_cache()
        && !evidence.is_apis_site(site, kind)
}

/// The handles or plans of a library that own the pile.
pub fn handles_in(evidence: &Evidence, pile: &IdleObjects) -> Option<HandleCount> {
    evidence.handles.owning(pile.members.iter().map(|it| (it.site, it.lives.count)), false)
}

/// A program may keep one for each of its streams or threads, and make each when it is first needed.
fn are_few_handles(evidence: &Evidence, pile: &IdleObjects) -> bool {
    let count = || handles_in(evidence, pile).map_or(0, |it| it.count);
    evidence.handle_call(pile.members[0].site).is_some() && (1..LEAST_COUNT).contains(&count())
}

/// The framework that may only have put off freeing the whole pile.
fn deferrer_of(evidence: &Evidence, pile: &IdleObjects) -> Option<&'static KnownKeeper> {
    evidence.sites.get(pile.members[0].site).keeper.filter(|it| Some(pile.idle.count) <= it.most_deferred)
}

impl<'a> Verdict<'a> {
    pub fn pile(&self) -> Option<&IdleObjects<'a>> {
        match self {
            Verdict::Healthy => None,
            Verdict::TooFew(pile) | Verdict::InDoubt(pile) | Verdict::Growth(pile) => Some(pile),
        }
    }

    fn weight(&self) -> (bool, bool, Option<(u64, u64)>) {
        let size = self.pile().map(|pile| (pile.all.bytes, pile.all.count));
        (matches!(self, Verdict::Growth(_)), matches!(self, Verdict::InDoubt(_)), size)
    }
}

impl<'a> Line<'a> {
    fn judge(evidence: &Evidence<'a>, kind: Kind, sites: Vec<u32>, made: Vec<Made<'a>>) -> Line<'a> {
        let mut line = Line { kind, sites, end: 0, made, verdict: Verdict::Healthy, was_unloaded: false };
        line.end = line.histories(evidence).map(|it| it.last_made).max().unwrap_or(0);
        let turnover = Turnover::of(line.histories(evidence)).with_freed(&line.made, line.end);
        line.verdict = line.weigh(evidence, &line.made, line.end, turnover);
        if !matches!(line.verdict, Verdict::Growth(_)) {
            line.take_if_worse(line.judge_stacks_that_keep(evidence));
        }
        line.take_if_worse(line.judge_calls(evidence));
        let unloaded = line.sites.iter().flat_map(|&site| {
            let lives = evidence.history(site).uses.iter().flat_map(|it| &it.unloaded);
            lives.map(move |&lives| Made { site, lives, object: None })
        });
        let unloaded: Vec<Made> = unloaded.collect();
        if let verdict @ Verdict::Growth(_) =
            line.weigh(evidence, &unloaded, idle::sum(&unloaded).last_made, Turnover::default())
            && !matches!(line.verdict, Verdict::Growth(_))
        {
            (line.verdict, line.was_unloaded) = (verdict, true);
        }
        line
    }

    fn take_if_worse(&mut self, verdict: Verdict<'a>) {
        if matches!(verdict, Verdict::Growth(_) | Verdict::InDoubt(_)) && verdict.weight() > self.verdict.weight() {
            self.verdict = verdict;
        }
    }

    /// A helper's line serves many callers. What some of them give back, or go on using, does not excuse another.
    fn judge_stacks_that_keep(&self, evidence: &Evidence<'a>) -> Verdict<'a> {
        let judge = |made: &[Made<'a>]| {
            let histories = &evidence.history(made[0].site).uses;
            let (end, turnover) = (histories.iter().map(|it| it.last_made).max()?, Turnover::of(histories.iter()));
            let keeps =
                turnover.level == 0 && made.iter().all(|it| it.lives.freed >= self.end || it.lives.first_made == end);
            keeps.then(|| self.weigh(evidence, made, end, Turnover { life: 0, ..turnover }))
        };
        let by_site = self.made.chunk_by(|one, next| one.site == next.site);
        by_site.filter_map(judge).max_by_key(Verdict::weight).unwrap_or(Verdict::Healthy)
    }

    fn judge_calls(&self, evidence: &Evidence<'a>) -> Verdict<'a> {
        let has_released =
            self.made_in_all(evidence) > self.made.iter().filter(|it| it.object.is_some()).count() as u64;
        let Some(pile) = call_piles::find(evidence, &self.made, has_released) else { return Verdict::Healthy };
        let site = pile.members[0].site;
        let is_handed_out = evidence.calls.hand_back(&evidence.sites, site).is_some();
        if self.is_a_cache(evidence, pile.all.count) || is_of_a_pool(evidence, site) {
            Verdict::Healthy
        } else if self.may_be_used_unseen(evidence, &pile, self.end) {
            Verdict::InDoubt(pile)
        } else if is_handed_out && !evidence.is_over && self.is_still_loading(evidence, &pile) {
            Verdict::TooFew(pile)
        } else {
            Verdict::Growth(pile)
        }
    }

    fn weigh(&self, evidence: &Evidence, made: &[Made<'a>], end: u64, turnover: Turnover) -> Verdict<'a> {
        let Some(pile) = idle::find(made, end, turnover, evidence.finished) else { return Verdict::Healthy };
        let site = pile.members[0].site;
        if self.is_a_cache(evidence, pile.all.count) || self.warms_a_pool(evidence, &pile) {
            Verdict::Healthy
        } else if pile.members.iter().any(|it| evidence.history(it.site).is_watched) {
            Verdict::Growth(pile)
        } else if pile.rises < LEAST_RISES
            || pile.is_small() && !self.is_costly(evidence, pile.idle.count)
            || !repeats(evidence, &pile)
            || self.sets_handles_up(evidence, site)
            || self.is_kept_cheaply(evidence, &pile)
        {
            Verdict::TooFew(pile)
        } else if self.may_be_used_unseen(evidence, &pile, end)
            || pile.rises < LEAST_COUNT && is_of_a_pool(evidence, site)
            || are_few_handles(evidence, &pile)
            || deferrer_of(evidence, &pile).is_some()
        {
            Verdict::InDoubt(pile)
        } else if !evidence.is_over && self.is_still_loading(evidence, &pile) {
            Verdict::TooFew(pile)
        } else {
            Verdict::Growth(pile)
        }
    }

    /// Whether this many of its objects, which request nothing, take a good deal of the card all the same.
    pub fn is_costly(&self, evidence: &Evidence, count: u64) -> bool {
        self.made.iter().all(|it| it.lives.bytes == 0)
            && evidence.driver_bytes(self.kind, &self.sites, count) >= LEAST_DRIVER_BYTES
    }

    /// A framework keeps a plan for each shape, or an event for each command in flight. That matters only once it costs.
    fn is_kept_cheaply(&self, evidence: &Evidence, pile: &IdleObjects) -> bool {
        pile.all.bytes == 0
            && pile.all.count <= MOST_KEPT_CHEAPLY
            && pile
                .members
                .iter()
                .all(|it| evidence.sites.get(it.site).keeper.is_some_and(|it| it.most_deferred.is_none()))
            && !self.is_costly(evidence, pile.idle.count)
    }

    /// Programs and kernels that nearly all differ are a cache that fills. The count of different ones has a limit, so
    /// past some 400 they are growth after all.
    fn is_a_cache(&self, evidence: &Evidence, objects: u64) -> bool {
        let sets = || self.sites.iter().map(|&site| evidence.history(site).variety);
        let variety: u32 = (0..4).map(|at| sets().fold(0, |all, set| all | set[at]).count_ones()).sum();
        variety > 1 && 2 * u64::from(variety) > objects
    }

    /// Taking blocks only to give them back unused, before any work, fills a pool ahead of time.
    fn warms_a_pool(&self, evidence: &Evidence, IdleObjects { all, members, .. }: &IdleObjects) -> bool {
        let [first, last] = self.launches(evidence);
        let is_unused = !all.traits.intersects(Traits::READ | Traits::WRITTEN);
        let is_lent_later = |&site: &u32| {
            let is_takers = evidence.ledger.pool_of(site).is_some_and(|it| !it.is_cache) && !self.sites.contains(&site);
            is_takers && evidence.history(site).uses.iter().any(|it| it.last_made >= all.freed)
        };
        let may_work_later = || {
            !evidence.is_over || evidence.snapshot.launches > last || evidence.ranked_sites.iter().any(is_lent_later)
        };
        is_unused
            && all.freed != Lives::ALIVE
            && first == last
            && evidence.sites.get(members[0].site).pool.is_some()
            && may_work_later()
    }

    /// Work that uses a handle need not name its memory, so handles that were made with no work between them are no growth.
    fn sets_handles_up(&self, evidence: &Evidence, site: u32) -> bool {
        let [first, last] = self.launches(evidence);
        first == last && evidence.handle_call(site).is_some()
    }

    fn may_be_used_unseen(&self, evidence: &Evidence, pile: &IdleObjects, end: u64) -> bool {
        let exposed = pile.members.iter().map(|it| it.lives).filter(|it| it.traits.contains(Traits::EXPOSED));
        self.latest_unseen_use(evidence) >= end || exposed.map(|it| it.count).saturating_sum() > pile.all.count / 2
    }

    /// Why clmem cannot tell whether its pile is in use.
    pub fn doubt(&self, evidence: &Evidence) -> Option<&'static str> {
        let Verdict::InDoubt(pile) = &self.verdict else { return None };
        Some(if is_of_a_pool(evidence, pile.members[0].site) {
            "they are a pool's blocks, which it may only have cached"
        } else if let Some(keeper) = deferrer_of(evidence, pile) {
            keeper.fix
        } else if are_few_handles(evidence, pile) {
            "a library can use them without naming their memory"
        } else if pile.all.traits.contains(Traits::EXPOSED) {
            "such memory can be used without any call that names it"
        } else {
            "a graph, a command buffer or a kernel that follows pointers may use them"
        })
    }

    pub fn sees_every_use(&self, evidence: &Evidence) -> bool {
        self.latest_unseen_use(evidence) == 0 && self.made.iter().all(|it| !it.lives.traits.contains(Traits::EXPOSED))
    }

    fn latest_unseen_use(&self, evidence: &Evidence) -> u64 {
        evidence.snapshot.unseen_uses.latest(evidence.ledger.site_api(self.sites[0]), self.kind)
    }

    /// A program that has only been uploading has not got to the work for which that is meant.
    fn is_still_loading(&self, evidence: &Evidence, pile: &IdleObjects) -> bool {
        pile.all.bytes > 0
            && !pile.all.traits.contains(Traits::READ)
            && evidence.snapshot.last_launch < pile.all.first_made
    }

    pub fn histories<'e>(&self, evidence: &'e Evidence) -> impl Iterator<Item = &'e UseHistory> {
        self.sites.iter().flat_map(|&site| &evidence.history(site).uses)
    }

    /// How many objects it has ever made.
    pub fn made_in_all(&self, evidence: &Evidence) -> u64 {
        self.sites.iter().map(|&site| evidence.gauge(site).objects).saturating_sum()
    }

    /// False once the program has gone on to other work for more than two of the line's steps.
    pub fn is_recent(&self, evidence: &Evidence) -> bool {
        let [first, last] = self.launches(evidence);
        let steps = self.histories(evidence).map(|it| it.steps).saturating_sum();
        let for_a_step = last.saturating_sub(first).div_ceil(steps.saturating_sub(1).max(1));
        evidence.snapshot.launches.saturating_sub(last) <= for_a_step.saturating_mul(2)
    }

    /// Whether what it holds may be a pile, or the start of one.
    pub fn may_be_adding(&self, evidence: &Evidence) -> bool {
        let is_recent = self.is_recent(evidence);
        let alive = self.made.iter().filter(|it| it.object.is_some());
        let is_unused = alive.clone().all(|it| !it.lives.traits.contains(Traits::READ));
        match self.verdict {
            Verdict::Healthy if self.is_a_cache(evidence, alive.count() as u64) => false,
            Verdict::Healthy => is_recent && is_unused && Turnover::of(self.histories(evidence)).level == 0,
            Verdict::TooFew(_) => is_recent,
            Verdict::InDoubt(_) | Verdict::Growth(_) => true,
        }
    }

    /// The program's launches when the line made its first object, and its last.
    pub fn launches(&self, evidence: &Evidence) -> [u64; 2] {
        let first = self.histories(evidence).map(|it| it.launches[0]).min().unwrap_or(0);
        [first, self.histories(evidence).map(|it| it.launches[1]).max().unwrap_or(0)]
    }
}

/// A library's set-up makes many things under one line of the user's, but each in a way of its own. A loop comes back
/// the same way.
fn repeats(evidence: &Evidence, pile: &IdleObjects) -> bool {
    let way = |made: &[Made]| {
        let site = evidence.sites.get(made[0].site);
        let below_the_line = &site.frames[..site.user_frame.unwrap_or(0)];
        below_the_line.iter().map(|it| (&it.module, &it.offset, &it.file, it.line)).collect::<Vec<_>>()
    };
    let by_way = group_by_key(pile.members.chunk_by(|one, next| one.site == next.site).map(|made| (way(made), made)));
    by_way.into_values().any(|made| idle::sum(made.into_iter().flatten()).steps >= LEAST_RISES)
}

/// A pool holds some idle blocks on purpose, and a few more after each phase of a program.
pub fn is_of_a_pool(evidence: &Evidence, site: u32) -> bool {
    let site = evidence.sites.get(site);
    site.unseen_pool.is_some() || site.is_pools_cache()
}

fn may_pay(cause: Cause, kind: Kind) -> bool {
    cause.key() == kind.key() || (cause, kind) == (Cause::Program, Kind::Kernel)
}

/// False if no line can have grown, whichever stacks share one. This needs no symbols.
pub fn may_have_grown(snapshot: &Snapshot, least_bytes: Option<u64>) -> bool {
    let stored = |history: &UseHistory| [&history.freed[..], &history.unloaded].concat();
    let of_kind = |kind: Kind| {
        let histories = || snapshot.histories.iter().filter(|it| it.kind == Some(kind));
        let end = histories().flat_map(|it| &it.uses).map(|it| it.last_made).max().unwrap_or(0);
        let alive = snapshot.objects.iter().filter(|it| it.kind == kind).map(|it| it.life());
        let all = histories().flat_map(|it| &it.uses).flat_map(stored).chain(alive);
        // Between the last use of an idle object and its end, something was made.
        let idle = all.filter(|it| it.first_idle < end && (it.first_idle.saturating_add(1) | 1) <= it.freed);
        let idle = idle.fold(Lives::default(), Lives::and);
        let costs = snapshot.devices.iter().flat_map(|it| &it.costs).filter(|(payer, _)| may_pay(payer.cause, kind));
        let size = costs.map(|(_, cost)| cost.most.max(0).cast_unsigned()).saturating_sum().saturating_add(idle.bytes);
        let is_large = size >= least_bytes.map_or(LEAST_BYTES, |least| least / 2);
        let is_small_pile = idle.count >= LEAST_COUNT || histories().any(|it| it.is_watched);
        idle.count >= LEAST_RISES && is_large || least_bytes.is_none() && is_small_pile
    };
    Kind::ALL.iter().copied().filter(|&kind| kind != Kind::Context).any(of_kind)
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Use;

    use super::*;
    use crate::made_up::{MIB, MadeUpObject, MadeUpRun};

    #[test]
    fn what_a_framework_keeps_at_no_cost_is_growth_only_past_a_bound() {
        let run = MadeUpRun::new(clmem_ledger::Api::Cuda);
        let context = run.context_from(run.site("cuDevicePrimaryCtxRetain", 1));
        let site = run.site_through("cuEventCreate", &[("xla::EventPool::AllocateEvent()", "", 0)], 7);
        let events = |count| run.steps(count, context, |_| run.make(Kind::Event, site, context, 0))[0];
        assert_eq!(verdict(&run, events(160)).0, "too few");
        assert_eq!(verdict(&run, events(400)).0, "growth");
    }

    /// The verdict on the line that has this object's site, and the size of its pile.
    fn verdict(run: &MadeUpRun, object: MadeUpObject) -> (&'static str, u64) {
        run.ask(|evidence| match &Lines::judge(evidence).of_site(object.site).unwrap().verdict {
            Verdict::Healthy => ("healthy", 0),
            Verdict::TooFew(pile) => ("too few", pile.all.count),
            Verdict::InDoubt(pile) => ("in doubt", pile.all.count),
            Verdict::Growth(pile) => ("growth", pile.all.count),
        })
    }

    #[test]
    fn it_takes_four_large_objects_or_seventeen_small_ones() {
        for (size, least) in [(MIB, 4), (64, 17)] {
            let (run, context, queue) = MadeUpRun::with_queue();
            let made = run.steps(least - 1, queue, |_| run.buffer(7, context, size));
            assert_eq!(verdict(&run, made[0]), ("too few", least - 1));
            run.buffer(7, context, size);
            assert_eq!(verdict(&run, made[0]), ("growth", least));
        }
    }

    #[test]
    fn the_managers_own_objects_are_not_judged() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let site = run.steps(8, queue, |_| run.buffer(7, context, MIB))[0].site;
        run.manage(site);
        assert!(run.ask(|evidence| Lines::judge(evidence).of_site(site).is_none()));
    }

    #[test]
    fn a_later_use_clears_a_pile_and_other_work_does_not() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let made = run.steps(8, queue, |_| run.buffer(7, context, MIB));
        run.steps(1000, queue, |_| run.release(run.buffer(8, context, MIB)));
        assert_eq!(verdict(&run, made[0]), ("growth", 8));
        made.iter().for_each(|&buffer| run.read(run.sub_buffer(9, buffer, 64)));
        assert_eq!(verdict(&run, made[0]), ("healthy", 0));
    }

    #[test]
    fn a_line_is_judged_over_all_its_stacks_even_after_they_were_freed() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let site = |caller| run.site_through("clCreateBuffer", &[("helper", "/src/app.c", 3)], 10 + caller as u32);
        let made = run.steps(6, queue, |at| run.make(Kind::Buffer, site(at), context, MIB));
        made.iter().for_each(|&buffer| run.release(buffer));
        assert_eq!(verdict(&run, made[0]), ("growth", 6));
    }

    #[test]
    fn one_call_of_a_library_that_makes_many_things_is_no_loop() {
        for (ways, expected) in [(20, "too few"), (5, "growth")] {
            let (run, context, queue) = MadeUpRun::with_queue();
            let site =
                |at| run.site_through("clCreateBuffer", &[("md::init", "/usr/include/md.hpp", 1 + at % ways)], 7);
            let made = run.steps(20, queue, |at| run.make(Kind::Buffer, site(at as u32), context, MIB));
            assert_eq!(verdict(&run, made[0]), (expected, 20));
        }
    }

    #[test]
    fn one_large_object_does_not_make_a_pile_of_a_few_small_ones() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let made = run.steps(7, queue, |at| run.buffer(7, context, if at == 0 { 200 * MIB } else { 64 }));
        assert_eq!(verdict(&run, made[0]), ("too few", 7));
    }

    #[test]
    fn a_ring_is_bounded_even_when_it_slows_down() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let mut ring = std::collections::VecDeque::new();
        for step in 0..24 {
            ring.push_back(run.buffer(7, context, MIB));
            ring.drain(..usize::from(step >= 8)).for_each(|oldest| run.release(oldest));
            run.steps(if step < 16 { 1 } else { 50 }, queue, |_| run.release(run.buffer(8, context, 1)));
        }
        assert_eq!(verdict(&run, ring[0]), ("healthy", 0));
    }

    #[test]
    fn uploads_are_no_growth_while_the_work_is_still_to_come() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let upload = |_| Some(run.buffer(7, context, MIB)).inspect(|&it| run.use_as(it, Use::Write)).unwrap();
        let made: Vec<_> = (0..8).map(upload).collect();
        assert_eq!(verdict(&run, made[0]), ("too few", 8));
        run.launch(queue);
        assert_eq!(verdict(&run, made[0]), ("growth", 8));
    }

    #[test]
    fn a_graph_or_a_map_puts_a_pile_in_doubt() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let mapped = run.steps(8, queue, |_| Some(run.buffer(7, context, MIB)).inspect(|&it| run.use_as(it, Use::Map)));
        let plain = run.steps(8, queue, |_| run.buffer(8, context, MIB));
        assert_eq!([mapped[0].unwrap(), plain[0]].map(|it| verdict(&run, it).0), ["in doubt", "growth"]);
        run.launch_graph();
        assert_eq!(verdict(&run, plain[0]), ("in doubt", 8));
    }

    #[test]
    fn a_part_of_pinned_memory_is_in_doubt_like_its_block() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let block = run.buffer(6, context, 64 * MIB);
        run.use_as(block, Use::Expose);
        let parts = run.steps(8, queue, |at| run.part(7, block, at * MIB, MIB));
        assert_eq!(verdict(&run, parts[0]), ("in doubt", 8));
    }

    #[test]
    fn a_pointer_is_no_use_of_another_kind_of_object_at_that_address() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let made = run.steps(8, queue, |_| run.buffer(7, context, MIB));
        assert!(!made.iter().any(|&it| run.point_at(it)));
        assert_eq!(verdict(&run, made[0]), ("growth", 8));
    }

    #[test]
    fn programs_that_all_differ_are_a_cache() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let made = run.steps(40, queue, |at| [run.build(7, context, 2 + at, 0.0), run.build(8, context, 1, 0.0)]);
        assert_eq!(made[0].map(|it| verdict(&run, it).0), ["healthy", "growth"]);
    }
}
