//! The names of the calls, and the routes that lead them on to a driver.
//!
//! A route is a table of next functions. A process can hold several loaders, each with its own chain of layers, and
//! several drivers that give out their own extension functions. Each gets a route. An entry point has no room for an extra
//! argument, so a set of entry points is compiled for each route, and their number is fixed.

use std::ffi::CStr;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};

use clmem_ledger::{Api, Attachment, Holder};
use clmem_manager::raw;
use clmem_os::heap::keep_for_good;
use clmem_runtime::process::ApiCall;
use opencl_sys::cl_icd::_cl_icd_dispatch;

/// When a call enters the pipeline. While an option such as `--check` or `--trace` inspects calls, every call does. A call
/// that does not enter it is only forwarded, and counted if it fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Hooking {
    Always,
    /// Once reuse has been switched on.
    ForReuse,
    /// Only while calls are inspected.
    IfInspected,
}

macro_rules! derive_ids {
    (core { $($core:ident $core_arguments:tt -> $core_result:ty => $core_hooking:ident: $core_operation:expr;)* }
     extensions { $($name:ident $arguments:tt -> $result:ty => $hooking:ident: $operation:expr;)* }) => {
        /// The slot of each core call in the ICD dispatch table.
        const SLOTS: &[usize] = &[$(offset_of!(_cl_icd_dispatch, $core) / size_of::<usize>(),)*];
        derive_ids!($($core $core_hooking)* $($name $hooking)*);
    };
    ($($name:ident $hooking:ident)*) => {
        #[allow(non_camel_case_types, reason = "OpenCL's own names")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum CallId { $($name,)* }

        impl CallId {
            pub const ALL: &[CallId] = &[$(CallId::$name,)*];

            fn name_with_nul(self) -> &'static str {
                match self { $(CallId::$name => concat!(stringify!($name), "\0"),)* }
            }

            pub fn named(name: &[u8]) -> Option<CallId> {
                match std::str::from_utf8(name).ok()? {
                    $(stringify!($name) => Some(CallId::$name),)*
                    _ => None,
                }
            }

            pub const fn hooking(self) -> Hooking {
                match self { $(CallId::$name => Hooking::$hooking,)* }
            }
        }
    };
}

crate::opencl_calls!(derive_ids);

impl CallId {
    pub fn name(self) -> &'static str {
        self.name_with_nul().trim_end_matches('\0')
    }

    pub fn c_name(self) -> &'static CStr {
        CStr::from_bytes_until_nul(self.name_with_nul().as_bytes()).unwrap_or_default()
    }

    /// Its slot in the ICD dispatch table, unless it is an extension.
    pub fn slot(self) -> Option<usize> {
        SLOTS.get(self as usize).copied()
    }

    fn core() -> impl Iterator<Item = (CallId, usize)> {
        CallId::ALL.iter().copied().zip(SLOTS.iter().copied())
    }
}

impl ApiCall for CallId {
    fn api(self) -> Api {
        Api::OpenCl
    }

    fn number(self) -> u32 {
        self as u32
    }

    fn name(self) -> &'static str {
        CallId::name(self)
    }
}

const LOADERS: Range<usize> = 0..8;
/// These routes are filled function by function, as the program looks the functions up.
const LOOKED_UP: Range<usize> = 8..12;
const MANAGER_OWN: usize = 12;
const MANAGER_CALLER: usize = 13;
const DEAD_END: usize = 14;
/// This number is no route. It stands for the library's exported symbols, which choose a route when they are called.
pub const EXPORTED: usize = 15;

pub const TABLE_SLOTS: usize = size_of::<_cl_icd_dispatch>() / size_of::<usize>();
/// An ICD dispatch table.
pub type Table = [usize; TABLE_SLOTS];

/// Gives the address of a route's entry point for a call. The entry points lie above the pipeline, so code inside the
/// pipeline that hands one out is given this function.
pub type EntryPoints = fn(&Route, CallId) -> usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The route only forwards. Its calls are counted further down, or not at all.
    Passing,
    Layer,
    Interposed,
    /// The route is interposed on a loader that may turn out to have clmem's layer too.
    Undecided,
}

