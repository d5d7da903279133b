//! The persistent contexts that the program has been given. Each has one user at a time.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use clmem_ledger::{Kind, Ledger};
use clmem_manager::raw::{Built, Persistent};
use clmem_os::modules::Loading;
use clmem_runtime::sync::Locked;

use super::lease::{Lease, Leftovers};
use crate::cl::{Callback, Context, Device, ErrorMessage, Program};
use crate::managed;

/// Every request looks at each shared context. A program that holds more than this many gets ordinary contexts.
const MOST_CONTEXTS: usize = 64;
/// This many are kept with nothing of the program's in them. Each can take 500 MiB of a GPU's memory.
const MOST_SPARES: usize = 4;

/// What a context is asked for with.
#[derive(Clone)]
pub struct Wanted {
    pub devices: Vec<Device>,
    pub properties: Vec<isize>,
    pub error_callback: Option<(Callback<ErrorMessage>, Loading)>,
}

pub struct Shared {
    context: Context,
    /// The manager's number for the context.
    serial: usize,
    /// The request of its latest user.
    wanted: Wanted,
    /// The number of buffers that the manager keeps in it.
    anchors: u32,
    pub lease: Lease,
    /// A call has failed in a way that can ruin a context.
    is_suspect: bool,
    /// Each destructor callback has a clone of this until it has returned. A callback may clear what the program keeps
    /// for this handle, which must not be another user's by then.
    pub destructors: Arc<()>,
}

impl Shared {
    fn has_destructors(&self) -> bool {
        Arc::strong_count(&self.destructors) > 1
    }
}

/// What a request finds.
pub enum Found {
    /// This context has a new lease now, in which the request's reference is counted.
    Free {
        serial: usize,
        is_suspect: bool,
    },
    /// There is room for another context. If one like it exists, the reason says why that is not free.
    Room(Option<&'static str>),
    Full,
}

pub struct SharedContexts {
    ledger: &'static Ledger<'static>,
    /// The one that was given out most recently comes last.
    all: Locked<Vec<Shared>>,
    has_any: AtomicBool,
    /// Every backing program that may still exist, with its context. That need not be a shared one.
    backing_programs: Locked<BTreeMap<Program, (Context, Weak<Built>)>>,
}

/// How many of the buffers that the program has released in a context wait in the pool.
fn pooled_in(context: Context) -> u32 {
    managed::existing().ok().flatten().map_or(0, |manager| manager.released().count_in(context) as u32)
}

impl SharedContexts {
    pub fn new(ledger: &'static Ledger<'static>) -> SharedContexts {
        SharedContexts {
            ledger,
            all: Locked::default(),
            has_any: AtomicBool::new(false),
            backing_programs: Locked::default(),
        }
    }

    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    /// `work` runs under the lock.
    pub fn with<T>(&self, context: Context, work: impl FnOnce(&mut Shared) -> T) -> Option<T> {
        self.all.with(|all| all.iter_mut().find(|shared| shared.context == context).map(work))
    }

    /// The program's references to a context and the manager's, if it is alive.
    pub fn references(&self, context: Context) -> Option<(u32, u32)> {
        let known = self.ledger.lookup(Kind::Context, context.key()).filter(|known| known.alive)?;
        Some((known.refs, known.kept))
    }

    pub fn note_backing_program(&self, context: Context, backing: &Arc<Built>) {
        self.backing_programs.with(|all| {
            let is_new = all.insert(backing.program(), (context, Arc::downgrade(backing))).is_none();
            if is_new && all.len().is_multiple_of(64) {
                all.retain(|_, (_, backing)| backing.strong_count() > 0);
            }
        });
    }

    fn backing_programs_in(&self, context: Context) -> u32 {
        let is_there = |(home, backing): &&(Context, Weak<Built>)| *home == context && backing.strong_count() > 0;
        self.backing_programs.with(|all| all.values().filter(is_there).count() as u32)
    }

    /// How many objects of clmem's own a context has. The manager lets go of the anchors with the context.
    pub fn own_objects(&self, context: Context, is_kept: bool) -> u32 {
        let anchors = self.with(context, |shared| shared.anchors).filter(|_| is_kept);
        self.backing_programs_in(context) + anchors.unwrap_or(0) + pooled_in(context)
    }

