//! Finds the sites of pools quickly. The ledger would have to hash a whole stack at each take.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clmem_ledger::{Api, Ledger};
use foldhash::quality::FixedState;

use super::sites::ApiCall;

const ENTRIES: usize = 1 << 10;
const SITE_MASK: u64 = (1 << 16) - 1;

/// The call by which a pool says that it has lent memory of this API.
#[derive(Clone, Copy)]
pub struct Take(pub Api);

impl ApiCall for Take {
    fn api(self) -> Api {
        self.0
    }

    fn number(self) -> u32 {
        u16::MAX.into()
    }

    fn name(self) -> &'static str {
        "clmem_pool_take"
    }
}

/// The low bits of a hash choose an entry, which holds the high bits and the site.
pub struct PoolSites(Vec<AtomicU64>);

impl PoolSites {
    pub fn new() -> PoolSites {
        PoolSites((0..ENTRIES).map(|_| AtomicU64::new(0)).collect())
    }

    /// The site for what the stack of the site `taker` takes from a pool.
    pub fn of_taker(&self, ledger: &Ledger, pool: &str, taker: u32) -> u32 {
        self.remembered((pool, None, taker), || ledger.site_of_taker(pool, taker))
    }

    pub fn of_cache(&self, ledger: &Ledger, api: Api, pool: &str) -> u32 {
        self.remembered((pool, Some(api), 0), || ledger.site_of_cache(api, pool))
    }

    fn remembered(&self, key: (&str, Option<Api>, u32), find: impl FnOnce() -> u32) -> u32 {
        let hash = FixedState::default().hash_one(key);
        let entry = &self.0[hash as usize % ENTRIES];
        match entry.load(Relaxed) ^ hash & !SITE_MASK {
            site @ ..=SITE_MASK => site as u32,
            _ => {
                let site = find();
                entry.store(hash & !SITE_MASK | u64::from(site), Relaxed);
                site
            }
        }
    }
}
