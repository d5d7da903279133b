//! Follows the blocks that another library's pool lends and gets back, which the driver never hears of.

use clmem_ledger::{CUDA_HANDLE, Kind};

use super::sites::ApiCall;
use super::state::Process;

#[derive(Clone, Copy)]
struct Take;

impl ApiCall for Take {
    fn api(self) -> clmem_ledger::Api {
        clmem_ledger::Api::OpenCl
    }

    fn number(self) -> u32 {
        511
    }

    fn name(self) -> &'static str {
        "clmem_pool_take"
    }
}

impl Process {
    /// Makes a block count for the caller's stack and scope. Returns false if it is no live memory object.
    pub fn take_from_pool(&self, pool: &str, block: u64) -> bool {
        self.move_block(block, self.site_of_taker(pool), self.thread().scope.get())
    }

    /// The site for what the caller's stack takes from a pool.
    pub fn site_of_taker(&self, pool: &str) -> u32 {
        self.ledger.site_of_taker(pool, self.site(self.thread(), Take))
    }

    /// Makes a block count as cached by the pool.
    pub fn return_to_pool(&self, pool: &str, block: u64) -> bool {
        self.move_block(block, self.ledger.site_of_cache(pool), 0)
    }

    fn move_block(&self, block: u64, site: u32, scope: u32) -> bool {
        let is_live = |&(kind, handle): &(Kind, u64)| self.ledger.lookup(kind, handle).is_some_and(|known| known.alive);
        let found =
            [(Kind::Buffer, block), (Kind::Svm, block), (Kind::Buffer, block | CUDA_HANDLE)].into_iter().find(is_live);
        found.inspect(|&(kind, handle)| self.ledger.reassign(kind, handle, site, scope, self.now_for(kind))).is_some()
    }
}
