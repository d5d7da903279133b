//! The ledger against a plain model, on seeded random programs, and against damage.

use clmem_ledger::{Counts, Creation, Holder, Kind, Ledger, Marks, Moment, Release};
use memmap2::MmapMut;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const SITES: usize = 3;

fn memory(capacity: usize) -> MmapMut {
    MmapMut::map_anon(Ledger::size_for(capacity)).unwrap()
}

#[derive(Clone, Debug)]
enum Step {
    Create {
        parent: Index,
        bytes: u64,
        site: usize,
        shard: u8,
    },
    Retain(Index),
    Release(Index),
    /// A release that the driver refuses, so that it has to be taken back.
    FailedRelease(Index),
    ResetPeaks,
}

fn step() -> impl Strategy<Value = Step> {
    let create = |(parent, bytes, site, shard)| Step::Create { parent, bytes, site, shard };
    prop_oneof![
        20 => (any::<Index>(), 1..1000_u64, 0..SITES, 0..3_u8).prop_map(create),
        4 => any::<Index>().prop_map(Step::Retain),
        24 => any::<Index>().prop_map(Step::Release),
        4 => any::<Index>().prop_map(Step::FailedRelease),
        1 => Just(Step::ResetPeaks),
    ]
}

struct Object {
    kind: Kind,
    handle: u64,
    parent: Option<usize>,
    refs: u32,
    bytes: u64,
    site: usize,
}

/// Every object ever made. Liveness is worked out from scratch each time.
#[derive(Default)]
struct Model {
    /// Its number, if other threads use the ledger too.
    thread: Option<u64>,
    objects: Vec<Object>,
    peak: u64,
    site_peaks: [u64; SITES],
    sites_at_peak: [u64; SITES],
}

impl Model {
    fn live(&self) -> Vec<usize> {
        let mut alive: Vec<bool> = self.objects.iter().map(|object| object.refs > 0).collect();
        for (at, object) in self.objects.iter().enumerate().rev() {
            if let Some(parent) = object.parent {
                alive[parent] |= alive[at];
            }
        }
        (0..alive.len()).filter(|&at| alive[at]).collect()
    }

    fn site_bytes(&self) -> [u64; SITES] {
        let mut bytes = [0; SITES];
        self.live().iter().for_each(|&at| bytes[self.objects[at].site] += self.objects[at].bytes);
        bytes
    }

