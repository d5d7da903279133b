//! The persistent contexts that the program has been given. Each has one user at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use clmem_ledger::Kind;
use clmem_manager::raw::{Persistent, Policy};

use super::callbacks::Function;
use super::lease::{Lease, Leftovers};
use super::{from_manager, lock, served};
use crate::abi::Context;
use crate::process;

/// Every request looks at each of them. A program that holds more gets ordinary contexts.
const MOST_CONTEXTS: usize = 64;
/// How many are kept with nothing of the program's in them. Each can take 500 MiB of a GPU's memory.
const MOST_SPARES: usize = 4;

/// The devices and the properties that a context is asked for with.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub devices: &'a [u64],
    pub properties: &'a [isize],
}

pub struct Shared {
    pub context: Context,
    pub serial: usize,
    devices: Vec<u64>,
    properties: Vec<isize>,
    /// Buffers that the manager keeps in it.
    anchors: u32,
    pub lease: Lease,
    /// The error callback of its latest user.
    pub listener: Option<Function>,
    /// A call has failed in a way that can ruin a context.
    pub is_doubted: bool,
    /// Each destructor callback has a clone until it has returned. A callback may clear what the program keeps for
    /// this handle, which must not be another user's by then.
    pub destructors: Arc<()>,
}

/// From the least recently given out to the most.
static SHARED: Mutex<Vec<Shared>> = Mutex::new(Vec::new());
static HAS_ANY: AtomicBool = AtomicBool::new(false);

impl Shared {
    /// `None` once the manager has let go of the context.
    fn leftovers(&self) -> Option<Leftovers> {
        let (_, kept) = references(self.context)?;
        if kept == 0 {
            return None;
        }
        let contents = process::existing()?.ledger.contents_of(self.context.0);
        // If a purge takes a twin between these two lines, it counts as the program's, which errs on the safe side.
        let twins = served::twins_in(self.context);
        Some(Leftovers {
            programs: contents.programs.saturating_sub(twins.into()),
            kernels: contents.kernels,
            kernels_ended: contents.kernels_ended,
            others: contents.others.saturating_sub(self.anchors.into()),
        })
    }

    fn has_destructors(&self) -> bool {
        Arc::strong_count(&self.destructors) > 1
    }

    fn is_spare(&self) -> bool {
        !self.lease.is_referenced()
            && !self.has_destructors()
            && self.leftovers().is_some_and(|leftovers| self.lease.is_empty(leftovers))
    }

    /// Whether its latest user is known to have finished.
    pub fn is_free(&self) -> bool {
        self.leftovers().is_some_and(|leftovers| self.lease.objection(leftovers).is_none())
    }
}

/// The program's references to a context and the manager's, if it is alive.
pub fn references(context: Context) -> Option<(u32, u32)> {
    let known = process::existing()?.ledger.lookup(Kind::Context, context.0).filter(|known| known.alive)?;
    Some((known.refs, known.kept))
}

/// How many objects of clmem's own a context has. The manager lets go of the anchors with the context.
pub fn own_objects(context: Context, is_kept: bool) -> u32 {
    let anchors = with(context, |shared| shared.anchors).unwrap_or(0);
    served::twins_in(context) + if is_kept { anchors } else { 0 }
}

/// `work` runs under the lock.
pub fn with<T>(context: Context, work: impl FnOnce(&mut Shared) -> T) -> Option<T> {
    lock(&SHARED).iter_mut().find(|shared| shared.context == context).map(work)
}

pub fn with_serial<T>(serial: usize, work: impl FnOnce(&mut Shared) -> T) -> Option<T> {
    lock(&SHARED).iter_mut().find(|shared| shared.serial == serial).map(work)
}

pub fn has_any() -> bool {
    HAS_ANY.load(Ordering::Relaxed)
}

pub fn doubt_all() {
    lock(&SHARED).iter_mut().for_each(|shared| shared.is_doubted = true);
}

/// What a request finds.
pub enum Found {
    /// It now has a new lease, with the request's reference counted.
    Free {
        serial: usize,
        is_doubted: bool,
    },
    /// There is room for another. The reason says why the latest of the same kind was not free, if there is one.
    Room(Option<&'static str>),
    Full,
}

/// Takes the free context that was used last, whose caches are the likeliest to be warm.
pub fn claim(wanted: Wanted, listener: Option<Function>) -> Found {
    let mut all = lock(&SHARED);
    let mut reason = None;
    for at in (0..all.len()).rev() {
        let shared = &all[at];
        if shared.devices != wanted.devices || shared.properties != wanted.properties {
            continue;
        }
        let Some(leftovers) = shared.leftovers() else { continue };
        match shared.lease.objection(leftovers) {
            Some(objection) => reason = reason.or(Some(objection)),
            None if shared.has_destructors() => reason = reason.or(Some("destructor-callback")),
            None => {
                let shared = all.remove(at);
                let found = Found::Free { serial: shared.serial, is_doubted: shared.is_doubted };
                all.push(Shared { lease: shared.lease.next(leftovers), listener, is_doubted: false, ..shared });
                return found;
            }
        }
    }
    all.retain(|shared| references(shared.context).is_some());
    if all.len() < MOST_CONTEXTS { Found::Room(reason) } else { Found::Full }
}

/// Enters a new context, with the request's reference counted.
pub fn add(kept: &Persistent, wanted: Wanted, listener: Option<Function>, anchors: u32) {
    HAS_ANY.store(true, Ordering::Relaxed);
    let context = from_manager(kept.context());
    let mut all = lock(&SHARED);
    all.retain(|old| old.context != context);
    all.push(Shared {
        context,
        serial: kept.serial(),
        devices: wanted.devices.to_vec(),
        properties: wanted.properties.to_vec(),
        anchors,
        lease: Lease::first(),
        listener,
        is_doubted: false,
        destructors: Arc::default(),
    });
}

/// Lets go of the empty contexts beyond the few that were used last.
pub fn give_up_spares(manager: &Policy) {
    let mut all = lock(&SHARED);
    if all.iter().filter(|shared| !shared.lease.is_referenced()).count() <= MOST_SPARES {
        return;
    }
    let spares = all.iter().rev().filter(|shared| shared.is_spare());
    let unwanted: Vec<_> = spares.skip(MOST_SPARES).map(|shared| shared.serial).collect();
    all.retain(|shared| !unwanted.contains(&shared.serial));
    drop(all);
    unwanted.into_iter().filter_map(|serial| manager.by_serial(serial)).for_each(|kept| manager.give_up(kept));
}
