//! Releasing, on the program's behalf, what a scope created and still holds.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use clmem_ledger::{Api, Attachment, Certainty, Kind, Object, Snapshot};
use clmem_runtime::copies;
use clmem_runtime::process::Process;

use super::manager::existing;
use super::routes::open_routes;
use crate::cl::{AnyHandle, CallId, Context, CountedCalls, Driver, EntryPoints, alias};
use crate::objects::{Objects, Reclaimed};
use crate::state::LayerState;

/// Two threads at once would release the same references twice.
static RECLAIMING: AtomicBool = AtomicBool::new(false);

struct Turn;

impl Drop for Turn {
    fn drop(&mut self) {
        RECLAIMING.store(false, Ordering::Release);
    }
}

/// Returns how many objects it let go of. `scope` is a name, or a path such as `outer/inner`. There is no `state` before
/// the first OpenCL call.
///
/// # Safety
/// Nobody uses or releases those objects, now or later.
pub unsafe fn reclaim(scope: &str, state: Option<&LayerState>, entry_points: EntryPoints) -> Result<u64, String> {
    existing().map_err(|error| error.to_string())?;
    if copies::attachment() == Attachment::None {
        return Err("clmem is not attached, so it has not seen what the scope created; call clmem_start() first".into());
    }
    let Some(LayerState { process, objects: Objects { reclaimed, .. }, .. }) = state else { return Ok(0) };
    if process.switches.is_stopped() {
        return Err("clmem stopped counting after an internal fault, so it cannot tell what is still held".into());
    }
    if RECLAIMING.swap(true, Ordering::Acquire) {
        return Err("another clmem_reclaim is in progress".into());
    }
    let _turn = Turn;
    let snapshot = process.snapshot();
    let objects = held_in(process, &snapshot, scope);
    if objects.is_empty() {
        return Ok(0);
    }
    let [_, callers_route] = open_routes().ok_or("the OpenCL loader was not found")?;
    let (counted, queries) = (CountedCalls::on(callers_route, entry_points), callers_route.driver());
    let reclaimer = Reclaimer { process, reclaimed, snapshot: &snapshot, counted, queries };
    Ok(objects.into_iter().filter(|object| reclaimer.release_all(object)).count() as u64)
}

/// The objects come in an order that leaves each context until its members have gone.
fn held_in<'a>(process: &Process, snapshot: &'a Snapshot, scope: &str) -> Vec<&'a Object> {
    let wanted = format!("/{scope}/");
    let mut verdicts = HashMap::new();
    let mut is_inside = |id: u32| {
        *verdicts.entry(id).or_insert_with(|| format!("/{}/", process.ledger.scope_path(id)).contains(&wanted))
    };
    // What the manager keeps is shared, so its references may be anybody's.
    let is_held = |object: &&Object| object.refs > 0 && object.kept == 0 && object.scope != 0;
    let of_opencl = snapshot.objects.iter().filter(|object| object.api() == Api::OpenCl && !object.key.is_part());
    let mut objects: Vec<_> = of_opencl.filter(is_held).filter(|object| is_inside(object.scope)).collect();
    // So may those to a context that aliases share, even after a purge.
    objects.retain(|object| object.kind != Kind::Context || !alias::has_stood_for(object.key.handle));
    objects.sort_by_key(|object| match object.kind {
        Kind::Queue => 1,
        Kind::Context => 2,
        Kind::SubDevice => 3,
        _ => 0,
    });
    objects
}

struct Reclaimer<'a> {
    process: &'a Process,
    reclaimed: &'a Reclaimed,
    snapshot: &'a Snapshot,
    counted: CountedCalls,
    /// Its calls are neither counted nor traced.
    queries: Driver,
}

fn handle_of(object: &Object) -> AnyHandle {
    // SAFETY: the ledger lists the object as held, and the caller of `reclaim` has promised that nobody releases it.
    unsafe { AnyHandle::new(object.kind, object.key.handle) }
}

impl Reclaimer<'_> {
    /// A destructor callback may have released something since the snapshot. In doubt the object is left alone.
    fn is_held(&self, object: &Object) -> bool {
        let now = self.process.ledger.lookup(object.kind.handle_type(), object.key);
        let now = now.filter(|now| now.certainty != Certainty::Doubtful);
        now.is_some_and(|now| now.serial == object.serial && now.kind == object.kind && now.refs > 0)
    }

    fn release_all(&self, object: &Object) -> bool {
        let release = |_: &u32| self.is_held(object) && self.release(object) == Some(true);
        let has_released = (0..object.refs).take_while(release).count() > 0;
        if has_released {
            self.reclaimed.add(object.key.handle, (object.kind, object.serial));
        }
        has_released
    }

    fn release(&self, object: &Object) -> Option<bool> {
        match object.kind {
            Kind::Svm => return self.free(object),
            Kind::CommandBuffer => self.load_extension(self.context_of(object)?, CallId::clReleaseCommandBufferKHR),
            _ => {}
        }
        Some(self.counted.driver().release(handle_of(object)).is_ok())
    }

    /// The memory goes back to the family of calls that made it, which its site tells.
    fn free(&self, object: &Object) -> Option<bool> {
        let (context, memory) = (self.context_of(object)?, handle_of(object).typed()?);
        if object.site == 0 {
            return None;
        }
        if self.process.ledger.site_stack(object.site).0.ends_with("INTEL") {
            self.load_extension(context, CallId::clMemBlockingFreeINTEL);
            return Some(self.counted.driver().free_usm(context, memory).is_ok());
        }
        // Unlike a release, `clSVMFree` does not wait for the commands that use the memory.
        for queue in self.members(object, Kind::Queue).filter(|queue| queue.refs > 0 || queue.kept > 0) {
            let _ = self.counted.driver().finish(handle_of(queue).typed()?);
        }
        Some(self.counted.driver().free_svm(context, memory).is_ok())
    }

    fn load_extension(&self, context: Context, call: CallId) {
        let device = self.queries.devices_of_context(context).first().copied();
        self.counted.load_extension(device.and_then(|device| self.queries.query_platform(device).ok()), call);
    }

    /// The objects of one kind in the same context as `object`.
    fn members(&self, object: &Object, kind: Kind) -> impl Iterator<Item = &Object> {
        let slot = object.context;
        self.snapshot.objects.iter().filter(move |other| slot != 0 && other.context == slot && other.kind == kind)
    }

    fn context_of(&self, object: &Object) -> Option<Context> {
        handle_of(self.members(object, Kind::Context).next()?).typed()
    }
}
