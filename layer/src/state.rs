//! What all stages share: the runtime's `Process`, and what only OpenCL needs beside it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};

use clmem_ledger::Attachment;
use clmem_runtime::process::Process;

use crate::cl::Route;
use crate::objects::Objects;

static FORKED_FROM_OPENCL: AtomicBool = AtomicBool::new(false);

/// True in a forked child whose parent had made OpenCL calls.
pub fn was_forked_from_opencl() -> bool {
    FORKED_FROM_OPENCL.load(Relaxed)
}

pub struct LayerState {
    pub process: &'static Process,
    pub objects: Objects,
    /// An option that was given at the start looks at every call.
    has_inspecting_option: bool,
    /// The highest `Attachment` by which a call has come.
    attachment: AtomicU8,
    sees_every_call: AtomicBool,
}

impl LayerState {
    pub fn new(process: &'static Process, has_inspecting_option: bool) -> LayerState {
        LayerState {
            process,
            objects: Objects::default(),
            has_inspecting_option,
            attachment: AtomicU8::new(0),
            sees_every_call: AtomicBool::new(false),
        }
    }

    /// Whether a stage looks at every call, including those that change no count.
    #[inline]
    pub fn is_inspecting(&self) -> bool {
        self.has_inspecting_option || self.objects.reclaimed.has_any()
    }

    /// Whether the program's calls need counting and nothing else.
    pub fn only_counts(&self) -> bool {
        let Process { switches, settings, .. } = self.process;
        let has_more_to_do = self.is_inspecting() || self.sees_every_call.load(SeqCst);
        !switches.is_stopped() && !has_more_to_do && switches.limit().is_none() && !settings.usage
    }

    /// From now on every call enters the pipeline, even if no stage looks at it.
    pub fn see_every_call(&self) {
        self.sees_every_call.store(true, SeqCst);
        Route::close_fast_paths();
    }

    pub fn note_call(&self, way: Attachment) {
        self.process.ledger.saw_call(way);
        self.attachment.fetch_max(way as u8, Relaxed);
    }

    #[inline]
    pub fn has_seen_call(&self, way: Attachment) -> bool {
        self.attachment.load(Relaxed) >= way as u8
    }

    /// Call it in the child of a fork.
    pub fn disown(&self) {
        FORKED_FROM_OPENCL.fetch_or(self.has_seen_call(Attachment::Preload), Relaxed);
    }
}
