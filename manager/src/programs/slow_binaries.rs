//! Decides when to ask PoCL for a binary.
//!
//! Other drivers only copy a binary. PoCL first compiles every kernel of the program to machine code, even those
//! that are never launched. The caller waits for that, and nothing can interrupt it.

use crate::lock;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

/// A program with more kernels is usually a library, of which few are launched. Compiling them all can take minutes.
const MOST_KERNELS: usize = 8;
/// Roughly how long PoCL takes to compile a small kernel.
const TIME_PER_KERNEL: Duration = Duration::from_millis(250);
/// A process may spend a tenth of its running time on binaries that it did not ask for.
const TIME_SHARE_DIVISOR: u32 = 10;
/// However short a process is, it may spend this long on programs that an earlier process has also built.
const ALLOWANCE: Duration = Duration::from_secs(1);

pub(super) fn is_small(kernels: usize) -> bool {
    kernels <= MOST_KERNELS
}

/// Limits the time that an unmodified application spends waiting for binaries.
pub(super) struct Budget {
    start: Instant,
    /// The same moment by the wall clock, for comparing with the times of markers.
    start_date: SystemTime,
    spent: Mutex<Duration>,
}

impl Budget {
    pub fn new() -> Self {
        Self { start: Instant::now(), start_date: SystemTime::now(), spent: Mutex::default() }
    }

    /// Whether to fetch the binary of a program that was built before, at `first_built`.
    pub fn allows(&self, kernels: usize, first_built: SystemTime) -> bool {
        is_affordable(kernels, first_built < self.start_date, *lock(&self.spent), self.start.elapsed())
    }

    pub fn spend(&self, time: Duration) {
        *lock(&self.spent) += time;
    }
}

fn is_affordable(kernels: usize, is_from_earlier_run: bool, spent: Duration, elapsed: Duration) -> bool {
    if !is_small(kernels) {
        return false;
    }
    let is_within_share = spent + TIME_PER_KERNEL * kernels as u32 <= elapsed / TIME_SHARE_DIVISOR;
    is_within_share || is_from_earlier_run && spent < ALLOWANCE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_run_spends_a_tenth_and_a_later_one_a_second_more() {
        let seconds = Duration::from_secs;
        assert!(!is_affordable(1, false, seconds(0), seconds(2)));
        assert!(is_affordable(1, false, seconds(0), seconds(3)));
        assert!(!is_affordable(1, false, seconds(1), seconds(12)));
        assert!(is_affordable(8, true, seconds(0), seconds(0)));
        assert!(!is_affordable(1, true, seconds(1), seconds(2)));
        assert!(!is_affordable(9, true, seconds(0), seconds(3600)));
    }
}
