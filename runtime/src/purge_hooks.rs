//! Purge hooks: functions that other libraries register, so that a purge clears their caches too.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use clmem_os::{fork, thread};

/// The hooks that the C ABI adds.
pub static HOOKS: Hooks = Hooks::new();

/// In a forked child, a lock may be held by a thread that no longer exists, so no hook can be added or removed.
#[derive(Debug)]
pub struct InForkedChild;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn check_not_forked() -> Result<(), InForkedChild> {
    if fork::is_child() { Err(InForkedChild) } else { Ok(()) }
}

/// Names a registered hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HookId(#[doc(hidden)] pub u64);

struct AddedHook {
    id: HookId,
    call: Box<dyn Fn(*mut c_void) -> bool + Send + Sync>,
    /// The threads that are running the hook now. If the hook starts a purge, that purge skips it.
    callers: Mutex<Vec<usize>>,
}

/// These need no ledger and no manager, so that a static constructor can add one without starting a driver.
#[derive(Default)]
pub struct Hooks(Mutex<Vec<Arc<AddedHook>>>);

impl Hooks {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// `call` gets the context that is being purged, or null for all. It returns false if it can never run again, as
    /// when its library has been unloaded, and is then removed.
    pub fn add(&self, call: impl Fn(*mut c_void) -> bool + Send + Sync + 'static) -> Result<HookId, InForkedChild> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        check_not_forked()?;
        let id = HookId(NEXT.fetch_add(1, Ordering::Relaxed));
        lock(&self.0).push(Arc::new(AddedHook { id, call: Box::new(call), callers: Mutex::default() }));
        Ok(id)
    }

    /// Returns whether there was such a hook.
    pub fn remove(&self, id: HookId) -> Result<bool, InForkedChild> {
        check_not_forked()?;
        let mut hooks = lock(&self.0);
        let removed = hooks.iter().position(|hook| hook.id == id).map(|at| hooks.remove(at));
        drop(hooks);
        Ok(removed.is_some())
    }

    /// Calls the hooks, and returns how many ran. A hook that is running on another thread is called here too. Skipping
    /// it could leave its cache full, and waiting for it could deadlock on one of the host's locks.
    pub fn call(&self, context: *mut c_void) -> u64 {
        let hooks = lock(&self.0).clone();
        let thread = thread::id();
        let mut called = 0;
        for hook in hooks {
            // An earlier hook may have removed this one.
            let registered = lock(&self.0).iter().any(|other| other.id == hook.id);
            if !registered || lock(&hook.callers).contains(&thread) {
                continue;
            }
            lock(&hook.callers).push(thread);
            if catch_unwind(AssertUnwindSafe(|| (hook.call)(context))).unwrap_or(true) {
                called += 1;
            } else {
                let _ = self.remove(hook.id);
            }
            lock(&hook.callers).retain(|&caller| caller != thread);
        }
        called
    }
}
