//! The built programs that one persistent context keeps in memory.

use super::request::{BuildOrigin, Built, Fetched};
use crate::key::CacheKey;
use crate::observer::{Counted, Observer};
use crate::{Result, lock};
use lru::LruCache;
use once_cell::sync::OnceCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub(crate) struct MemoryCache {
    capacity: usize,
    observer: &'static dyn Observer,
    state: Mutex<ProgramTable>,
}

struct ProgramTable {
    ready: LruCache<CacheKey, (Arc<Built>, Counted)>,
    /// Threads that want a program that is being built wait on its cell.
    building: HashMap<CacheKey, Arc<OnceCell<Result<Fetched>>>>,
}

impl MemoryCache {
    pub fn new(capacity: usize, observer: &'static dyn Observer) -> Self {
        Self {
            capacity,
            observer,
            state: Mutex::new(ProgramTable { ready: LruCache::unbounded(), building: HashMap::new() }),
        }
    }

    /// Returns the program kept under `key`, or else calls `build`. Threads that ask at the same time share one build,
    /// or its failure. If the program turns out not to be shareable, each of them builds its own.
    pub(super) fn get_or_build(
        &self,
        key: &CacheKey,
        can_share: impl Fn(&Built) -> bool,
        build: impl Fn() -> Result<Fetched>,
    ) -> Result<Fetched> {
        let hit = |built: &Arc<Built>| {
            Ok(Fetched { built: built.clone(), origin: BuildOrigin::Memory(built.build_time), matches_key: true })
        };
        let mut state = lock(&self.state);
        if let Some((built, _)) = state.ready.get(key) {
            return hit(built);
        }
        let cell = state.building.entry(key.clone()).or_default().clone();
        drop(state);
        let mut built_here = false;
        let result = cell.get_or_init(|| {
            built_here = true;
            let result = build();
            match &result {
                Ok(Fetched { built, matches_key: true, .. }) if can_share(built) => self.insert(key, built.clone()),
                _ => {}
            }
            lock(&self.state).building.remove(key);
            result
        });
        match result {
            Ok(fetched) if !built_here && can_share(&fetched.built) => hit(&fetched.built),
            Ok(_) if !built_here => build(),
            _ => result.clone(),
        }
    }

    fn insert(&self, key: &CacheKey, built: Arc<Built>) {
        let counted = Counted::new(self.observer, "cache.programs", 1);
        let mut state = lock(&self.state);
        let replaced = state.ready.put(key.clone(), (built, counted));
        let evicted = if state.ready.len() > self.capacity { state.ready.pop_lru() } else { None };
        drop(state);
        drop((replaced, evicted));
    }

    /// Releases all programs, and returns how many there were.
    pub fn clear(&self) -> usize {
        let released = std::mem::replace(&mut lock(&self.state).ready, LruCache::unbounded());
        released.len()
    }
}
