//! Random programs, and a plain model of what each of their steps must do to the ledger.

use proptest::prelude::*;
use proptest::sample::Index;

use crate::{
    Api, Blocker, Build, BuildOutcome, CommandClass, Creation, Detail, Holder, Key, Kind, Ledger, Marks, Moment,
    Release, Use,
};

pub const SITES: usize = 3;

#[derive(Clone, Debug)]
pub enum Step {
    Create {
        parent: Index,
        bytes: u64,
        site: usize,
        shard: u8,
    },
    /// Memory that belongs to no context. It may get the handle of a live block, whose release was not seen.
    CreateAlone {
        bytes: u64,
        site: usize,
        shard: u8,
        replaces: Option<Index>,
    },
    Retain(Index),
    Release(Index),
    /// A release that the driver refuses, so that it has to be taken back.
    FailedRelease(Index),
    TakePart {
        block: Index,
        bytes: u64,
        site: usize,
    },
    Reassign(Index, usize),
    Mark(Index),
    Label(Index),
    /// A build, the size of binaries, a command or a destructor, whichever suits the object.
    Work(Index),
    ReserveWhatIsAlive,
    ResetPeaks,
}

pub fn step() -> impl Strategy<Value = Step> {
    let (index, bytes, site, shard) = (any::<Index>, || 1..1000_u64, || 0..SITES, || 0..3_u8);
    let create = |(parent, bytes, site, shard)| Step::Create { parent, bytes, site, shard };
    let alone = |(bytes, site, shard, replaces)| Step::CreateAlone { bytes, site, shard, replaces };
    prop_oneof![
        20 => (index(), bytes(), site(), shard()).prop_map(create),
        3 => (bytes(), site(), shard(), prop::option::of(index())).prop_map(alone),
        4 => index().prop_map(Step::Retain),
        30 => index().prop_map(Step::Release),
        4 => index().prop_map(Step::FailedRelease),
        8 => (index(), 0..300_u64, site()).prop_map(|(block, bytes, site)| Step::TakePart { block, bytes, site }),
        3 => (index(), site()).prop_map(|(which, site)| Step::Reassign(which, site)),
        1 => index().prop_map(Step::Mark),
        1 => index().prop_map(Step::Label),
        3 => index().prop_map(Step::Work),
        1 => Just(Step::ReserveWhatIsAlive),
        1 => Just(Step::ResetPeaks),
    ]
}

pub struct Object {
    pub kind: Kind,
    pub key: Key,
    pub parent: Option<usize>,
    pub refs: u32,
    /// Its whole size.
    pub bytes: u64,
    pub site: usize,
    pub is_marked: bool,
    pub is_labelled: bool,
    pub is_reserved: bool,
    pub is_unlimited: bool,
}

/// Every object ever made. Liveness is worked out from scratch each time.
#[derive(Default)]
pub struct Model {
    /// Its number, if other threads use the ledger too.
    pub thread: Option<u64>,
    pub objects: Vec<Object>,
    pub builds: u64,
    pub peak: u64,
    pub site_peaks: [u64; SITES],
    pub sites_at_peak: [u64; SITES],
}

/// Runs `work` in the scope of a site. Only the first site has one.
fn in_scope(ledger: &Ledger, site: usize, now: u64, work: impl FnOnce(u32)) {
    let scope = if site == 0 { ledger.enter_scope(0, "scope", "").unwrap() } else { 0 };
    work(scope);
    if scope != 0 {
        ledger.leave_scope(scope, now, now);
    }
}

impl Model {
    pub fn live(&self) -> Vec<usize> {
        let mut alive: Vec<bool> = self.objects.iter().map(|object| object.refs > 0).collect();
        for (at, object) in self.objects.iter().enumerate().rev() {
            if let Some(parent) = object.parent {
                alive[parent] |= alive[at];
            }
        }
        (0..alive.len()).filter(|&at| alive[at]).collect()
    }

    fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        (parent..self.objects.len()).filter(move |&at| self.objects[at].parent == Some(parent))
    }

    /// An object's bytes, less those that it has lent.
    pub fn own_bytes(&self, at: usize) -> u64 {
        let parts = self.children(at).map(|at| &self.objects[at]).filter(|it| it.key.is_part() && it.refs > 0);
        self.objects[at].bytes - parts.map(|part| part.bytes).sum::<u64>()
    }

    pub fn context_of(&self, at: usize) -> Option<usize> {
        let root = std::iter::successors(Some(at), |&at| self.objects[at].parent).last();
        root.filter(|&root| root != at && self.objects[root].kind == Kind::Context)
    }

    pub fn site_bytes(&self) -> [u64; SITES] {
        let mut bytes = [0; SITES];
        self.live().iter().for_each(|&at| bytes[self.objects[at].site] += self.own_bytes(at));
        bytes
    }

    /// Like malloc, this gives out a freed address again at once. Both APIs get the same handles, half of them with bit
    /// 63, and parts get them too.
    fn free_key(&self, key: impl Fn(u64) -> Key) -> Key {
        let live = self.live();
        let mut keys = (0..).map(|slot: u64| key(slot << 63 | (slot / 2 * 64 + self.thread.unwrap_or(0))));
        keys.find(|&key| live.iter().all(|&at| self.objects[at].key != key)).unwrap()
    }

    fn add(&mut self, kind: Kind, key: Key, parent: Option<usize>, bytes: u64, site: usize, is_unlimited: bool) {
        let (is_marked, is_labelled, is_reserved) = (false, false, false);
        self.objects.push(Object {
            kind,
            key,
            parent,
            refs: 1,
            bytes,
            site,
            is_marked,
            is_labelled,
            is_reserved,
            is_unlimited,
        });
    }

    fn set_refs(&mut self, at: usize, refs: u32) {
        let parts: Vec<_> = self.children(at).filter(|&it| refs == 0 && self.objects[it].key.is_part()).collect();
        parts.into_iter().for_each(|part| self.objects[part].refs = 0);
        // The parts go back into their block before it dies.
        self.note_peaks();
        self.objects[at].refs = refs;
    }

    fn release(&mut self, index: usize, is_refused: bool, ledger: &Ledger, site: u32, now: u64) {
        let Object { kind, key, refs, .. } = self.objects[index];
        let kind = kind.handle_type();
        let outcome = match ledger.try_release(kind, key, || now) {
            true => Release::Counted,
            false => ledger.release(kind, key, Holder::Program, site, || now),
        };
        // While another thread replays the journal, the ledger may be unable to tell that a release is in excess.
        let expected = if refs == 0 { Release::Excess } else { Release::Counted };
        assert!([expected, Release::Deferred].contains(&outcome), "{outcome:?}");
        self.set_refs(index, refs.saturating_sub(1));
        if is_refused {
            self.note_peaks();
            self.objects[index].refs = refs;
            match outcome {
                Release::Deferred => ledger.undo_deferred_release(kind, key, Holder::Program, now),
                Release::Counted => assert!(ledger.retain(kind, key, Holder::Program, || Moment { shard: 0, now })),
                _ => {}
            }
        }
    }

    pub fn apply(&mut self, step: &Step, ledger: &Ledger, sites: &[u32], now: u64) {
        let live = self.live();
        let at = Moment { shard: 0, now };
        let is_block = |it: &Object| it.bytes != 0 && it.refs != 0 && !it.key.is_part();
        let blocks: Vec<_> = live.iter().copied().filter(|&at| is_block(&self.objects[at])).collect();
        let api_for = |bytes: u64| [Api::OpenCl, Api::Cuda][bytes as usize % 2];
        let create = |new: Creation, site: usize, shard| {
            in_scope(ledger, site, now, |scope| {
                ledger.create(&Creation { site: sites[site], scope, ..new }, Moment { shard, now });
            });
        };
        match *step {
            Step::Create { parent, bytes, site, shard } => {
                let parent =
                    live.get(parent.index(live.len() + 1)).copied().filter(|&at| !self.objects[at].key.is_part());
                let (kind, own_bytes, parent) = match parent.map(|at| self.objects[at].kind) {
                    Some(Kind::Context) => {
                        let kinds = [(Kind::Buffer, bytes), (Kind::Queue, 0), (Kind::Program, 0), (Kind::Svm, bytes)];
                        let (kind, bytes) = kinds[bytes as usize % 7 % 4];
                        (kind, bytes, parent)
                    }
                    Some(Kind::Buffer) => (Kind::Image, 0, parent),
                    Some(Kind::Queue) => (Kind::Event, 0, parent),
                    Some(Kind::Program) => (Kind::Kernel, 0, parent),
                    _ => (Kind::Context, 0, None),
                };
                let api = parent.map_or(api_for(bytes), |at| self.objects[at].key.api);
                let key = self.free_key(|handle| Key::new(api, handle));
                let typed = parent.map(|at| (self.objects[at].kind, self.objects[at].key.handle));
                create(Creation { bytes: own_bytes, ..Creation::new(kind, key, typed) }, site, shard);
                self.add(kind, key, parent, own_bytes, site, false);
            }
            Step::CreateAlone { bytes, site, shard, replaces } => {
                let has_view = |at| self.children(at).any(|it| live.contains(&it) && !self.objects[it].key.is_part());
                let old =
                    replaces.filter(|_| !blocks.is_empty()).map(|it| *it.get(&blocks)).filter(|&at| !has_view(at));
                let key = old.map_or(self.free_key(|it| Key::new(api_for(bytes), it)), |at| self.objects[at].key);
                let detail = if bytes % 3 == 0 { Detail::Unlimited } else { Detail::None };
                create(Creation { bytes, detail, ..Creation::new(Kind::Buffer, key, None) }, site, shard);
                old.into_iter().for_each(|old| self.set_refs(old, 0));
                self.add(Kind::Buffer, key, None, bytes, site, detail == Detail::Unlimited);
            }
            Step::ResetPeaks if self.thread.is_some() => {
                // The peaks are shared, so the thread looks at its own objects instead.
                let snapshot = ledger.snapshot();
                let own = snapshot.objects.iter().filter(|object| Some(object.key.handle % 64) == self.thread);
                assert!(own.count() == live.len() || !snapshot.caveats.is_empty());
            }
            Step::ResetPeaks => {
                ledger.reset_peaks(now);
                (self.site_peaks, self.sites_at_peak) = (self.site_bytes(), self.site_bytes());
                self.peak = self.site_peaks.iter().sum();
            }
            Step::ReserveWhatIsAlive => {
                ledger.reserve_what_is_alive();
                for &at in &live {
                    let it = &mut self.objects[at];
                    it.is_reserved = it.bytes != 0 && !it.key.is_part() && !it.is_unlimited;
                }
            }
            Step::TakePart { .. } if blocks.is_empty() => {}
            Step::TakePart { block, bytes, site } => {
                let block = *block.get(&blocks);
                let Object { key: block_key, is_unlimited, .. } = self.objects[block];
                let (key, bytes) = (self.free_key(|it| block_key.part_at(it)), bytes.min(self.own_bytes(block)));
                in_scope(ledger, site, now, |scope| {
                    assert!(ledger.take_part(block_key, key.handle, bytes, sites[site], scope, at))
                });
                self.add(Kind::Buffer, key, Some(block), bytes, site, is_unlimited);
            }
            _ if live.is_empty() => {}
            Step::Retain(which) => {
                let object = &mut self.objects[*which.get(&live)];
                let (kind, key) = (object.kind.handle_type(), object.key);
                assert!(ledger.try_retain(kind, key) || ledger.retain(kind, key, Holder::Program, || at));
                object.refs += 1;
            }
            Step::Release(which) => self.release(*which.get(&live), false, ledger, sites[0], now),
            Step::FailedRelease(which) => self.release(*which.get(&live), true, ledger, sites[0], now),
            Step::Reassign(which, site) => {
                let object = &mut self.objects[*which.get(&live)];
                if matches!(object.kind, Kind::Buffer | Kind::Svm) {
                    in_scope(ledger, site, now, |scope| {
                        ledger.reassign(object.kind, object.key, sites[site], scope, now)
                    });
                    (object.site, object.is_labelled) = (site, false);
                }
            }
            Step::Mark(which) => {
                let object = &mut self.objects[*which.get(&live)];
                ledger.mark(object.kind.handle_type(), object.key, Marks::MAY_RETURN);
                object.is_marked = true;
            }
            Step::Label(which) => {
                let object = &mut self.objects[*which.get(&live)];
                assert!(ledger.set_label(object.key, "label"));
                object.is_labelled = true;
            }
            Step::Work(which) => {
                let Object { kind, key, .. } = self.objects[*which.get(&live)];
                ledger.note_use(key, Use::Read);
                match kind {
                    Kind::Program => {
                        ledger.add_build(
                            key,
                            &Build { options: "", outcome: BuildOutcome::Built, nanos: 1, site: sites[0] },
                        );
                        ledger.set_binary_bytes(key, 100);
                        self.builds += 1;
                    }
                    Kind::Queue => _ = ledger.note_command(key, CommandClass::Launch),
                    Kind::Buffer | Kind::Svm => {
                        let (number, _) = ledger.take_destructor_slot().unwrap();
                        ledger.set_destructor(kind, key, number, Blocker::default());
                    }
                    _ => ledger.add_reference(kind.handle_type(), key, sites[0], false),
                }
            }
        }
        self.note_peaks();
    }

    fn note_peaks(&mut self) {
        let bytes = self.site_bytes();
        self.site_peaks = std::array::from_fn(|site| self.site_peaks[site].max(bytes[site]));
        if bytes.iter().sum::<u64>() > self.peak {
            (self.peak, self.sites_at_peak) = (bytes.iter().sum(), bytes);
        }
    }
}
