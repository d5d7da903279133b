//! The sites of pools. clmem's own has one for what waits in it. Those of other libraries tell clmem when they lend a
//! block and when they get it back.
//!
//! A pool needs no table of its own. A lent block is moved to a site that has its taker's stack, and a returned one to
//! a site that stands for the pool's cache. The first word of such a site's key also holds the pool's name.

use crate::data::Api;
use crate::storage::{Ledger, Word};

const TAKE: &str = "clmem_pool_take";
/// The call of the site that stands for the buffers which a program has released into clmem's own pool.
pub const OWN_POOL: &str = "--reuse=buffers";
const RETURN: &str = "clmem_pool_return";

/// What a site has to do with a library's pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolSite {
    pub pool: String,
    /// The site's blocks wait in the pool. Otherwise they are in use.
    pub is_cache: bool,
}

impl Ledger<'_> {
    fn pool_word(&self, api: Api, pool: &str, call: &str) -> u64 {
        u64::from(self.label(pool)) << 32 | self.call_word(api, call)
    }

    /// The site for blocks that the stack of the site `taker` has taken from a pool. It has the API of `taker`.
    pub fn site_of_taker(&self, pool: &str, taker: u32) -> u32 {
        let frames = self.sites.key(taker).iter().skip(1).map(Word::get);
        self.site(&[self.pool_word(self.site_api(taker), pool, TAKE)].into_iter().chain(frames).collect::<Vec<_>>())
    }

    pub fn site_of_cache(&self, api: Api, pool: &str) -> u32 {
        self.site(&[self.pool_word(api, pool, RETURN)])
    }

    pub fn site_of_own_pool(&self) -> u32 {
        let site = self.site(&[self.call_word(Api::OpenCl, OWN_POOL)]);
        if site != 0 {
            self.mark_managed(site);
        }
        site
    }

    pub(crate) fn is_pool_site(&self, site: u32) -> bool {
        self.sites.key_word(site, 0) >> 32 != 0
    }

    /// The site of a pool's cache has no frames.
    pub(crate) fn is_cache_site(&self, site: u32) -> bool {
        self.is_pool_site(site) && self.sites.key(site).len() == 1
    }

    pub fn pool_of(&self, site: u32) -> Option<PoolSite> {
        let word = self.sites.key_word(site, 0);
        self.is_pool_site(site)
            .then(|| PoolSite { pool: self.label_text((word >> 32) as u32), is_cache: self.site_call(site) == RETURN })
    }
}
