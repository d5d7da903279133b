//! Asks the driver to say when it destroys a context, or memory that may outlive its release.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use clmem_ledger::{Blocker, Certainty, DestructorSlot, Kind, Known};
use clmem_runtime::boundary::guarded_heavy;
use clmem_runtime::process;
use opencl_sys::CL_MEM_REFERENCE_COUNT;

use crate::call::Call;
use crate::cl::{AnyHandle, Context, Handle, Mem, Subject};

const BUFFERS: u8 = 1;
const CONTEXTS: u8 = 2;
pub const NO_CALLBACK: &str = "the resident peak may be too low: some memory was released while commands were queued, and \
    clmem could not ask the driver to say when it freed that";

/// Which destructor callbacks are safe on each of the ledger's devices.
pub struct SafeCallbacks([AtomicU8; 256]);

impl SafeCallbacks {
    pub fn new() -> SafeCallbacks {
        SafeCallbacks([const { AtomicU8::new(0) }; 256])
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

    /// Returns the number for `Creation::destructor`, or 0.
    pub fn register_for_context(&self, call: Call, context: Context, device: u8) -> u32 {
        static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);
        let number = self.register(call, context, device, CONTEXTS);
        if number != 0 && !HAS_EXIT_HANDLER.swap(true, Relaxed) {
            clmem_os::process::at_exit(let_the_driver_finish);
        }
        number
    }

    pub fn register_for_memory(&self, call: Call, memory: Mem, context: Context) -> u32 {
        let device = call.ledger().lookup(Kind::Context, context.key()).map_or(0, |context| context.device);
        self.register(call, memory, device, BUFFERS)
    }

    /// Call it before the last release of memory. `blocker` becomes its `Lingering::blocker`.
    pub fn register_for_release(&self, call: Call, object: AnyHandle, known: &Known, blocker: Blocker) {
        let memory: Option<Mem> = object.typed().filter(|_| known.certainty != Certainty::Doubtful);
        let Some((memory, has_slot)) = memory.zip(call.ledger().lingering_risk(object.key(), known)) else { return };
        let number = if has_slot { 0 } else { self.register(call, memory, known.device, BUFFERS) };
        if has_slot || number != 0 {
            call.ledger().set_destructor(object.kind, object.key(), number, blocker);
        } else if call.driver().number::<u32>(Subject::Memory(memory), CL_MEM_REFERENCE_COUNT) > Some(1) {
            call.ledger().add_note(NO_CALLBACK);
        }
    }

    pub fn allows_callbacks(&self, device: u8) -> bool {
        self.0[usize::from(device)].load(Relaxed) & BUFFERS != 0
    }

    fn register<const KIND: usize>(&self, call: Call, object: Handle<KIND>, device: u8, what: u8) -> u32 {
        if self.0[usize::from(device)].load(Relaxed) & what == 0 {
            return 0;
        }
        let Some((number, slot)) = call.ledger().take_destructor_slot() else { return 0 };
        if call.driver().on_destroy(object, || note_destruction(slot)).is_ok() {
            return number;
        }
        slot.abandon();
        0
    }
}

pub fn note_destruction(slot: &'static DestructorSlot) {
    process::existing().inspect(|process| process.ledger.note_destruction(slot));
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
            let callbacks = SafeCallbacks::new();
            callbacks.learn(1, version);
            assert_eq!(callbacks.0[1].load(Relaxed), allowed, "{version}");
        }
    }
}