    fn apply(&mut self, step: &Step, ledger: &Ledger, sites: &[u32], now: u64) {
        let live = self.live();
        let at = Moment { shard: 0, now };
        match *step {
            Step::Create { parent, bytes, site, shard } => {
                let parent = live.get(parent.index(live.len() + 1)).copied();
                let (kind, bytes, parent) = match parent.map(|at| self.objects[at].kind) {
                    Some(Kind::Context) => {
                        [(Kind::Buffer, bytes, parent), (Kind::Queue, 0, parent), (Kind::Program, 0, parent)]
                            [bytes as usize % 5 % 3]
                    }
                    Some(Kind::Buffer) => (Kind::Image, 0, parent),
                    Some(Kind::Queue) => (Kind::Event, 0, parent),
                    Some(Kind::Program) => (Kind::Kernel, 0, parent),
                    _ => (Kind::Context, 0, None),
                };
                // Like malloc, give out a freed address again at once.
                let handle = (1..)
                    .map(|slot| slot * 64 + self.thread.unwrap_or(0))
                    .find(|&handle| live.iter().all(|&at| self.objects[at].handle != handle))
                    .unwrap();
                let typed = parent.map(|at| (self.objects[at].kind, self.objects[at].handle));
                // The first site makes its objects in a scope.
                let scope = if site == 0 { ledger.enter_scope(0, "scope", "").unwrap() } else { 0 };
                ledger.create(
                    &Creation { bytes, site: sites[site], scope, ..Creation::new(kind, handle, typed) },
                    Moment { shard, now },
                );
                if scope != 0 {
                    ledger.leave_scope(scope, now, now);
                }
                self.objects.push(Object { kind, handle, parent, refs: 1, bytes, site });
            }
            Step::ResetPeaks if self.thread.is_some() => {
                // The peaks are shared, so the thread looks at its own objects instead.
                let snapshot = ledger.snapshot();
                let own = snapshot.objects.iter().filter(|object| Some(object.handle % 64) == self.thread);
                assert!(own.count() == live.len() || !snapshot.caveats.is_empty());
            }
            Step::ResetPeaks => {
                ledger.reset_peaks(now);
                (self.site_peaks, self.sites_at_peak) = (self.site_bytes(), self.site_bytes());
                self.peak = self.site_peaks.iter().sum();
            }
            _ if live.is_empty() => {}
            Step::Retain(which) => {
                let object = &mut self.objects[*which.get(&live)];
                let (kind, handle) = (object.kind.handle_type(), object.handle);
                assert!(ledger.try_retain(kind, handle) || ledger.retain(kind, handle, Holder::Program, || at));
                object.refs += 1;
            }
            Step::Release(which) | Step::FailedRelease(which) => {
                let object = &mut self.objects[*which.get(&live)];
                let outcome = match ledger.try_release(object.kind.handle_type(), object.handle, || now) {
                    true => Release::Counted,
                    false => {
                        ledger.release(object.kind.handle_type(), object.handle, Holder::Program, sites[0], || now)
                    }
                };
                // While another thread replays the journal, the ledger may be unable to tell that a release is in excess.
                let expected = if object.refs == 0 { Release::Excess } else { Release::Counted };
                assert!([expected, Release::Deferred].contains(&outcome), "{outcome:?}");
                match (step, outcome) {
                    (Step::Release(_), Release::Counted | Release::Deferred) => {
                        object.refs = object.refs.saturating_sub(1)
                    }
                    (_, Release::Deferred) => {
                        ledger.undo_deferred_release(object.kind.handle_type(), object.handle, Holder::Program, now)
                    }
                    (_, Release::Counted) => {
                        assert!(ledger.retain(object.kind.handle_type(), object.handle, Holder::Program, || at))
                    }
                    _ => {}
                }
            }
        }
        let bytes = self.site_bytes();
        self.site_peaks = std::array::from_fn(|site| self.site_peaks[site].max(bytes[site]));
        if bytes.iter().sum::<u64>() > self.peak {
            (self.peak, self.sites_at_peak) = (bytes.iter().sum(), bytes);
        }
    }
}

/// Opens three shards, and returns the sites.
fn prepare(ledger: &Ledger) -> Vec<u32> {
    assert_eq!([ledger.join(), ledger.join(), ledger.join()], [0, 1, 2]);
    (0..SITES as u64).map(|frame| ledger.site(&[0, frame])).collect()
}

