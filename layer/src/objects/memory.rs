//! Memory objects: the flags, parents and shapes that a trace shows, and the ledger does not keep.

use clmem_ledger::{Key, Kind, Ledger};
use clmem_runtime::sync::Locked;
use clmem_runtime::trace::{Name, TracedMemory};

use crate::cl::{ImageShape, Mem};

#[derive(Clone, Copy)]
pub struct MemoryInfo {
    pub key: Key,
    pub traced: TracedMemory,
    pub image: Option<ImageShape>,
}

#[derive(Default)]
pub struct MemoryObjects(Locked<foldhash::HashMap<Name, MemoryInfo>>);

impl MemoryObjects {
    /// False if the object was there already.
    pub fn add(&self, memory: MemoryInfo) -> bool {
        let name = memory.traced.name;
        self.0.with(|all| !all.contains_key(&name) && all.insert(name, memory).is_none())
    }

    /// Takes the object out if the ledger says that it has died.
    pub fn remove_if_dead(&self, ledger: &Ledger, name: Name) -> Option<TracedMemory> {
        self.0.with(|all| {
            let now = ledger.lookup(name.0, all.get(&name)?.key);
            let is_alive = now.is_some_and(|now| now.alive && (now.kind, now.serial) == name);
            if is_alive { None } else { Some(all.remove(&name)?.traced) }
        })
    }

    pub fn shape_of(&self, ledger: &Ledger, image: Mem) -> Option<ImageShape> {
        let known = ledger.lookup(Kind::Buffer, image.key())?;
        self.0.with(|all| all.get(&(known.kind, known.serial))?.image)
    }
}
