//! Answers a request for a context with a persistent one that has no other user.

use std::sync::Arc;

use clmem_manager::raw::{Persistent, Policy};
use clmem_os::modules::Loading;
use clmem_report::settings::REUSE_CONTEXTS;
use clmem_runtime::boundary::guarded_heavy;
use opencl_sys::*;

use super::callbacks::{Due, loading_of, relay_errors};
use super::plan::Plan;
use super::shared::{Found, Wanted};
use super::state::Reuse;
use crate::call::Call;
use crate::cl::{
    AnyHandle, Callback, Context, ContextRequest, Device, Driver, ErrorMessage, Outcome, Reply, Status, Subject,
};
use crate::muted::is_muted;
use crate::{cl, managed};

/// NVIDIA's status for a kernel that has touched memory which it should not have.
const NVIDIA_FAULT: Status = -9999;

impl Reuse {
    pub(super) fn create_context(&'static self, call: Call, request: &ContextRequest) -> Plan {
        let ordinary = || Plan::forward_with(relay_errors(request.callback));
        if !self.process.switches.reuses(REUSE_CONTEXTS) {
            return ordinary();
        }
        match self.share(call.driver(), request) {
            Ok(context) => Plan::give(Outcome::existing(context)),
            Err(reason) => ordinary().on_success(move |_| self.count_not_shared(reason)),
        }
    }

    fn count_not_shared(&self, reason: &str) {
        self.count(&format!("reuse.contexts.normal.{reason}"));
    }

    /// A new reference to a persistent context, or the reason against one.
    fn share(&'static self, driver: Driver, request: &ContextRequest) -> Result<Context, &'static str> {
        let (properties, callback) = (request.properties.if_shareable()?, request.callback);
        let devices = self.devices_for(driver, request, &properties).unwrap_or_default();
        if devices.is_empty() || devices.contains(&Device::NULL) || !callback.is_consistent() {
            return Err("refused");
        }
        // A program that splits a device on each call would leave a persistent context behind each time.
        if devices.iter().any(|&device| driver.is_sub_device(device)) {
            return Err("sub-device");
        }
        let error_callback = match callback.function() {
            Some(_) => Some((callback, loading_of(&callback).ok_or("unwatchable-callback")?)),
            None => None,
        };
        let manager = self.manager()?;
        cl::listen_to_persistent_contexts(|serial, message| self.tell_user(serial, message));
        let kept = self.free_or_new(driver, manager, Wanted { devices, properties, error_callback })?;
        match driver.retain(kept.context()) {
            Ok(context) => Ok(context.hand_over()),
            Err(_) => {
                manager.give_up(kept);
                Err("refused")
            }
        }
    }

    /// Which platform and devices a type stands for is the choice of the loader and the driver, so they are asked once.
    fn devices_for(&self, driver: Driver, request: &ContextRequest, properties: &[isize]) -> Option<Vec<Device>> {
        let Some(device_type) = request.device_type else { return Some(request.devices.to_vec()) };
        let key = (device_type, properties.to_vec());
        self.chosen_devices.with(|chosen| chosen.get(&key).cloned()).or_else(|| {
            let devices = driver.devices_of_context(*driver.context_from_type(properties, device_type).ok()?);
            self.chosen_devices.with(|chosen| chosen.insert(key, devices.clone()));
            Some(devices)
        })
    }

    /// A persistent context that is leased to this request.
    fn free_or_new(&self, driver: Driver, manager: &Policy, wanted: Wanted) -> Result<Arc<Persistent>, &'static str> {
        let reason = match self.shared.claim(&wanted) {
            Found::Full => return Err("too-many"),
            Found::Room(reason) => reason,
            Found::Free { serial, is_suspect } => {
                // A purge may have taken the context since it was claimed.
                if let Some(kept) = manager.by_serial(serial) {
                    let works = |&device: &Device| driver.can_write_to(kept.context(), device);
                    if !is_suspect || wanted.devices.iter().all(works) {
                        self.count("reuse.contexts.reused");
                        self.count_saving(kept.creation_time());
                        return Ok(kept);
                    }
                    // A program recovers from a faulty kernel by making a new context, so it must not get this again.
                    manager.give_up(kept);
                    self.count("reuse.contexts.replaced");
                }
                None
            }
        };
        let kept = manager.private(&wanted.devices, &wanted.properties).map_err(|_| "refused")?;
        self.shared.add(&kept, wanted, manager.anchor(&kept) as u32);
        self.count("reuse.contexts.created");
        reason.inspect(|reason| self.count_not_shared(reason));
        Ok(kept)
    }

