//! An *alias* is a handle of clmem's that stands for a real context. Each request under `--reuse` gets one of its own.
//!
//! A driver would crash on it. clmem's entry points put the real context in its place, and there are two nets behind them:
//! - Like any OpenCL object, an alias begins with a dispatch table. That leads a loader's call back to clmem.
//! - An extension function that clmem does not know is handed out inside a wrapper.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

use clmem_os::heap::keep_for_good;
use clmem_runtime::sync::StaticRef;
use zerocopy::FromZeros;

use super::route::{EXPORTED, EntryPoints, Route, TABLE_SLOTS, Table};
use super::types::Context;

/// How many aliases there can be at once. Only the pages that are used take memory.
pub const MOST_ALIASES: usize = 1 << 20;

#[derive(FromZeros)]
#[repr(C)]
struct Slot {
    table: AtomicUsize,
    real: AtomicU64,
}

/// All aliases lie side by side, so any word can be tested for being one without a lock.
static SLOTS: StaticRef<[Slot; MOST_ALIASES]> = StaticRef::empty();
static SLOTS_USED: AtomicUsize = AtomicUsize::new(0);
static DOUBT: OnceLock<&'static str> = OnceLock::new();

/// Whether this process, or one that it was forked from, may have given out an alias.
#[inline(always)]
pub fn may_exist() -> bool {
    SLOTS.get().is_some()
}

/// The context that an alias stands for, or last stood for. `None` for any other word.
#[inline]
pub fn real_of(handle: u64) -> Option<Context> {
    let slots = SLOTS.get()?;
    let offset = (handle as usize).wrapping_sub(slots.as_ptr().addr());
    let slot = slots.get(offset / size_of::<Slot>()).filter(|_| offset.is_multiple_of(size_of::<Slot>()))?;
    // SAFETY: `make` stored a context, which lives for as long as the program may use its alias.
    unsafe { Context::new(slot.real.load(Acquire) as _) }.non_null()
}

/// Whether any alias stands for this context, or last stood for it.
pub fn has_stood_for(real: u64) -> bool {
    let reals = SLOTS.get().into_iter().flatten().map(|slot| slot.real.load(Acquire));
    reals.take(SLOTS_USED.load(Acquire)).any(|it| it == real)
}

/// Notes a reason why an alias might reach a driver, or be told from a real context. Later requests get real ones.
/// Returns whether there may be aliases already.
pub fn add_doubt(reason: &'static str) -> bool {
    let _ = DOUBT.set(reason);
    fence(SeqCst);
    may_exist()
}

/// An error is the reason why no alias can be made.
pub fn prepare() -> Result<(), &'static str> {
    let check = || DOUBT.get().map_or(Ok(()), |reason| Err(*reason));
    check()?;
    if !may_exist() {
        SLOTS.set_if_empty(keep_for_good(FromZeros::new_box_zeroed().map_err(|_| "too-many")?));
    }
    // Either this sees a doubt that comes just now, or its thread sees that there may be aliases.
    fence(SeqCst);
    check()
}

/// Makes the alias that has this number. If a loader dispatches a call on it, that comes to `route`.
pub fn make(number: usize, real: Context, route: &'static Route, entry_points: EntryPoints) -> Option<Context> {
    static TABLES: [StaticRef<Table>; EXPORTED] = [const { StaticRef::empty() }; _];
    let (slot, table) = (SLOTS.get()?.get(number)?, TABLES.get(route.number())?);
    if table.get().is_none() {
        // A route that is empty now may be filled again, for another loader, so the table has every call.
        table.set_if_empty(Route::table_of_all([0; TABLE_SLOTS], |call| entry_points(route, call)));
    }
    slot.table.store(table.get()?.as_ptr().expose_provenance(), Relaxed);
    slot.real.store(real.raw(), Release);
    SLOTS_USED.fetch_max(number + 1, AcqRel);
    // SAFETY: clmem's entry points keep it from the driver.
    Some(unsafe { Context::new(std::ptr::from_ref(slot).cast_mut().cast()) })
}

/// An entry point that has the real context in the place of any alias among its first arguments, and goes on to a
/// function whose signature clmem does not know. `None` if there are too many such functions.
///
/// OpenCL's functions take at most 16 arguments, each in one word, and return one word. So passing on 18 words serves any.
/// Those past the real ones come from the caller's frame, and are never looked at.
pub fn wrap(function: usize) -> Option<usize> {
    static FUNCTIONS: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; _];

    macro_rules! define_wrapper {
        ($($first:ident)*; $($rest:ident)*) => {
            unsafe extern "C-unwind" fn wrapper<const AT: usize>($($first: u64,)* $($rest: u64,)*) -> u64 {
                type Unknown = unsafe extern "C-unwind" fn($($first: u64,)* $($rest: u64,)*) -> u64;
                $(let $first = real_of($first).map_or($first, Context::raw);)*
                // SAFETY: this wrapper was handed out only once its function had been stored. The arguments are the program's.
                unsafe { std::mem::transmute::<usize, Unknown>(FUNCTIONS[AT].load(Acquire))($($first,)* $($rest,)*) }
            }
        };
    }
    define_wrapper!(a b c d; e f g h i j k l m n o p q r);

    macro_rules! wrappers {
        ($($digit:literal)*) => { wrappers!([$($digit)*] [$($digit)*]) };
        ([$($high:literal)*] $lows:tt) => { [$(wrappers!($high, $lows),)*] };
        ($high:literal, [$($low:literal)*]) => { [$(wrapper::<{ 16 * $high + $low }> as *const () as usize,)*] };
    }
    let claim = |place: &AtomicUsize| {
        place.compare_exchange(0, function, AcqRel, Acquire).err().is_none_or(|it| it == function)
    };
    let at = FUNCTIONS.iter().position(claim)?;
    Some(wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)[at / 16][at % 16])
}