fn run(steps: &[Step], ledger: &Ledger, mut check: impl FnMut(&Model, &[u32])) {
    let sites = prepare(ledger);
    let mut model = Model::default();
    for (now, step) in (0..).step_by(700).zip(steps) {
        model.apply(step, ledger, &sites, now);
        check(&model, &sites);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn the_ledger_agrees_with_the_model(steps in prop::collection::vec(step(), 1..300)) {
        let mut memory = memory(4096);
        let ledger = Ledger::start(&mut memory).unwrap();
        run(&steps, &ledger, |model, sites| {
            let snapshot = ledger.snapshot();
            let mut live = Counts::default();
            model.live().iter().for_each(|&at| live[model.objects[at].kind] += 1);
            let bytes = model.site_bytes();
            assert_eq!((snapshot.stats.live, snapshot.stats.live_bytes, snapshot.stats.peak_bytes), (live, bytes.iter().sum(), model.peak));
            assert_eq!(snapshot.contexts.iter().skip(1).map(|gauge| gauge.live_bytes).sum::<u64>(), snapshot.stats.live_bytes);
            for (at, &site) in sites.iter().enumerate() {
                let gauge = snapshot.sites[site as usize].0;
                assert_eq!((gauge.live_bytes, gauge.peak_bytes, gauge.bytes_at_peak), (bytes[at], model.site_peaks[at], model.sites_at_peak[at]));
            }
            let scope = snapshot.scopes.first().cloned().unwrap_or_default();
            assert_eq!((scope.live_bytes, scope.peak_bytes, scope.bytes_at_peak), (bytes[0], model.site_peaks[0], model.sites_at_peak[0]));
            let mut names: Vec<_> = snapshot.objects.iter().map(|object| (object.kind, object.serial)).collect();
            names.sort();
            names.dedup();
            assert_eq!(names.len() as u64, live.sum());
            assert_eq!(snapshot.caveats, [""; 0]);
        });
    }

    #[test]
    fn the_ledger_agrees_with_the_models_of_several_threads(
        programs in prop::collection::vec(prop::collection::vec(step(), 100..400), 2..5),
    ) {
        let mut memory = memory(1 << 14);
        let ledger = &Ledger::start(&mut memory).unwrap();
        let sites = &prepare(ledger);
        let start = &std::sync::Barrier::new(programs.len());
        // The threads share shards, sites and chains of the index.
        let run_thread = |thread: u64, steps: &[Step]| {
            let mut model = Model { thread: Some(thread), ..Model::default() };
            start.wait();
            for (now, step) in (0..).step_by(700).zip(steps) {
                model.apply(step, ledger, sites, now);
                if now % 11 == 0 {
                    std::thread::yield_now();
                }
            }
            model
        };
        let models: Vec<Model> = std::thread::scope(|threads| {
            let spawn = |(thread, steps): (u64, _)| threads.spawn(move || run_thread(thread, Vec::as_slice(steps)));
            let running: Vec<_> = (0..).zip(&programs).map(spawn).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).collect()
        });

        let snapshot = ledger.snapshot();
        let live = models.iter().flat_map(|model| model.live().into_iter().map(|at| &model.objects[at]));
        let mut expected: Vec<_> = live.map(|object| (object.handle, object.kind, object.refs, object.bytes)).collect();
        let mut found: Vec<_> = snapshot.objects.iter().map(|object| (object.handle, object.kind, object.refs, object.bytes)).collect();
        expected.sort();
        found.sort();
        assert_eq!(found, expected);
        assert_eq!(snapshot.stats.live.sum(), expected.len() as u64);
        assert_eq!(snapshot.stats.created.sum(), models.iter().map(|model| model.objects.len() as u64).sum::<u64>());
        for (at, &site) in sites.iter().enumerate() {
            assert_eq!(snapshot.sites[site as usize].0.live_bytes, models.iter().map(|model| model.site_bytes()[at]).sum::<u64>());
        }
        let peaks = || models.iter().map(|model| model.peak);
        assert!((peaks().max().unwrap()..=peaks().sum()).contains(&snapshot.stats.peak_bytes));
        assert_eq!(snapshot.caveats, [""; 0]);
    }

    #[test]
    fn a_damaged_ledger_is_read_without_a_panic(
        steps in prop::collection::vec(step(), 50..100),
        damage in prop::collection::vec((any::<Index>(), any::<u8>()), 1..60),
    ) {
        let mut memory = memory(256);
        run(&steps, &Ledger::start(&mut memory).unwrap(), |_, _| {});
        for (place, value) in damage {
            let written = written_bytes(&memory);
            memory[*place.get(written)] = value;
        }
        if let Ok(ledger) = Ledger::open(&mut memory) {
            for object in ledger.snapshot_unlocked().objects {
                ledger.scope_path(object.scope);
            }
        }
    }
}

/// The words that a typical run writes. Finding them reads the whole block, so it is done once.
fn written_bytes(memory: &[u8]) -> &'static [usize] {
    static WRITTEN: std::sync::OnceLock<Vec<usize>> = std::sync::OnceLock::new();
    let words = || {
        memory
            .chunks(8)
            .enumerate()
            .filter(|(_, word)| *word != [0; 8])
            .flat_map(|(at, _)| 8 * at..8 * at + 8)
            .collect()
    };
    WRITTEN.get_or_init(words)
}

fn buffer(ledger: &Ledger, handle: u64, bytes: u64, now: u64) {
    ledger.create(&Creation { bytes, ..Creation::new(Kind::Buffer, handle, None) }, Moment { shard: 0, now });
}

#[test]
fn the_timeline_stays_small_and_keeps_a_brief_peak() {
    let mut memory = memory(4096);
    let ledger = Ledger::start(&mut memory).unwrap();
    // Ever new addresses, so this also shows that dead records are recycled.
    for step in 1..=500_000 {
        buffer(&ledger, step * 64, if step == 1234 { 999 } else { 1 }, step * 10_000);
        ledger.release(Kind::Buffer, step * 64, Holder::Program, 0, || step * 10_000);
    }
    let snapshot = ledger.snapshot();
    assert!((256..=1025).contains(&snapshot.timeline.len()) && snapshot.caveats.is_empty());
    let peaks: Vec<_> = snapshot.timeline.iter().filter(|point| point.peak_bytes == 999).collect();
    assert!(peaks.len() == 1 && peaks[0].seconds <= 12.34, "{peaks:?}");
}

