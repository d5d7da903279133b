//! The memory that a call has allocated or freed, as a trace and a log show it.

use clmem_ledger::Known;

use super::line::{Line, Name};

#[derive(Clone, Copy)]
pub struct TracedMemory {
    pub name: Name,
    pub bytes: u64,
    pub flags: u64,
    /// The buffer whose bytes this one views.
    pub parent: Option<Name>,
    pub pixels: Option<Pixels>,
}

/// The size of an image.
#[derive(Clone, Copy)]
pub struct Pixels {
    pub extent: [usize; 3],
    pub bytes_each: usize,
}

impl TracedMemory {
    pub fn of(known: &Known) -> TracedMemory {
        TracedMemory { name: (known.kind, known.serial), bytes: known.bytes, flags: 0, parent: None, pixels: None }
    }
}

/// What one call has allocated, or else what it has freed. Freeing a view or a context can free several.
#[derive(Default)]
pub struct MemoryChanges {
    pub all: Vec<TracedMemory>,
    pub are_freed: bool,
}

impl MemoryChanges {
    /// Each change, with the total just after it. `live_bytes` is the total after the call.
    pub(super) fn steps(&self, live_bytes: u64) -> impl Iterator<Item = (&TracedMemory, u64)> {
        self.all.iter().enumerate().map(move |(at, memory)| {
            let later: u64 = self.all[at + 1..].iter().map(|memory| memory.bytes).sum();
            (memory, if self.are_freed { live_bytes + later } else { live_bytes.saturating_sub(later) })
        })
    }

    /// Writes `allocated` or `freed`, and `live_bytes`.
    pub(crate) fn write(&self, line: &mut Line, live_bytes: u64) {
        line.key(if self.are_freed { "freed" } else { "allocated" }).list(&self.all, |line, memory| {
            line.raw("{").key("object").name(memory.name).key("bytes").number(memory.bytes);
            line.key("flags").number(memory.flags);
            if let Some(parent) = memory.parent {
                line.key("parent").name(parent);
            }
            if let Some(pixels) = memory.pixels {
                line.key("extent").numbers(pixels.extent).key("pixel_bytes").number(pixels.bytes_each);
            }
            line.raw("}")
        });
        line.key("live_bytes").number(live_bytes);
    }
}
