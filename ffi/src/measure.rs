//! What one stretch of a program did: a test, a notebook's cell, or whatever lies between two snapshots.

use std::ffi::c_char;

use clmem_os::thread::ThreadText;
use clmem_report::{Allowance, settings};

use crate::errors::{CLMEM_ERROR_ARGUMENT, CLMEM_ERROR_STATE, Error, process, text_argument};

static MEASURED: ThreadText = ThreadText::empty();
static DIFFERENCE: ThreadText = ThreadText::empty();

fn bad_argument(cause: impl Into<String>) -> Error {
    Error::new(CLMEM_ERROR_ARGUMENT, cause)
}

exports! {
    /// Begins to measure what the process allocates. It opens the scope `name`, which also applies to every thread that
    /// has no scope of its own. The measurement fails if it passes `max_peak`, such as "4M" or "off", or if it leaves
    /// objects behind and `may_leak` is 0.
    fn clmem_measure_begin(name: *const c_char, max_peak: *const c_char, may_leak: u32) -> i32 {
        // SAFETY: the header asks for C strings, and null is refused.
        let (name, max_peak) = unsafe { (text_argument(name, "name")?, text_argument(max_peak, "max_peak")?) };
        if name.is_empty() {
            return Err(bad_argument("a measurement's name cannot be empty"));
        }
        let allowance = Allowance { peak_bytes: settings::limit(max_peak).map_err(bad_argument)?, leaks: may_leak != 0 };
        process()?.begin_measurement(name, allowance).map_err(|cause| Error::new(CLMEM_ERROR_STATE, cause))
    }

    /// Pauses the latest measurement, or resumes it if `is_paused` is 0. What is made during a pause, such as a test's
    /// fixture, does not count. What is released during one is not left behind.
    fn clmem_measure_pause(is_paused: u32) -> i32 {
        process()?.pause_measurement(is_paused != 0).map_err(|cause| Error::new(CLMEM_ERROR_STATE, cause))
    }

    /// Gives the number of live objects that were made in this thread's latest measurement. If that is 0, a script need not
    /// collect its garbage before clmem_measure_end.
    fn clmem_measure_left(count: *mut u64) -> i32 {
        let left = process()?.left_by_measurement().map_err(|cause| Error::new(CLMEM_ERROR_STATE, cause))?;
        // SAFETY: the header asks for room for one number, and null is refused.
        *unsafe { count.as_mut() }.ok_or_else(|| bad_argument("count is null"))? = left as u64;
        Ok(())
    }

    /// Ends this thread's latest measurement, and gives its answer as JSON, or "" after an error. Valid until this
    /// thread ends another.
    /// Its fields are `passed`, `seconds`, `peak_bytes`, `left`, `cached`, `summary`, `message` and `html`. After
    /// clmem_find_holders, each row of `left` has its `holder`.
    fn clmem_measure_end() -> *const c_char {
        let answer = process()?.end_measurement().map_err(|cause| Error::new(CLMEM_ERROR_STATE, cause))?;
        Ok(MEASURED.replace(&answer))
    }

    /// For Python: finds what keeps the script's objects alive, so that the next clmem_measure_end or clmem_watch_end
    /// can name it. It does nothing unless the calling thread has the GIL, and takes two seconds at most.
    fn clmem_find_holders() -> i32 {
        process()?.look_now();
        Ok(())
    }

    /// What changed between two results of clmem_snapshot_json, as JSON, or "" after an error. Valid until this thread
    /// calls it again.
    fn clmem_diff_json(before: *const c_char, after: *const c_char) -> *const c_char {
        // SAFETY: the header asks for C strings, and null is refused.
        let (before, after) = unsafe { (text_argument(before, "before")?, text_argument(after, "after")?) };
        Ok(DIFFERENCE.replace(&process()?.difference(before, after).map_err(bad_argument)?))
    }
}
