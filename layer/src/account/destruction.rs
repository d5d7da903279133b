//! Asks the driver to say when it destroys a context, or memory that may outlive its release.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use clmem_ledger::{Certainty, Holdup, Kind, Known, Watch};
use clmem_runtime::boundary::guarded_heavy;
use clmem_runtime::process;
use opencl_sys::CL_MEM_REFERENCE_COUNT;

use crate::call::Call;
use crate::cl::{AnyHandle, Context, Handle, Mem, Subject};

const BUFFERS: u8 = 1;
const CONTEXTS: u8 = 2;
pub const CANNOT_WATCH: &str = "the resident peak may be too low: some memory was released while commands were queued, and \
    clmem could not ask the driver to say when it freed that";

/// What may be watched on each of the ledger's devices.
pub struct Watchable([AtomicU8; 256]);

impl Watchable {
    pub fn new() -> Watchable {
        Watchable([const { AtomicU8::new(0) }; 256])
    }

    /// `version` is the platform's, as in "OpenCL 3.0 PoCL 3.1".
    pub fn learn(&self, device: u8, version: &str) {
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

    /// Returns the number for `Creation::watch`, or 0.
    pub fn watch_context(&self, call: Call, context: Context, device: u8) -> u32 {
        static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);
        let number = self.watch(call, context, device, CONTEXTS);
        if number != 0 && !HAS_EXIT_HANDLER.swap(true, Relaxed) {
            clmem_os::process::at_exit(let_the_driver_finish);
        }
        number
    }

    pub fn watch_memory(&self, call: Call, memory: Mem, context: Context) -> u32 {
        let device = call.ledger().lookup(Kind::Context, context.raw()).map_or(0, |context| context.device);
        self.watch(call, memory, device, BUFFERS)
    }

    /// Call it before the last release of memory. `behind` becomes its `Lingering::behind`.
    pub fn watch_release(&self, call: Call, object: AnyHandle, known: &Known, behind: Holdup) {
        let memory: Option<Mem> = object.typed().filter(|_| known.certainty != Certainty::Doubtful);
        let Some((memory, has_watch)) = memory.zip(call.ledger().lingering_risk(object.raw, known)) else { return };
        let number = if has_watch { 0 } else { self.watch(call, memory, known.device, BUFFERS) };
        if has_watch || number != 0 {
            call.ledger().set_watch(object.kind, object.raw, number, behind);
        } else if call.driver().number::<u32>(Subject::Memory(memory), CL_MEM_REFERENCE_COUNT) > Some(1) {
            call.ledger().add_note(CANNOT_WATCH);
        }
    }

    pub fn allows_callbacks(&self, device: u8) -> bool {
        self.0[usize::from(device)].load(Relaxed) & BUFFERS != 0
    }

    fn watch<const KIND: usize>(&self, call: Call, object: Handle<KIND>, device: u8, what: u8) -> u32 {
        if self.0[usize::from(device)].load(Relaxed) & what == 0 {
            return 0;
        }
        let Some((number, watch)) = call.ledger().watch() else { return 0 };
        if call.driver().on_destroy(object, || note_destruction(watch)).is_ok() {
            return number;
        }
        watch.abandon();
        0
    }
}

pub fn note_destruction(watch: &'static Watch) {
    process::existing().inspect(|process| process.ledger.note_destruction(watch));
}

/// A driver's own threads can hold a context for a moment after `clFinish`. Only one that outlasts this wait
/// is held against the driver.
fn let_the_driver_finish(_status: i32) {
    guarded_heavy(|| {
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
