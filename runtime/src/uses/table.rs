//! For `--usage`: which memory each handle and kernel reaches, and when commands used it.

use clmem_ledger::Usage;
use foldhash::{HashMap, HashSet};

use super::lifetimes::{Life, Lifetimes};

/// An allocation. Its key is its handle, or its first address.
struct Followed {
    life: Life,
    /// The program's reference, and one for each view.
    holders: u32,
    /// While this is not 0, the host can use the memory without a command.
    maps: u32,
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

#[derive(Clone, Default)]
struct Reach {
    /// The block of each argument, or 0.
    arguments: Vec<u64>,
    /// The kernel may follow pointers to any SVM allocation.
    all_svm: bool,
}

#[derive(Default)]
pub struct UseTable {
    blocks: HashMap<u64, Followed>,
    /// The block of each sub-buffer, and of each image that was made from a buffer.
    views: HashMap<u64, u64>,
    svm: HashSet<u64>,
    kernels: HashMap<u64, Reach>,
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
        self.blocks.insert(handle, Followed { life, holders: 1, maps: 0 });
        if is_svm {
            self.svm.insert(handle);
        }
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
            self.svm.remove(&key);
            let life = block.life_at(self.lifetimes.tick());
            self.lifetimes.end(life, self.blocks.values().map(|block| block.life), now);
        }
    }

    /// A clone starts with the arguments of its `original`.
    pub fn add_kernel(&mut self, kernel: u64, original: Option<u64>) {
        let reach = original.and_then(|original| self.kernels.get(&original)).cloned();
        self.kernels.insert(kernel, reach.unwrap_or_default());
    }

    /// `value` is the argument as a handle, or 0.
    pub fn set_argument(&mut self, kernel: u64, index: usize, value: u64) {
        let (key, arguments) = (self.block_of(value), &mut self.kernels.entry(kernel).or_default().arguments);
        arguments.resize(arguments.len().max(index + 1), 0);
        arguments[index] = key;
    }

    pub fn let_reach_all_svm(&mut self, kernel: u64) {
        self.kernels.entry(kernel).or_default().all_svm = true;
    }

    pub fn launch(&mut self, kernel: u64, now: u64) {
        let (tick, Some(reach)) = (self.lifetimes.advance(now), self.kernels.get(&kernel)) else { return };
        for key in reach.arguments.iter().chain(self.svm.iter().take_while(|_| reach.all_svm)) {
            if let Some(block) = self.blocks.get_mut(key) {
                block.life.use_at(tick);
            }
        }
    }

    /// Notes that the current command uses a handle, and changes its number of maps.
    pub fn touch(&mut self, value: u64, maps: i32) {
        if let Some(block) = self.blocks.get_mut(&self.block_of(value)) {
            block.life.use_at(self.lifetimes.tick());
            block.maps = block.maps.saturating_add_signed(maps);
        }
    }

    pub fn touch_everything(&mut self) {
        self.blocks.values_mut().for_each(|block| block.life.use_at(self.lifetimes.tick()));
    }

    pub fn summary(&self, now: u64) -> Usage {
        let alive: Vec<_> = self.blocks.values().map(|block| block.life_at(self.lifetimes.tick())).collect();
        self.lifetimes.summary(&alive, now)
    }
}
