//! Memory objects: the flags, parents and shapes that the ledger does not keep, and the address ranges of SVM.

use std::collections::BTreeMap;

use clmem_ledger::{Kind, Ledger};
use clmem_runtime::sync::Locked;
use clmem_runtime::trace::{Name, TracedMemory};

use crate::cl::{ImageShape, Mem};

#[derive(Clone, Copy)]
pub struct MemoryInfo {
    pub handle: u64,
    pub traced: TracedMemory,
    pub image: Option<ImageShape>,
}

#[derive(Default)]
struct Blocks {
    by_name: foldhash::HashMap<Name, MemoryInfo>,
    /// Each SVM allocation and its size, by its first address.
    svm: BTreeMap<u64, (Name, u64)>,
}

#[derive(Default)]
pub struct MemoryObjects(Locked<Blocks>);

impl MemoryObjects {
    /// False if the block was there already.
    pub fn add(&self, block: MemoryInfo) -> bool {
        self.0.with(|blocks| {
            if blocks.by_name.contains_key(&block.traced.name) {
                return false;
            }
            if block.traced.name.0 == Kind::Svm {
                blocks.svm.insert(block.handle, (block.traced.name, block.traced.bytes));
            }
            blocks.by_name.insert(block.traced.name, block);
            true
        })
    }

    /// Takes the block out if the ledger says that it has died.
    pub fn remove_if_dead(&self, ledger: &Ledger, name: Name) -> Option<TracedMemory> {
        self.0.with(|blocks| {
            let handle = blocks.by_name.get(&name)?.handle;
            if ledger.lookup(name.0, handle).is_some_and(|now| now.alive && (now.kind, now.serial) == name) {
                return None;
            }
            // Another thread may have been given the address already.
            if blocks.svm.get(&handle).is_some_and(|(owner, _)| *owner == name) {
                blocks.svm.remove(&handle);
            }
            blocks.by_name.remove(&name).map(|info| info.traced)
        })
    }

    pub fn shape_of(&self, ledger: &Ledger, image: Mem) -> Option<ImageShape> {
        let known = ledger.lookup(Kind::Buffer, image.raw())?;
        self.0.with(|blocks| blocks.by_name.get(&(known.kind, known.serial))?.image)
    }

    /// The SVM allocation that holds an address, and the offset in it.
    pub fn locate(&self, address: usize) -> Option<(Name, u64)> {
        self.0.with(|blocks| {
            let (&start, &(name, bytes)) = blocks.svm.range(..=address as u64).next_back()?;
            let offset = address as u64 - start;
            (offset < bytes).then_some((name, offset))
        })
    }
}
