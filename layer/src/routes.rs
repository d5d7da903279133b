//! A route is a table of next functions, with its own entry points.
//!
//! A process can hold several loaders, each with its own layer chain, and several drivers that give out
//! their own extension functions. An entry point has no room for an extra argument, so there is one
//! compiled for each route.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize, Ordering};

use clmem_ledger::{Attachment, Holder};
use opencl_sys::cl_icd::_cl_icd_dispatch;

use crate::abi::Status;
use crate::dispatch::{CallId, SLOTS};
use crate::linux::keep_for_good;
use crate::process::Process;

/// `CL_PLATFORM_NOT_FOUND_KHR`, for a call that nothing beneath clmem provides.
pub(crate) const NO_SUCH_FUNCTION: Status = -1001;

pub(crate) const LOADERS: std::ops::Range<usize> = 0..8;
/// Filled function by function, as the program looks them up.
const LOOKED_UP: std::ops::Range<usize> = 8..12;
/// For the references that the manager keeps, and for those that it hands to its caller.
pub(crate) const MANAGER_OWN: usize = 12;
pub(crate) const MANAGER_CALLER: usize = 13;
/// Leads nowhere: every call fails.
const DEAD_END: usize = 14;
/// Not a route: the library's exported symbols choose one when called.
pub const EXPORTED: usize = 15;

pub const TABLE_SLOTS: usize = size_of::<_cl_icd_dispatch>() / size_of::<usize>();
pub type Table = [usize; TABLE_SLOTS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Forwards only: these calls are counted further down, or not at all.
    Passing,
    Layer,
    Interposed,
    /// Interposed on a loader that may turn out to have the layer too.
    Undecided,
}

#[repr(C)]
pub struct Route {
    /// The process, while the program's calls on this route need counting and nothing else.
    plain: AtomicPtr<Process>,
    mode: AtomicU8,
    /// Tells which loader or chain a route in `LOADERS` leads to; 0 while it is free.
    key: AtomicUsize,
    ready: AtomicU8,
    next: [AtomicUsize; CallId::ALL.len()],
}

static ROUTES: [Route; EXPORTED] = [const { Route::unused() }; EXPORTED];

impl Route {
    const fn unused() -> Route {
        let next = [const { AtomicUsize::new(0) }; CallId::ALL.len()];
        Route {
            plain: AtomicPtr::new(null_mut()),
            mode: AtomicU8::new(Mode::Passing as u8),
            key: AtomicUsize::new(0),
            ready: AtomicU8::new(0),
            next,
        }
    }

