//! Waiting for another thread, for a bounded time.
//!
//! A signal handler, a debugger or the scheduler can pause a thread while it holds a lock. Waiting for it could hang
//! the host program. So no call waits for more than a millisecond, and every caller has another way to go on.

use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

/// The longest that one call waits, for all of its locks together.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

/// What is left of one call's time to wait.
#[derive(Default)]
pub struct WaitBudget {
    attempts: u32,
    deadline: Option<Instant>,
    is_spent: bool,
}

impl WaitBudget {
    pub fn give_up(&mut self) {
        self.is_spent = true;
    }

    /// Waits for a moment. False if the time is up.
    #[cold]
    pub fn wait(&mut self) -> bool {
        self.attempts += 1;
        // A schedule under test must not depend on the clock.
        #[cfg(test)]
        if crate::tests::is_scheduled() {
            self.is_spent |= self.attempts > 3;
        }
        if self.is_spent {
            return false;
        }
        if self.attempts < 100 {
            std::hint::spin_loop();
            return true;
        }
        let now = Instant::now();
        if now >= *self.deadline.get_or_insert(now + LONGEST_WAIT) {
            self.is_spent = true;
        } else if self.attempts < 200 {
            std::thread::yield_now();
        } else {
            pause();
        }
        true
    }
}

/// Sleeps for 0.1 ms. `thread::sleep` would act on a pending `pthread_cancel` and abort the host, and this does not.
pub fn pause() {
    if let Ok(nothing) = Mutex::new(()).lock() {
        drop(Condvar::new().wait_timeout(nothing, Duration::from_micros(100)));
    }
}
