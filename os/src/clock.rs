//! Time since a starting point, with a cheap variant for calls that are made millions of times.

pub struct Clock {
    start: u64,
}

impl Clock {
    pub fn start() -> Clock {
        Clock { start: micros(libc::CLOCK_MONOTONIC_COARSE) }
    }

    #[inline]
    pub fn micros(&self) -> u64 {
        micros(libc::CLOCK_MONOTONIC).saturating_sub(self.start)
    }

    /// This is several times cheaper than `micros`, and up to one scheduler tick behind it.
    #[inline]
    pub fn coarse_micros(&self) -> u64 {
        micros(libc::CLOCK_MONOTONIC_COARSE).saturating_sub(self.start)
    }
}

#[inline]
fn micros(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * 1_000_000 + u64::from(time.tv_nsec as u32 / 1000)
}