    #[inline(always)]
    pub(crate) fn numbered(number: usize) -> &'static Route {
        &ROUTES[number]
    }

    pub(crate) fn dead_end() -> &'static Route {
        &ROUTES[DEAD_END]
    }

    fn number(&self) -> usize {
        (std::ptr::from_ref(self).addr() - ROUTES.as_ptr().addr()) / size_of::<Route>()
    }

    #[inline]
    pub(crate) fn next(&self, call: CallId) -> usize {
        self.next[call as usize].load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn mode(&self) -> Mode {
        match self.mode.load(Ordering::Acquire) {
            0 => Mode::Passing,
            1 => Mode::Layer,
            2 => Mode::Interposed,
            _ => Mode::Undecided,
        }
    }

    pub(crate) fn set_mode(&self, mode: Mode) {
        self.mode.store(mode as u8, Ordering::Release);
    }

    #[inline(always)]
    pub(crate) fn plain(&self) -> Option<&'static Process> {
        // SAFETY: null, or a process, which is never dropped.
        unsafe { self.plain.load(Ordering::Acquire).as_ref() }
    }

    /// For a route that counts, once the process has been told of it. Neither changes again, until the process
    /// stops or the route is closed.
    pub(crate) fn allow_plain_calls(&self, process: &'static Process) {
        if self.plain().is_some() || self.number() >= MANAGER_OWN {
            return;
        }
        self.plain.store(std::ptr::from_ref(process).cast_mut(), Ordering::SeqCst);
        if process.is_stopped() || !process.only_counts() {
            self.plain.store(null_mut(), Ordering::SeqCst);
        }
    }

    /// For a process that has just stopped, or has more to do from now on. It takes no lock, so the child of a fork can call it.
    pub(crate) fn end_plain_calls() {
        ROUTES.iter().for_each(|route| route.plain.store(null_mut(), Ordering::SeqCst));
    }

    pub(crate) fn attachment(&self) -> Attachment {
        if self.mode() == Mode::Layer { Attachment::Layer } else { Attachment::Preload }
    }

    #[inline]
    pub(crate) fn holder(&self) -> Holder {
        if std::ptr::eq(self, &ROUTES[MANAGER_OWN]) { Holder::Manager } else { Holder::Program }
    }

    /// Whether the manager is handing a reference to the program, or taking one back.
    #[inline]
    pub(crate) fn is_hand_over(&self) -> bool {
        std::ptr::eq(self, &ROUTES[MANAGER_CALLER])
    }

    /// `next` gives 0 for a function that is missing.
    pub(crate) fn fill(&self, mode: Mode, next: impl Fn(CallId) -> usize) {
        SLOTS.iter().for_each(|&(call, _)| self.next[call as usize].store(next(call), Ordering::Relaxed));
        // Only the first of several racing threads: the route may be decided, and plain, by now.
        let _ = self.mode.compare_exchange(Mode::Passing as u8, mode as u8, Ordering::Release, Ordering::Relaxed);
        self.ready.store(1, Ordering::Release);
    }

    /// The route for `key`, which is made if it is new. `None` when all are taken.
    pub(crate) fn for_loader(key: usize, mode: Mode, next: impl Fn(CallId) -> usize) -> Option<&'static Route> {
        ROUTES[LOADERS].iter().find(|route| {
            let is_ours = match route.key.compare_exchange(0, key, Ordering::AcqRel, Ordering::Acquire) {
                Ok(_) => true,
                Err(taken) => taken == key,
            };
            // Racing threads all fill in the same values, so none has to wait for another.
            if is_ours && !route.is_filled() {
                route.fill(mode, &next);
            }
            is_ours
        })
    }

    /// Whether `for_loader` has made the route for `key`.
    pub(crate) fn exists(key: usize) -> bool {
        ROUTES[LOADERS].iter().any(|route| route.key.load(Ordering::Acquire) == key)
    }

    pub(crate) fn is_filled(&self) -> bool {
        self.ready.load(Ordering::Acquire) != 0
    }

    /// Empties each route into a module that is being unloaded. Calls on it fail until it is filled again.
    pub(crate) fn close_all_into(module: &std::ops::Range<usize>) {
        let leads_there = |route: &&Route| SLOTS.iter().any(|&(call, _)| module.contains(&route.next(call)));
        for route in ROUTES[LOADERS].iter().chain(&ROUTES[MANAGER_OWN..=MANAGER_CALLER]).filter(leads_there) {
            route.plain.store(null_mut(), Ordering::SeqCst);
            route.set_mode(Mode::Passing);
            route.next.iter().for_each(|next| next.store(0, Ordering::Relaxed));
            route.ready.store(0, Ordering::Release);
            route.key.store(0, Ordering::Release);
        }
    }

    /// Whether any slot of a dispatch table leads into clmem's layer.
    pub(crate) fn is_layer_in(table: &Table) -> bool {
        let mut layers = ROUTES[LOADERS].iter().filter(|route| route.mode() == Mode::Layer);
        layers.any(|route| SLOTS.iter().any(|&(call, slot)| table[slot] == route.entry(call)))
    }

    /// A route beneath which clmem can make calls of its own without counting them.
    pub(crate) fn for_own_calls(&'static self) -> &'static Route {
        if !LOOKED_UP.contains(&self.number()) {
            return self;
        }
        let counts = |route: &&Route| matches!(route.mode(), Mode::Layer | Mode::Interposed);
        ROUTES[LOADERS].iter().find(counts).unwrap_or(self)
    }

    /// The address of this route's entry point for `call`.
    pub(crate) fn entry(&self, call: CallId) -> usize {
        macro_rules! by_number {
            ($($number:literal)*) => {
                match self.number() {
                    $($number => call.entry::<$number>(),)*
                    _ => 0,
                }
            };
        }
        by_number!(0 1 2 3 4 5 6 7 8 9 10 11 12 13)
    }

    /// This route's entry points as a dispatch table. `others` has the slots that clmem does not hook.
    pub(crate) fn table(&self, mut others: Table, hooks: impl Fn(CallId) -> bool) -> &'static Table {
        for &(call, slot) in SLOTS.iter().filter(|&&(call, _)| self.next(call) != 0) {
            others[slot] = if hooks(call) { self.entry(call) } else { self.next(call) };
        }
        keep_for_good(Box::new(others))
    }
}

/// An entry point that counts `call` and forwards it to `function`, unless too many drivers have given one.
pub(crate) fn wrap(call: CallId, function: usize) -> Option<usize> {
    let route = ROUTES[LOOKED_UP].iter().find(|route| {
        let taken = route.next[call as usize].compare_exchange(0, function, Ordering::AcqRel, Ordering::Acquire);
        taken.is_ok() || taken == Err(function)
    })?;
    route.set_mode(Mode::Interposed);
    Some(route.entry(call))
}
