//! The kernels that were launched last.
//!
//! After a fault the driver answers no more questions, and a kernel's module may be gone. So its name is read at its first launch.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use clmem_os::stack::with_room;
use clmem_report::short_function;
use clmem_report::symbols::demangle_anywhere;
use clmem_runtime::sync::lock_briefly;
use foldhash::HashMap;

const LAUNCHES_KEPT: usize = 64;
const KERNELS_SHOWN: usize = 5;
const NAMED_SLOTS: usize = 4096;
const MOST_NAMES: usize = 1 << 14;

pub struct Kernels {
    launches: AtomicUsize,
    latest: [AtomicU64; LAUNCHES_KEPT],
    /// Handles whose entry in `names` is up to date, each in the slot that its hash chooses. A launch needs no lock for those.
    named: Vec<AtomicU64>,
    names: Mutex<HashMap<u64, String>>,
}

impl Default for Kernels {
    fn default() -> Kernels {
        Kernels {
            launches: AtomicUsize::new(0),
            latest: [const { AtomicU64::new(0) }; LAUNCHES_KEPT],
            named: (0..NAMED_SLOTS).map(|_| AtomicU64::new(0)).collect(),
            names: Mutex::default(),
        }
    }
}

impl Kernels {
    #[inline]
    pub fn note_launch(&self, handle: u64, name: impl FnOnce() -> Option<String>) {
        // Of two launches at the very same moment, one may be left out. An atomic addition would cost every launch more.
        let at = self.launches.load(Relaxed);
        self.launches.store(at + 1, Relaxed);
        self.latest[at % LAUNCHES_KEPT].store(handle, Relaxed);
        let slot = &self.named[(handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52) as usize % NAMED_SLOTS];
        if slot.load(Relaxed) != handle && with_room(|| self.add_name(handle, name())) {
            slot.store(handle, Relaxed);
        }
    }

    #[cold]
    fn add_name(&self, handle: u64, name: Option<String>) -> bool {
        let Some(mut names) = lock_briefly(&self.names) else { return false };
        if names.len() >= MOST_NAMES {
            names.clear();
            self.forget_handles();
        }
        names.insert(handle, name.unwrap_or_default());
        true
    }

    /// Call it when a module has been unloaded, because other kernels may get its handles.
    pub fn forget_handles(&self) {
        self.named.iter().for_each(|slot| slot.store(0, Relaxed));
    }

    /// Their plain names, with the newest first. A kernel that was launched several times in a row is listed once.
    pub fn last_launched(&self) -> Vec<String> {
        let end = self.launches.load(Relaxed);
        let latest = (end.saturating_sub(LAUNCHES_KEPT)..end).rev();
        let handles: Vec<u64> = latest.map(|at| self.latest[at % LAUNCHES_KEPT].load(Relaxed)).collect();
        let names = lock_briefly(&self.names);
        let describe = |run: &[u64]| {
            let name = names.as_ref().and_then(|names| names.get(&run[0])).filter(|name| !name.is_empty());
            let name = name.map_or_else(
                || "a kernel whose name the driver does not tell".to_owned(),
                |it| short_function(&demangle_anywhere(it)),
            );
            let at_least = if run.as_ptr_range().end == handles.as_ptr_range().end && end > LAUNCHES_KEPT {
                "at least "
            } else {
                ""
            };
            if run.len() > 1 { format!("{name}, {at_least}{} times", run.len()) } else { name }
        };
        handles.chunk_by(u64::eq).take(KERNELS_SHOWN).map(describe).collect()
    }
}