    /// The error callback of every persistent context.
    fn tell_user(&self, serial: usize, message: ErrorMessage) {
        if !is_muted()
            && let Some(Some((callback, loading))) = guarded_heavy(|| self.shared.note_error(serial))
        {
            loading.run(|| callback.call(message));
        }
    }

    /// After a status that can mean a ruined context, each shared context is tried out before it is given out again.
    pub fn note_failure(&self, status: Status) {
        let is_grave = matches!(
            status,
            CL_OUT_OF_RESOURCES
                | CL_DEVICE_NOT_AVAILABLE
                | CL_INVALID_COMMAND_QUEUE
                | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
                | NVIDIA_FAULT
        );
        if is_grave && self.shared.has_any() && managed::existing().is_ok() {
            self.shared.suspect_all();
        }
    }

    /// A user that releases its context first usually ends with its queue, so either release can leave a context empty.
    pub(super) fn release_context_or_queue(&'static self, object: AnyHandle) -> Plan {
        object.typed().map(|context| self.shared.with(context, |shared| shared.lease.release()));
        Plan::forward().then(|_| {
            if let Ok(Some(manager)) = managed::existing() {
                let surplus = self.shared.take_surplus().into_iter().filter_map(|serial| manager.by_serial(serial));
                surplus.for_each(|kept| manager.give_up(kept));
            }
            self.due_destructors()
        })
    }

    pub(super) fn add_destructor(&'static self, context: Context, callback: Callback<Context>) -> Option<Plan> {
        callback.function()?;
        let loading = loading_of(&callback).unwrap_or(Loading::PERMANENT);
        let plan = match self.destructors.is_listening_to(context) {
            true => Plan::answer(CL_SUCCESS),
            false => Plan::forward_with(callback.relayed_to(&self.destructors)),
        };
        Some(plan.on_success(move |_| {
            let token = self.shared.with(context, |shared| shared.destructors.clone());
            self.destructors.add(context, Due::new(move || _ = loading.run(|| callback.call(context)), token));
        }))
    }

    /// The destructor callbacks of the contexts that only clmem keeps alive.
    pub(super) fn due_destructors(&self) -> Vec<Due> {
        self.destructors.take_due(|context| {
            let references = self.shared.references(context).filter(|_| !self.process.switches.is_stopped());
            let Some((0, kept)) = references else { return false };
            let objects = self.shared.own_objects(context, kept > 0);
            kept + objects > 0 && self.process.ledger.members_of(context.key()) <= objects.into()
        })
    }

    /// The reference count leaves out what clmem holds.
    pub(super) fn query_context(&self, call: Call, context: Context, name: u32, reply: Reply) -> Option<Plan> {
        if name != CL_CONTEXT_REFERENCE_COUNT {
            return None;
        }
        let (_, kept) = self.shared.references(context)?;
        let objects = self.shared.own_objects(context, kept > 0);
        if kept + objects == 0 {
            return None;
        }
        let ask = || call.driver().number::<u32>(Subject::Context(context), CL_CONTEXT_REFERENCE_COUNT);
        let all = ask()?;
        // Only some drivers count a context's objects among its references. One more object shows whether this one does.
        let _trial = call.driver().program_from_source(context, b" ").ok()?;
        let seen = all.saturating_sub(kept + if ask() > Some(all) { objects } else { 0 });
        Some(Plan::answer(reply.give(&seen.to_ne_bytes())))
    }
}
