//! For `--usage`: the first use of each allocation, and its last on a finer clock than the ledger's. It is told of the
//! same uses as the ledger.

use clmem_ledger::Usage;
use foldhash::HashMap;

use super::lifetimes::{Life, Lifetimes};

/// An allocation. Its key is its handle, or its first address.
struct Followed {
    life: Life,
    /// The program's reference, and one for each view.
    holders: u32,
    /// While this is not 0, the host can use the memory without a command.
    maps: u32,
    is_svm: bool,
}

impl Followed {
    fn life_at(&self, tick: u64) -> Life {
        let mut life = self.life;
        if self.maps != 0 {
            life.use_at(tick);
        }
        life
    }
}

#[derive(Default)]
pub struct UseTable {
    blocks: HashMap<u64, Followed>,
    /// The block of each sub-buffer, and of each image that was made from a buffer.
    views: HashMap<u64, u64>,
    pub lifetimes: Lifetimes,
}

impl UseTable {
    /// The key of the block that a handle belongs to, or 0.
    fn block_of(&self, value: u64) -> u64 {
        if self.blocks.contains_key(&value) {
            return value;
        }
        self.views.get(&value).copied().unwrap_or(0)
    }

    pub fn add_block(&mut self, handle: u64, site: u32, bytes: u64, is_svm: bool, now: u64) {
        self.free(handle, now);
        let life = self.lifetimes.begin(site, bytes, now);
        self.blocks.insert(handle, Followed { life, holders: 1, maps: 0, is_svm });
    }

    pub fn add_view(&mut self, view: u64, parent: u64) {
        let key = self.block_of(parent);
        if let Some(block) = self.blocks.get_mut(&key) {
            block.holders += 1;
            self.views.insert(view, key);
        }
    }

    /// Notes a retain of memory that had no references left, which a view was keeping alive.
    pub fn hold_again(&mut self, handle: u64) {
        self.blocks.entry(handle).and_modify(|block| block.holders += 1);
    }

    /// Notes the last release of a block or a view.
    pub fn release(&mut self, handle: u64, now: u64) {
        let key = self.views.remove(&handle).unwrap_or(handle);
        let Some(block) = self.blocks.get_mut(&key) else { return };
        block.holders -= 1;
        if block.holders == 0 {
            self.free(key, now);
        }
    }

    fn free(&mut self, key: u64, now: u64) {
        if let Some(block) = self.blocks.remove(&key) {
            let life = block.life_at(self.lifetimes.tick());
            self.lifetimes.end(life, self.blocks.values().map(|block| block.life), now);
        }
    }

    /// Notes that the current command uses a handle, and changes its number of maps.
    pub fn touch(&mut self, value: u64, maps: i32) {
        if let Some(block) = self.blocks.get_mut(&self.block_of(value)) {
            block.life.use_at(self.lifetimes.tick());
            block.maps = block.maps.saturating_add_signed(maps);
        }
    }

    pub fn touch_all_svm(&mut self) {
        let svm = self.blocks.values_mut().filter(|block| block.is_svm);
        svm.for_each(|block| block.life.use_at(self.lifetimes.tick()));
    }

    pub fn touch_everything(&mut self) {
        self.blocks.values_mut().for_each(|block| block.life.use_at(self.lifetimes.tick()));
    }

    pub fn summary(&self, now: u64) -> Usage {
        let alive: Vec<_> = self.blocks.values().map(|block| block.life_at(self.lifetimes.tick())).collect();
        self.lifetimes.summary(&alive, now)
    }
}