#[repr(C)]
pub struct Route {
    /// True while the calls on this route are the program's own, and need counting and nothing else.
    is_fast: AtomicBool,
    mode: AtomicU8,
    is_filled: AtomicBool,
    /// Tells which loader or chain a route in `LOADERS` leads to. It is 0 while the route is free.
    key: AtomicUsize,
    next: [AtomicUsize; CallId::ALL.len()],
}

static ROUTES: [Route; EXPORTED] = [const { Route::unused() }; EXPORTED];
/// This route has no entry points of its own. It leads to those of another.
static ABOVE: Route = Route::unused();

impl Route {
    const fn unused() -> Route {
        Route {
            is_fast: AtomicBool::new(false),
            mode: AtomicU8::new(Mode::Passing as u8),
            is_filled: AtomicBool::new(false),
            key: AtomicUsize::new(0),
            next: [const { AtomicUsize::new(0) }; CallId::ALL.len()],
        }
    }

    #[inline(always)]
    pub fn numbered(number: usize) -> &'static Route {
        &ROUTES[number]
    }

    pub fn number(&self) -> usize {
        (std::ptr::from_ref(self).addr() - ROUTES.as_ptr().addr()) / size_of::<Route>()
    }

    /// The route on which every call fails.
    pub fn dead_end() -> &'static Route {
        &ROUTES[DEAD_END]
    }

    /// The manager's two routes. The first is for the references that it keeps, and the second for those that it hands
    /// to its caller.
    pub fn of_manager() -> [&'static Route; 2] {
        [&ROUTES[MANAGER_OWN], &ROUTES[MANAGER_CALLER]]
    }

    /// Whose references the calls on this route make and release.
    #[inline]
    pub fn holder(&self) -> Holder {
        if std::ptr::eq(self, &ROUTES[MANAGER_OWN]) { Holder::Manager } else { Holder::Program }
    }

    /// Whether the manager is handing a reference to the program, or taking one back.
    #[inline]
    pub fn is_hand_over(&self) -> bool {
        std::ptr::eq(self, &ROUTES[MANAGER_CALLER])
    }

    /// The address of the next function, or 0.
    #[inline(always)]
    pub fn next(&self, call: CallId) -> usize {
        self.next[call as usize].load(Ordering::Relaxed)
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        match self.mode.load(Ordering::Acquire) {
            0 => Mode::Passing,
            1 => Mode::Layer,
            2 => Mode::Interposed,
            _ => Mode::Undecided,
        }
    }

    pub fn set_mode(&self, mode: Mode) {
        self.mode.store(mode as u8, Ordering::Release);
    }

    pub fn is_counted(&self) -> bool {
        matches!(self.mode(), Mode::Layer | Mode::Interposed)
    }

    pub fn attachment(&self) -> Attachment {
        if self.mode() == Mode::Layer { Attachment::Layer } else { Attachment::Preload }
    }

    #[inline(always)]
    pub fn is_fast(&self) -> bool {
        self.is_fast.load(Ordering::Acquire)
    }

    /// Opens the fast path if `is_allowed`. That is asked again afterwards, in case `close_fast_paths` ran meanwhile.
    pub fn open_fast_path(&self, is_allowed: impl Fn() -> bool) {
        if !self.is_fast() && self.number() < MANAGER_OWN && is_allowed() {
            self.is_fast.store(true, Ordering::SeqCst);
            if !is_allowed() {
                self.is_fast.store(false, Ordering::SeqCst);
            }
        }
    }

    /// This takes no lock, so the child of a fork can call it.
    pub fn close_fast_paths() {
        ROUTES.iter().for_each(|route| route.is_fast.store(false, Ordering::SeqCst));
    }

    /// `next` gives the address of each call's next function, or 0 for one that is missing.
    pub fn fill(&self, mode: Mode, next: impl Fn(CallId) -> usize) {
        CallId::core().for_each(|(call, _)| self.next[call as usize].store(next(call), Ordering::Relaxed));
        // Only the first of several racing threads sets the mode, because it may have been decided since.
        let _ = self.mode.compare_exchange(Mode::Passing as u8, mode as u8, Ordering::Release, Ordering::Relaxed);
        self.is_filled.store(true, Ordering::Release);
    }

    pub fn is_filled(&self) -> bool {
        self.is_filled.load(Ordering::Acquire)
    }

    /// The route for `key`, which is filled if it is new. `None` when all routes are taken.
    pub fn for_loader(key: usize, mode: Mode, next: impl Fn(CallId) -> usize) -> Option<&'static Route> {
        let route = ROUTES[LOADERS].iter().find(|route| claim(&route.key, key))?;
        // Racing threads all fill in the same values, so none has to wait for another.
        if !route.is_filled() {
            route.fill(mode, next);
        }
        Some(route)
    }

    /// Whether `for_loader` has made the route for `key`.
    pub fn exists(key: usize) -> bool {
        ROUTES[LOADERS].iter().any(|route| route.key.load(Ordering::Acquire) == key)
    }

    /// A route that leads `call` to `function`, which the program has looked up. `None` if too many drivers have given
    /// out a function for that call.
    pub fn for_looked_up(call: CallId, function: usize) -> Option<&'static Route> {
        let route = ROUTES[LOOKED_UP].iter().find(|route| claim(&route.next[call as usize], function))?;
        route.set_mode(Mode::Interposed);
        Some(route)
    }

    /// Empties each route into a module that is being unloaded. Calls on such a route fail until it is filled again.
    pub fn close_all_into(module: &Range<usize>) {
        let leads_there = |route: &&Route| CallId::core().any(|(call, _)| module.contains(&route.next(call)));
        for route in ROUTES[LOADERS].iter().chain(Route::of_manager()).filter(leads_there) {
            route.is_fast.store(false, Ordering::SeqCst);
            route.set_mode(Mode::Passing);
            route.next.iter().for_each(|next| next.store(0, Ordering::Relaxed));
            route.is_filled.store(false, Ordering::Release);
            route.key.store(0, Ordering::Release);
        }
    }

    /// Whether any slot of a dispatch table leads into clmem's layer.
    pub fn is_layer_in(table: &Table, entry_points: EntryPoints) -> bool {
        let mut layers = ROUTES[LOADERS].iter().filter(|route| route.mode() == Mode::Layer);
        layers.any(|route| CallId::core().any(|(call, slot)| table[slot] == entry_points(route, call)))
    }

    /// A route that has all the core functions, for the calls that clmem makes itself.
    pub(super) fn for_own_calls(&'static self) -> &'static Route {
        if !LOOKED_UP.contains(&self.number()) {
            return self;
        }
        ROUTES[LOADERS].iter().find(|route| route.is_counted()).unwrap_or(self)
    }

    /// A route that leads to this one's entry points. Only one thread at a time may use such a route.
    pub(super) fn above(&self, entry_points: EntryPoints) -> &'static Route {
        ABOVE.fill(Mode::Passing, |call| if self.next(call) == 0 { 0 } else { entry_points(self, call) });
        &ABOVE
    }

    pub(super) fn set_next(&self, call: CallId, function: usize) {
        self.next[call as usize].store(function, Ordering::Relaxed);
    }

    /// This route's entry points, in the form in which the manager calls them.
    pub fn table_for_manager(&self, entry_points: EntryPoints) -> &'static raw::DispatchTable {
        let table = self.table([0; TABLE_SLOTS], |call| entry_points(self, call));
        // SAFETY: that struct is an array of nullable function pointers, and each slot holds its own call's entry point.
        unsafe { &*std::ptr::from_ref(table).cast() }
    }

    /// A dispatch table with the address that `entry` gives for each function that this route has. Any other slot stays
    /// as it is in `others`.
    pub fn table(&self, others: Table, entry: impl Fn(CallId) -> usize) -> &'static Table {
        Route::table_of_all(
            others,
            |call| if self.next(call) == 0 { others[SLOTS[call as usize]] } else { entry(call) },
        )
    }

    pub(super) fn table_of_all(mut others: Table, entry: impl Fn(CallId) -> usize) -> &'static Table {
        CallId::core().for_each(|(call, slot)| others[slot] = entry(call));
        keep_for_good(Box::new(others))
    }
}

/// Stores `value` if the word is 0. True if the word has that value now.
fn claim(word: &AtomicUsize, value: usize) -> bool {
    word.compare_exchange(0, value, Ordering::AcqRel, Ordering::Acquire).err().is_none_or(|other| other == value)
}
