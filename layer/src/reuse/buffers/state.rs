//! What the reuse of buffers remembers between calls.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use clmem_ledger::{Certainty, Key, Kind, Known};
use clmem_manager::raw::Released;
use clmem_report::settings::Settings;
use clmem_runtime::process::Process;
use clmem_runtime::sync::Locked;

use super::order::{Garbage, Order};
use crate::cl::{AnyHandle, EntryPoints};
use crate::managed;
use crate::objects::Objects;
use crate::state::LayerState;

/// The counter of the reason why a buffer is not taken from the pool, or is not kept in it.
pub type Reason = &'static str;

pub struct Buffers {
    pub(super) process: &'static Process,
    pub(super) objects: &'static Objects,
    entry_points: EntryPoints,
    order: Locked<Order>,
    /// From now on, a command can wait for the host in a way that clmem cannot
    /// follow. Or the program has event callbacks, inside which a driver may deadlock on a marker.
    pub(super) has_hidden_waits: AtomicBool,
    /// Commands can reach a queue without clmem knowing which memory or which queue they use.
    pub(super) has_unseen_commands: AtomicBool,
    /// The most bytes that the program itself has held, without the pool's.
    pub(super) own_peak: AtomicU64,
    /// For each of the ledger's devices, its size or the reason against pooling on it.
    pub(super) devices: [OnceLock<Result<u64, Reason>>; 256],
    /// The ledger's site for what waits in the pool.
    pub(super) site: OnceLock<u32>,
    pool_size: OnceLock<Option<u64>>,
}

impl Buffers {
    pub fn new(state: &'static LayerState, entry_points: EntryPoints) -> Buffers {
        Buffers {
            process: state.process,
            objects: &state.objects,
            entry_points,
            order: Locked::default(),
            has_hidden_waits: AtomicBool::new(false),
            has_unseen_commands: AtomicBool::new(false),
            own_peak: AtomicU64::new(0),
            devices: [const { OnceLock::new() }; 256],
            site: OnceLock::new(),
            pool_size: OnceLock::new(),
        }
    }

    /// The pool, if anything has needed the manager.
    pub fn pool(&self) -> Option<&'static Released> {
        managed::existing().ok()?.map(|manager| manager.released())
    }

    pub(super) fn pool_or_new(&self) -> Option<&'static Released> {
        managed::get(self.entry_points).ok().map(|manager| manager.released())
    }

    /// The variable is read when it is first needed, as the manager's are.
    pub(super) fn pool_size(&self) -> Option<u64> {
        *self.pool_size.get_or_init(|| Settings::from_env().0.pool_size)
    }

    /// What `work` puts into the garbage is dropped once the lock has been released.
    pub(super) fn with_order<T>(&self, work: impl FnOnce(&mut Order, &mut Garbage) -> T) -> T {
        let mut garbage = Garbage::new();
        self.order.with(|order| work(order, &mut garbage))
    }

    /// Whether a user event may be unset. The table of objects also has those from before reuse was switched on.
    pub(super) fn has_user_events(&self, order: &Order) -> bool {
        order.has_user_events() || self.objects.user_events.has_any()
    }

    pub(super) fn may_hold_commands(&self, order: &Order) -> bool {
        self.has_hidden_waits.load(SeqCst) || self.has_user_events(order)
    }

    /// What the ledger knows of an object, if that is up to date.
    pub(super) fn known(&self, object: impl Into<AnyHandle>) -> Option<Known> {
        let (kind, handle): (Kind, u64) = object.into().pair();
        let known = self.process.ledger.lookup(kind, Key::opencl(handle))?;
        (known.certainty != Certainty::Doubtful && !self.process.switches.is_stopped()).then_some(known)
    }

    /// Whether the program or the manager is sure to have a reference to an object.
    pub(super) fn is_held(&self, object: impl Into<AnyHandle>) -> bool {
        self.known(object).is_some_and(|known| known.refs + known.kept > 0)
    }
}
