//! Asks the driver to say when it destroys a context or a large buffer.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use clmem_ledger::Kind;
use clmem_ledger::Watch;
use opencl_sys::CL_SUCCESS;

use super::Call;
use crate::abi::*;
use crate::boundary::sheltered;
use crate::dispatch::{Arguments, arguments};
use crate::{linux, process};

const BUFFERS: u8 = 1;
const CONTEXTS: u8 = 2;

/// What may be watched on each of the ledger's devices.
pub struct Watchable([AtomicU8; 256]);

impl Watchable {
    pub fn new() -> Watchable {
        Watchable([const { AtomicU8::new(0) }; 256])
    }

    /// `version` is the platform's, as in "OpenCL 3.0 PoCL 3.1".
    pub(super) fn learn(&self, device: u8, version: &str) {
        let major =
            |after: &str| version.split_once(after).and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
        let allowed = match major("OpenCL ") {
            // With a callback, a newer PoCL leaves the destruction to a thread of its own, which races with exit.
            _ if major("PoCL ") >= Some(6) => 0,
            // On NVIDIA a context that has a callback can hang the release that destroys it.
            _ if version.contains(" CUDA ") => BUFFERS,
            Some(3..) => BUFFERS | CONTEXTS,
            // An older driver's table ends early, and the loader would jump past its end.
            _ if version.starts_with("OpenCL 1.0") => 0,
            _ => BUFFERS,
        };
        self.0[usize::from(device)].store(if device == 0 { 0 } else { allowed }, Relaxed);
    }
}

/// The number for `Creation::watch`, or 0.
///
/// # Safety
/// The context is live.
pub(super) unsafe fn context(call: &Call, context: Context, device: u8) -> u32 {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    // SAFETY: the caller's promise.
    let number = watch(call, device, CONTEXTS, |callback, user_data| unsafe {
        arguments::clSetContextDestructorCallback { context, callback, user_data }.forward(call.driver().route())
    });
    if number != 0 && !REGISTERED.swap(true, Relaxed) {
        linux::before_earlier_exit_handlers(let_the_driver_finish);
    }
    number
}

/// # Safety
/// `memobj` is live.
#[cold]
pub(super) unsafe fn buffer(call: &Call, memobj: Mem, context: Context) -> u32 {
    let device = call.ledger().lookup(Kind::Context, context.0).map_or(0, |context| context.device);
    // SAFETY: the caller's promise.
    watch(call, device, BUFFERS, |callback, user_data| unsafe {
        arguments::clSetMemObjectDestructorCallback { memobj, callback, user_data }.forward(call.driver().route())
    })
}

fn watch(call: &Call, device: u8, what: u8, register: impl FnOnce(Pointer, Pointer) -> Status) -> u32 {
    extern "C" fn destroyed(_handle: u64, watch: &'static Watch) {
        watch.destroyed();
    }
    let is_allowed = call.process.watchable.0[usize::from(device)].load(Relaxed) & what != 0;
    let Some((number, watch)) = is_allowed.then(|| call.ledger().watch()).flatten() else { return 0 };
    if register(destroyed as Pointer, std::ptr::from_ref(watch).cast_mut().cast()) == CL_SUCCESS {
        return number;
    }
    watch.abandon();
    0
}

/// A driver's own threads can hold a context for a moment after `clFinish`. Only one that outlasts this wait
/// is held against the driver.
extern "C" fn let_the_driver_finish(_: c_int, _: *mut c_void) {
    sheltered(|| {
        let Some(process) = process::existing() else { return };
        let now = process.clock.micros();
        for _ in (0..200).take_while(|_| process.ledger.awaits_a_context()) {
            std::thread::sleep(Duration::from_millis(1));
        }
        process.ledger.mark_settled(now);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_drivers_that_it_cannot_harm_are_watched() {
        for (version, allowed) in [
            ("OpenCL 3.0 PoCL 3.1+debian  Linux", BUFFERS | CONTEXTS),
            ("OpenCL 3.0 CUDA 13.0.97", BUFFERS),
            ("OpenCL 3.0 PoCL 7.1  Linux", 0),
            ("OpenCL 1.2 Mesa", BUFFERS),
            ("OpenCL 1.0 FPGA", 0),
        ] {
            let watchable = Watchable::new();
            watchable.learn(1, version);
            assert_eq!(watchable.0[1].load(Relaxed), allowed, "{version}");
        }
    }
}
