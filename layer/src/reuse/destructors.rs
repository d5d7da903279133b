//! The destructor callbacks of real contexts. An alias has its own.
//!
//! clmem may keep a context alive. Its callbacks are then called when the program has released the context and all that
//! is in it, which is when the driver would have destroyed it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use clmem_runtime::boundary::guarded_heavy;
use clmem_runtime::sync::Locked;

use super::callbacks::Due;
use crate::cl::{Context, Listener};
use crate::managed;

#[derive(Default)]
pub struct Destructors {
    /// The callbacks that have not been called, for each context whose destruction the driver will report.
    waiting: Locked<BTreeMap<Context, Vec<Due>>>,
    count: AtomicUsize,
}

impl Destructors {
    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.count.load(Relaxed) > 0
    }

    pub fn is_listening_to(&self, context: Context) -> bool {
        self.waiting.with(|waiting| waiting.contains_key(&context))
    }

    pub fn add(&self, context: Context, callback: Due) {
        self.count.fetch_add(1, Relaxed);
        self.waiting.with(|waiting| waiting.entry(context).or_default().push(callback));
    }

    /// The latest comes first (OpenCL 3.0, clSetContextDestructorCallback).
    fn take(&self, callbacks: &mut Vec<Due>) -> impl Iterator<Item = Due> + use<> {
        self.count.fetch_sub(callbacks.len(), Relaxed);
        std::mem::take(callbacks).into_iter().rev()
    }

    /// Takes the callbacks of each context that the program is done with.
    pub fn take_due(&self, is_done_with: impl Fn(Context) -> bool) -> Vec<Due> {
        if !self.has_any() {
            return Vec::new();
        }
        self.waiting.with(|waiting| {
            let due =
                waiting.iter_mut().filter(|(context, callbacks)| !callbacks.is_empty() && is_done_with(**context));
            due.flat_map(|(_, callbacks)| self.take(callbacks)).collect()
        })
    }
}

/// The driver has destroyed the context.
impl Listener<Context> for Destructors {
    fn notify(&'static self, context: Context) {
        let due = || {
            managed::existing().ok()?;
            Some(self.take(&mut self.waiting.with(|waiting| waiting.remove(&context))?))
        };
        guarded_heavy(due).flatten().into_iter().flatten().for_each(Due::call);
    }
}
