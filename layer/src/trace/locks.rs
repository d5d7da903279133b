//! The tracer's locks, and each thread's own state.
//!
//! A signal handler that calls OpenCL or `exit` can interrupt a lock's holder, so the tracer stands aside
//! on a thread that `is_busy`.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};

pub struct Local {
    locks_held: Cell<u32>,
    /// The address of the sink that gave this thread its number, and that number.
    pub numbered: Cell<(usize, u64)>,
    /// The size of the buffer that is about to be recycled.
    pub recycled_bytes: Cell<u64>,
    pub is_starting_nvtx: Cell<bool>,
}

thread_local! {
    pub static LOCAL: Local = const {
        Local {
            locks_held: Cell::new(0),
            numbered: Cell::new((0, 0)),
            recycled_bytes: Cell::new(0),
            is_starting_nvtx: Cell::new(false),
        }
    };
}

#[inline]
pub fn is_busy() -> bool {
    LOCAL.with(|local| local.locks_held.get() != 0)
}

#[derive(Default)]
pub struct Locked<T>(Mutex<T>);

impl<T> Locked<T> {
    pub fn new(value: T) -> Self {
        Locked(Mutex::new(value))
    }

    /// `work` calls neither the driver nor the host.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        struct Busy<'a>(&'a Cell<u32>);
        impl Drop for Busy<'_> {
            fn drop(&mut self) {
                self.0.set(self.0.get() - 1);
            }
        }
        LOCAL.with(|local| {
            local.locks_held.set(local.locks_held.get() + 1);
            let _busy = Busy(&local.locks_held);
            work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
        })
    }
}
