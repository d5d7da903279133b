//! Tracks whether a module is still loaded. Stack capture, context callbacks and purge hooks all rely on this.
//!
//! A MEX file that is cleared and called again usually returns to the same address, with fresh data and perhaps other
//! code. So an address does not identify a module, and each loading is tracked by itself. No lock is taken here, because
//! a stack can be captured in a signal handler or in the child of a fork.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::elf::Module;
use super::finalize;
use super::library::{Library, keep_own_code_loaded};

const FREE: usize = 0;
const CHANGING: usize = 1;

struct LoadingSlot {
    /// A hash of the module and the purpose, or `FREE` or `CHANGING`.
    key: AtomicUsize,
    /// Goes up each time that a loading ends.
    generation: AtomicU64,
    calls_in_progress: AtomicUsize,
    listener: AtomicPtr<fn()>,
}

static SLOTS: [LoadingSlot; 4096] = [const { LoadingSlot::unused() }; 4096];
/// No slot from this index on has ever been used.
static SLOTS_USED: AtomicUsize = AtomicUsize::new(0);
static NEVER_ENDS: LoadingSlot = LoadingSlot::unused();

impl LoadingSlot {
    const fn unused() -> LoadingSlot {
        LoadingSlot {
            key: AtomicUsize::new(FREE),
            generation: AtomicU64::new(0),
            calls_in_progress: AtomicUsize::new(0),
            listener: AtomicPtr::new(std::ptr::null_mut()),
        }
    }

    fn end(&self) {
        self.key.store(CHANGING, SeqCst);
        self.generation.fetch_add(1, SeqCst);
        // SAFETY: the pointer is null, or came from a static reference in `Loading::tell_at_end`.
        if let Some(listener) = unsafe { self.listener.swap(std::ptr::null_mut(), SeqCst).as_ref() } {
            listener();
        }
        // The wait is bounded, because a call may itself be waiting for the dynamic linker, which this thread holds.
        for _ in (0..2000).take_while(|_| self.calls_in_progress.load(SeqCst) != 0) {
            std::thread::sleep(Duration::from_millis(1));
        }
        // A call that left by `longjmp` never ends, and the slot's next module would wait for it too.
        if self.calls_in_progress.load(SeqCst) == 0 {
            self.key.store(FREE, SeqCst);
        }
    }
}

/// Why a loading is tracked. Each purpose registers an exit handler of its own at its first use. Handlers run newest
/// first, so a callback or a hook ends before the destructors of the statics that the module had made by then.
#[derive(Clone, Copy, Hash)]
pub enum Purpose {
    Stacks,
    Callbacks,
    Hooks,
}

/// The time from one `dlopen` of a module until it is unloaded, or until its exit handlers run.
#[derive(Clone, Copy)]
pub struct Loading {
    slot: &'static LoadingSlot,
    generation: u64,
}

impl Loading {
    pub const PERMANENT: Loading = Loading { slot: &NEVER_ENDS, generation: 0 };

    /// The module's present loading. `None` means that the module could be unloaded without notice.
    pub fn of(module: &Module, purpose: Purpose) -> Option<Loading> {
        if module.is_permanent() {
            return Some(Loading::PERMANENT);
        }
        // A module's last destructors can begin a loading that never ends. The name keeps another module that is given
        // the same address from inheriting it.
        let mut hasher = DefaultHasher::new();
        (module.span(), &module.name, purpose).hash(&mut hasher);
        let key = (hasher.finish() as usize).max(CHANGING + 1);
        for slot in &SLOTS[..SLOTS_USED.load(SeqCst)] {
            let generation = slot.generation.load(SeqCst);
            if slot.key.load(SeqCst) == key && slot.generation.load(SeqCst) == generation {
                return Some(Loading { slot, generation });
            }
        }
        if !module.with_image(|image| image.has_import(b"__cxa_finalize"))? {
            return None;
        }
        // Threads that race may each take a slot for one module, which does no harm.
        let at = SLOTS.iter().position(|slot| slot.key.compare_exchange(FREE, CHANGING, SeqCst, SeqCst).is_ok())?;
        SLOTS_USED.fetch_max(at + 1, SeqCst);
        let slot = &SLOTS[at];
        let loading = Loading { slot, generation: slot.generation.load(SeqCst) };
        slot.key.store(key, SeqCst);
        // If the handlers could be registered only in part, one may still run after the slot has been given up.
        let end = move |_| {
            if !loading.has_ended() {
                slot.end();
            }
        };
        if finalize::on_finalize(module, end) {
            return Some(loading);
        }
        slot.end();
        None
    }

    pub fn has_ended(self) -> bool {
        self.slot.generation.load(SeqCst) != self.generation
    }

    /// Has `listener` called when the loading ends. There is room for one listener.
    pub(crate) fn tell_at_end(self, listener: &'static fn()) {
        self.slot.listener.store(std::ptr::from_ref(listener).cast_mut(), SeqCst);
    }

    /// Runs `call` unless the loading has ended. An unload that begins meanwhile waits up to two seconds for it.
    ///
    /// This does not use the dynamic linker, so it can run on a driver's thread that an unloading module is waiting for.
    pub fn run<T>(self, call: impl FnOnce() -> T) -> Option<T> {
        struct RunningCall(&'static LoadingSlot);
        impl Drop for RunningCall {
            fn drop(&mut self) {
                self.0.calls_in_progress.fetch_sub(1, SeqCst);
            }
        }
        self.slot.calls_in_progress.fetch_add(1, SeqCst);
        let _in_progress = RunningCall(self.slot);
        (!self.has_ended()).then(call)
    }
}

/// The module that holds one of the host's functions, for calling that function much later.
pub struct CodeOwner {
    /// `None` for the program itself and for generated code.
    module: Option<Module>,
    loading: Option<Loading>,
}

impl CodeOwner {
    pub fn of(function: usize) -> CodeOwner {
        keep_own_code_loaded();
        let module = Module::containing(function).filter(|module| !module.name.is_empty());
        CodeOwner { loading: module.as_ref().and_then(|module| Loading::of(module, Purpose::Hooks)), module }
    }

    /// Runs `call` with the module held in memory for as long as that takes, or returns `None` if it has been unloaded.
    pub fn while_loaded<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let Some(module) = &self.module else { return Some(call()) };
        Library::hold(module, |_| {
            let is_same_loading = module.with_image(|_| ()).is_some() && !self.loading.is_some_and(Loading::has_ended);
            is_same_loading.then(call)
        })?
    }
}
