//! Memory objects: the flags, parents and shapes that the ledger does not keep, and the address ranges of SVM.

use std::collections::BTreeMap;

use clmem_ledger::{Kind, Ledger};

use crate::cl::{ImageShape, Mem};
use crate::sync::Locked;

/// An object's kind and serial. Unlike its handle, no other object ever has these.
pub type Name = (Kind, u64);

#[derive(Clone, Copy)]
pub struct Block {
    pub name: Name,
    pub handle: u64,
    pub bytes: u64,
    pub flags: u64,
    /// The buffer whose bytes this one views.
    pub parent: Option<Name>,
    pub image: Option<ImageShape>,
}

#[derive(Default)]
struct Blocks {
    by_name: foldhash::HashMap<Name, Block>,
    /// Each SVM allocation and its size, by its first address.
    svm: BTreeMap<u64, (Name, u64)>,
}

#[derive(Default)]
pub struct Memory(Locked<Blocks>);

impl Memory {
    /// False if the block was there already.
    pub fn add(&self, block: Block) -> bool {
        self.0.with(|blocks| {
            if blocks.by_name.contains_key(&block.name) {
                return false;
            }
            if block.name.0 == Kind::Svm {
                blocks.svm.insert(block.handle, (block.name, block.bytes));
            }
            blocks.by_name.insert(block.name, block);
            true
        })
    }

    /// Takes the block out if the ledger says that it has died.
    pub fn remove_if_dead(&self, ledger: &Ledger, name: Name) -> Option<Block> {
        self.0.with(|blocks| {
            let handle = blocks.by_name.get(&name)?.handle;
            if ledger.lookup(name.0, handle).is_some_and(|now| now.alive && (now.kind, now.serial) == name) {
                return None;
            }
            // Another thread may have been given the address already.
            if blocks.svm.get(&handle).is_some_and(|(owner, _)| *owner == name) {
                blocks.svm.remove(&handle);
            }
            blocks.by_name.remove(&name)
        })
    }

    pub fn shape_of(&self, ledger: &Ledger, image: Mem) -> Option<ImageShape> {
        let known = ledger.lookup(Kind::Buffer, image.raw())?;
        self.0.with(|blocks| blocks.by_name.get(&(known.kind, known.serial))?.image)
    }

    /// The SVM allocation that holds an address, and the offset in it.
    pub fn locate(&self, address: usize) -> Option<(Name, usize)> {
        self.0.with(|blocks| {
            let (&start, &(name, bytes)) = blocks.svm.range(..=address as u64).next_back()?;
            let offset = address as u64 - start;
            (offset < bytes).then_some((name, offset as usize))
        })
    }
}
