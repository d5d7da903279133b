//! The ways in. The runtime and most frameworks look the driver's functions up with `dlsym` and `cuGetProcAddress`. A module
//! that links the driver has its imports pointed at clmem, at the start or when the host first looks into it.
//!
//! A sanitizer or an allocator may call `dlsym` before anything is initialised, and most programs never load the driver. So
//! a look-up that does not concern the driver must neither allocate nor walk the list of modules.

use std::ffi::CString;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use clmem_os::modules::{
    DlsymFilter, Import, Library, LoadedModule, Lookup, Module, Role, SymbolProbe, loads_so_far, rebind_imports,
};
use clmem_report::settings::Settings;
use clmem_runtime::boundary::{guarded, guarded_heavy};
use clmem_runtime::copies::{is_interposing, is_primary};

use crate::api::{CallId, Driver};
use crate::entry;
use crate::pipeline::{Gap, add_gap};

/// The driver's other parts and NVIDIA's tools make calls of their own, which are not the program's.
const NOT_THE_PROGRAMS: [&str; 5] =
    ["libcuda.so", "libcudadebugger.", "libcupti.", "libnvidia-ml.", "libnvidia-opencl."];

static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// It is set by `--cuda=off`, and in a copy of the library that is not the first.
static IS_OFF: AtomicBool = AtomicBool::new(false);
static LINKS_DRIVER: SymbolProbe = SymbolProbe::new(c"cuInit");
static LOADS_REBOUND: AtomicU64 = AtomicU64::new(0);

/// Call it when the library has been loaded, and after a late start.
pub fn start() {
    if is_interposing() && is_primary() && !HAS_STARTED.swap(true, Relaxed) {
        rebind_new_modules();
    }
}

/// The driver that is loaded now, unless clmem is to leave it alone.
fn driver() -> Option<&'static Driver> {
    Driver::followed().filter(|driver| driver.is_loaded()).or_else(|| {
        let module = Module::with_role(Role::Cuda).into_iter().next()?;
        IS_OFF.store(!Settings::from_env().0.cuda || !is_primary(), Relaxed);
        if IS_OFF.load(Relaxed) { None } else { Driver::follow(module) }
    })
}

fn is_the_programs(module: &Module) -> bool {
    let path = module.name.to_string_lossy();
    let file = path.rsplit('/').next().unwrap_or_default();
    module.role != Role::Clmem && !NOT_THE_PROGRAMS.iter().any(|start| file.starts_with(start))
}

fn rebind_new_modules() {
    if LOADS_REBOUND.load(Relaxed) == loads_so_far() {
        return;
    }
    let was_followed = Driver::followed().is_some();
    let Some(driver) = driver() else { return };
    if !was_followed && driver.device_count().is_some() {
        add_gap(Gap::LateStart);
    }
    let interposed = interposed_calls(driver);
    if !interposed.is_empty() {
        add_gap(Gap::Interposer);
    }
    let choose = |image: LoadedModule, import: &Import, target: usize| {
        let call = CallId::with_symbol(import.name).filter(|&call| driver.function(call) != 0)?;
        let is_unbound = import.is_lazy && image.contains(target);
        let leads_to_driver =
            target == driver.function(call) || is_unbound && image.needs(Role::Cuda) && !interposed.contains(&call);
        (leads_to_driver && is_the_programs(&image)).then(|| entry::address(call))
    };
    // SAFETY: each import is replaced by the entry point with the same symbol, and `choose` opens no library.
    let done = unsafe { rebind_imports(LOADS_REBOUND.load(Relaxed), choose) };
    LOADS_REBOUND.fetch_max(done, Relaxed);
}

/// The calls for which an import may lead to some other library's interposer. Such an import has to stay as it is.
fn interposed_calls(driver: &Driver) -> Vec<CallId> {
    let mut users = Vec::new();
    Module::each(|image| users.extend(image.needs(Role::Cuda).then(|| Module::clone(&image))));
    let in_scope = |scope: Library| {
        let is_interposed = |call: &CallId| {
            let function = CString::new(call.symbol()).ok().and_then(|symbol| scope.symbol(&symbol));
            let owner = function.filter(|&function| !driver.module.contains(function)).and_then(Module::containing);
            // A program that is not position-independent stands for each function whose address it takes.
            owner.is_some_and(|owner| {
                owner.with_image(|image| image.has_import(call.symbol().as_bytes())) == Some(false)
            })
        };
        CallId::ALL.iter().copied().filter(is_interposed).collect::<Vec<_>>()
    };
    let of_users = users.iter().filter_map(|user| Library::hold(user, in_scope)).flatten();
    if users.is_empty() { Vec::new() } else { of_users.chain(in_scope(Library::GLOBAL)).collect() }
}

/// CUDA's part of clmem's `dlsym`. It gives an entry point to a program that looks up a function of the driver.
pub struct Dlsym;

impl DlsymFilter for Dlsym {
    fn answer(lookup: &Lookup) -> Option<usize> {
        if IS_OFF.load(Relaxed) {
            return None;
        }
        guarded(|| {
            if HAS_STARTED.load(Relaxed) && LINKS_DRIVER.succeeds(lookup) {
                guarded_heavy(rebind_new_modules);
            }
            let call = CallId::with_symbol(lookup.name()?.to_bytes())?;
            guarded_heavy(|| entry_point_for(lookup, call))?
        })?
    }
}

fn entry_point_for(lookup: &Lookup, call: CallId) -> Option<usize> {
    let function = lookup.next_answer()?;
    if Module::containing(lookup.caller).is_some_and(|caller| !is_the_programs(&caller)) {
        return None;
    }
    if function != driver()?.function(call) {
        add_gap(Gap::Interposer);
        return None;
    }
    Some(entry::address(call))
}