    /// `None` once the manager has let go of the context.
    fn leftovers(&self, shared: &Shared) -> Option<Leftovers> {
        self.references(shared.context).filter(|&(_, kept)| kept > 0)?;
        let (pooled_before, contents) = (pooled_in(shared.context), self.ledger.contents_of(shared.context.key()));
        // A buffer is in the ledger for longer than it is in the pool, so the lower count errs on the safe side.
        let own = shared.anchors + pooled_before.min(pooled_in(shared.context));
        // If a purge takes a backing program just now, that counts as the program's, which errs on the safe side.
        Some(Leftovers {
            programs: contents.programs.saturating_sub(self.backing_programs_in(shared.context).into()),
            kernels: contents.kernels,
            kernels_ended: contents.kernels_ended,
            others: contents.others.saturating_sub(own.into()),
        })
    }

    /// Has every context tried out before it is given out again.
    pub fn suspect_all(&self) {
        self.all.with(|all| all.iter_mut().for_each(|shared| shared.is_suspect = true));
    }

    /// Notes that the driver has reported an error in a context, and returns the callback that should hear of it.
    pub fn note_error(&self, serial: usize) -> Option<(Callback<ErrorMessage>, Loading)> {
        self.all.with(|all| {
            let shared = all.iter_mut().find(|shared| shared.serial == serial)?;
            shared.is_suspect = true;
            // The `user_data` of a user that has finished may be gone.
            let has_finished =
                self.leftovers(shared).is_some_and(|leftovers| shared.lease.objection(leftovers).is_none());
            shared.wanted.error_callback.filter(|_| !has_finished)
        })
    }

    /// Takes the free context that was used last, whose caches are the likeliest to be warm.
    pub fn claim(&self, wanted: &Wanted) -> Found {
        self.all.with(|all| {
            let mut reason = None;
            for at in (0..all.len()).rev() {
                let shared = &all[at];
                if shared.wanted.devices != wanted.devices || shared.wanted.properties != wanted.properties {
                    continue;
                }
                let Some(leftovers) = self.leftovers(shared) else { continue };
                match shared.lease.objection(leftovers) {
                    Some(objection) => reason = reason.or(Some(objection)),
                    None if shared.has_destructors() => reason = reason.or(Some("destructor-callback")),
                    None => {
                        let shared = all.remove(at);
                        let found = Found::Free { serial: shared.serial, is_suspect: shared.is_suspect };
                        all.push(Shared {
                            lease: shared.lease.next(leftovers),
                            wanted: wanted.clone(),
                            is_suspect: false,
                            ..shared
                        });
                        return found;
                    }
                }
            }
            all.retain(|shared| self.references(shared.context).is_some());
            if all.len() < MOST_CONTEXTS { Found::Room(reason) } else { Found::Full }
        })
    }

    /// Enters a new context, with the request's reference counted.
    pub fn add(&self, kept: &Persistent, wanted: Wanted, anchors: u32) {
        self.has_any.store(true, Ordering::Relaxed);
        let (context, serial, lease) = (kept.context(), kept.serial(), Lease::first());
        self.all.with(|all| {
            all.retain(|old| old.context != context);
            all.push(Shared {
                context,
                serial,
                wanted,
                anchors,
                lease,
                is_suspect: false,
                destructors: Arc::default(),
            });
        });
    }

    /// Forgets the empty contexts beyond the few that were used last, and returns their serials.
    pub fn take_surplus(&self) -> Vec<usize> {
        let is_spare = |shared: &&Shared| {
            !shared.lease.is_referenced()
                && !shared.has_destructors()
                && self.leftovers(shared).is_some_and(|leftovers| shared.lease.is_empty(leftovers))
        };
        self.all.with(|all| {
            if all.iter().filter(|shared| !shared.lease.is_referenced()).count() <= MOST_SPARES {
                return Vec::new();
            }
            let surplus: Vec<_> =
                all.iter().rev().filter(is_spare).skip(MOST_SPARES).map(|shared| shared.serial).collect();
            all.retain(|shared| !surplus.contains(&shared.serial));
            surplus
        })
    }
}
