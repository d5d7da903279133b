//! The functions that the program gets in the place of the driver's. None is exported, so a program that looks for CUDA
//! finds it only where there is a driver.

use clmem_ledger::Kind;
use clmem_os::modules::{self, LoadedModule};
use clmem_runtime::boundary::guarded_heavy;

use crate::api::Operation::{
    AttachContext, BeginCapture, Copy, CopyBatch, Create, CreateContext, DestroyContext, DestroyPool, DetachContext,
    Expose, Free, FreeInOrder, GetPool, LaunchGraph, LaunchOthers, Load, LookUp, Map, MemoryInfo, Name, Other, Pop,
    Push, Register, ReleasePrimary, ResetPrimary, RetainPhysical, RetainPrimary, SetCurrent, SetLimit, Uncounted,
    Unmap,
};
use crate::api::*;
use crate::pipeline;
use crate::trace::Arguments;

const NOT_INITIALIZED: Status = 3;

macro_rules! entry_point {
    ($name:ident ($($argument:ident: $type:ty),*) $operation:expr) => {
        #[allow(non_snake_case, reason = "its name in C")]
        unsafe extern "C-unwind" fn $name<const DRIVER: usize>($($argument: $type),*) -> Status {
            /// The entry points of all drivers share this. The driver comes last, so that most of them can jump here.
            #[inline(never)]
            unsafe extern "C-unwind" fn on_driver($($argument: $type,)* driver: &'static Driver) -> Status {
                // SAFETY: an entry point is given out only in the place of the driver's function with this symbol, which has
                // this signature. The arguments are the program's own.
                let forward = || unsafe {
                    std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($type),*) -> Status>(driver.function(CallId::$name))($($argument),*)
                };
                run(CallId::$name, driver, #[inline(always)] || $operation, &|_visit| { $(_visit(stringify!($argument), $argument.value());)* }, forward)
            }
            // SAFETY: these are the program's arguments.
            Driver::numbered(DRIVER).map_or(NOT_INITIALIZED, |driver| unsafe { on_driver($($argument,)* driver) })
        }
    };
}

macro_rules! entry_points {
    ($($($name:ident)|+ ($($arguments:tt)*) => $operation:expr;)*) => {
        $(entry_points!(@row $($name)+ ($($arguments)*) $operation);)*

        fn address_for<const DRIVER: usize>(call: CallId) -> usize {
            match call { $($(CallId::$name => $name::<DRIVER> as *const () as usize,)+)* }
        }
    };
    (@row $name:ident $($others:ident)* ($($arguments:tt)*) $operation:expr) => {
        entry_point!($name ($($arguments)*) $operation);
        entry_points!(@row $($others)* ($($arguments)*) $operation);
    };
    (@row ($($arguments:tt)*) $operation:expr) => {};
}

cuda_calls!(entry_points);

/// The entry point that stands in for a driver's function.
pub fn address(driver: &Driver, call: CallId) -> usize {
    let by_number: [fn(CallId) -> usize; MOST_DRIVERS] =
        [address_for::<0>, address_for::<1>, address_for::<2>, address_for::<3>];
    by_number[driver.number](call)
}

#[inline(always)]
fn run(
    id: CallId,
    driver: &'static Driver,
    operation: impl Fn() -> Operation,
    arguments: Arguments,
    forward: impl Fn() -> Status,
) -> Status {
    let LookUp(name, found) = operation() else { return pipeline::run(id, driver, operation, arguments, forward) };
    // Looking a function up is not yet using CUDA, so it begins no accounts.
    let status = forward();
    if status == SUCCESS {
        guarded_heavy(|| answer_look_up(driver, name, found));
    }
    status
}

/// `cuGetProcAddress` chooses a version of the function, and gives the address that the driver exports for it. So the address
/// tells which version that was, and clmem never takes a newer one for one whose arguments it knows.
fn answer_look_up(driver: &Driver, name: Text, found: Out) {
    let (name, function) = (name.get().unwrap_or_default().to_string_lossy(), found.get() as usize);
    let versions = || CallId::ALL.iter().copied().filter(|call| function != 0 && call.name() == name);
    let entry_point =
        |driver: &Driver| Some(address(driver, versions().find(|&call| driver.function(call) == function)?));
    // A driver that only forwards gives out the functions of the one behind it.
    let ask_owner = |owner: LoadedModule| {
        let is_symbol = |symbol: &str| owner.export(symbol) == Some(function);
        if versions().any(|call| is_symbol(call.symbol())) {
            return entry_point(Driver::follow(owner)?);
        }
        // The symbol without a suffix is the first version, which clmem leaves out only if no 64-bit program can use it.
        is_symbol(&name).then_some(function)
    };
    if versions().next().is_none() {
        return;
    }
    match entry_point(driver).or_else(|| modules::Module::containing(function)?.with_image(ask_owner)?) {
        Some(answer) => found.set(answer as u64),
        None => pipeline::note_gap(&format!(
            "partial: the CUDA driver has a version of {name} that clmem does not know, and does not count"
        )),
    }
}