#[test]
fn a_full_ledger_says_so() {
    let mut memory = memory(128);
    let ledger = Ledger::start(&mut memory).unwrap();
    (1..200).for_each(|handle| buffer(&ledger, handle * 64, 1, 0));
    let snapshot = ledger.snapshot();
    assert_eq!(snapshot.stats.live_bytes, 64);
    assert!(snapshot.caveats[0].contains("full"));
}

#[test]
fn an_object_that_a_full_ledger_turns_away_does_not_count_against_the_limit() {
    let mut memory = memory(128);
    let ledger = Ledger::start(&mut memory).unwrap();
    for handle in (1..200).map(|number| number * 64) {
        assert!(ledger.reserve(0, 1, 200));
        let new = Creation { bytes: 1, marks: Marks::RESERVED, ..Creation::new(Kind::Buffer, handle, None) };
        ledger.create(&new, Moment::default());
    }
    for handle in (1..200).map(|number| number * 64) {
        ledger.release(Kind::Buffer, handle, Holder::Program, 0, || 0);
    }
    assert!(ledger.reserve(0, 200, 200));
    assert!(!ledger.reserve(0, 1, 200));
}

/// Sixteen threads in turn make `count` buffers at addresses of their own, and release them.
fn take_turns(ledger: &Ledger, count: u64) {
    for turn in 0..16 {
        let (shard, handles) = (ledger.join(), (1..=count).map(|number| (turn << 32) + number * 64));
        for handle in handles.clone() {
            ledger.create(&Creation::new(Kind::Buffer, handle, None), Moment { shard, now: 0 });
        }
        assert_eq!(ledger.stats().live.buffer, count);
        for handle in handles {
            assert_eq!(ledger.release(Kind::Buffer, handle, Holder::Program, 0, || 0), Release::Counted);
        }
    }
}

#[test]
fn every_thread_can_use_the_whole_ledger() {
    let mut memory = memory(4096);
    let ledger = Ledger::start(&mut memory).unwrap();
    take_turns(&ledger, 4096 - 64);
    assert_eq!(ledger.snapshot().caveats, [""; 0]);
}

#[test]
fn threads_that_take_turns_do_not_each_keep_their_records() {
    let mut memory = memory(1 << 20);
    let ledger = Ledger::start(&mut memory).unwrap();
    take_turns(&ledger, 50_000);
    (1..=60_000).for_each(|number| buffer(&ledger, number * 64, 1, 0));
    let highest = ledger.snapshot().objects.iter().map(|object| object.record).max().unwrap();
    assert!(highest < 200_000, "{highest} records are in use");
}

#[test]
fn a_resurrected_child_does_not_adopt_whatever_took_its_parents_record() {
    let mut memory = memory(128);
    let ledger = Ledger::start(&mut memory).unwrap();
    let at = Moment::default();
    ledger.create(&Creation::new(Kind::Queue, 64, None), at);
    ledger.create(&Creation::new(Kind::Event, 128, Some((Kind::Queue, 64))), at);
    ledger.release(Kind::Event, 128, Holder::Program, 0, || 0);
    ledger.release(Kind::Queue, 64, Holder::Program, 0, || 0);
    // The first buffer has the same serial as the first queue.
    buffer(&ledger, 64, 1, 0);
    assert!(ledger.retain(Kind::Event, 128, Holder::Program, || at));
    ledger.release(Kind::Buffer, 64, Holder::Program, 0, || 0);
    assert_eq!(ledger.stats().live, Counts { event: 1, ..Counts::default() });
}

#[test]
fn a_retain_does_not_land_on_a_record_that_was_recycled_meanwhile() {
    let mut memory = memory(128);
    let ledger = Ledger::start(&mut memory).unwrap();
    buffer(&ledger, 64, 1, 0);
    ledger.release(Kind::Buffer, 64, Holder::Program, 0, || 0);
    let meanwhile = || {
        (2..66).for_each(|number| buffer(&ledger, number * 64, 1, 0));
        Moment::default()
    };
    ledger.retain(Kind::Buffer, 64, Holder::Program, meanwhile);
    assert!(ledger.snapshot().objects.iter().all(|object| object.refs == 1));
}
