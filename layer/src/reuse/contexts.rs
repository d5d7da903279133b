//! Answers a request for a context with a reference to a persistent one. `aliases` then gives that a handle of its own.

use std::sync::Arc;

use clmem_ledger::Kind;
use clmem_manager::raw::{Persistent, Policy};
use clmem_report::settings::REUSE_CONTEXTS;
use clmem_runtime::boundary::guarded_heavy;
use clmem_runtime::sync::holds_a_lock;
use opencl_sys::*;

use super::callbacks::{Due, loading_of, relay_errors};
use super::plan::Plan;
use super::shared::{Wanted, kept};
use super::state::Reuse;
use crate::call::Call;
use crate::cl::{Callback, Context, ContextRequest, Device, Driver, ErrorMessage, Outcome, Reply, Status, Subject};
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
        self.aliases.prepare()?;
        let manager = self.manager()?;
        cl::listen_to_persistent_contexts(|serial, message| self.tell_user(serial, message));
        let kept = self.sound_or_new(driver, manager, (devices, properties))?;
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

    /// A program recovers from a faulty kernel by making a new context, so it must not get the ruined one again.
    fn sound_or_new(&self, driver: Driver, manager: &Policy, wanted: Wanted) -> Result<Arc<Persistent>, &'static str> {
        if let Some((serial, is_suspect)) = self.shared.find(&wanted)
            && let Some(kept) = kept(serial)
        {
            let works = |&device: &Device| driver.can_write_to(kept.context(), device);
            // A fault during the trial has to leave it suspect.
            is_suspect.then(|| self.shared.set_suspect(Some(serial), false));
            if kept.has_finished_well() && (!is_suspect || wanted.0.iter().all(works)) {
                self.process.count("reuse.contexts.reused", 1);
                self.count_saving(kept.creation_time());
                return Ok(kept);
            }
            manager.give_up(kept);
            self.count("reuse.contexts.replaced");
        }
        let (kept, is_new) = manager.for_aliases(&wanted.0, &wanted.1).map_err(|_| "refused")?;
        self.shared.add(&kept, wanted);
        manager.anchor(&kept);
        self.count(if is_new { "reuse.contexts.created" } else { "reuse.contexts.reused" });
        Ok(kept)
    }

    /// The error callback of every persistent context.
    fn tell_user(&self, serial: usize, message: ErrorMessage) {
        let note_error = || {
            self.shared.set_suspect(Some(serial), true);
            self.aliases.error_callbacks(&self.process.ledger, serial)
        };
        if !is_muted() && !holds_a_lock() {
            for (callback, loading) in guarded_heavy(note_error).unwrap_or_default() {
                loading.run(|| callback.call(message));
            }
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
            self.shared.set_suspect(None, true);
        }
    }

    pub(super) fn add_destructor(&'static self, context: Context, callback: Callback<Context>) -> Option<Plan> {
        callback.function()?;
        let loading = loading_of(&callback);
        let plan = match self.destructors.is_listening_to(context) {
            true => Plan::answer(CL_SUCCESS),
            false => Plan::forward_with(callback.relayed_to(&self.destructors)),
        };
        Some(plan.on_success(move |_| {
            self.destructors.add(context, Due::new(move || _ = loading.run(|| callback.call(context))));
        }))
    }

    /// The destructor callbacks of the contexts that only clmem keeps alive.
    pub(super) fn due_destructors(&self) -> Vec<Due> {
        self.destructors.take_due(|context| {
            let references = self.references(context).filter(|_| !self.process.switches.is_stopped());
            let Some((0, kept)) = references else { return false };
            let objects = self.shared.own_objects(context);
            kept + objects > 0 && self.process.ledger.members_of(context.key()) <= objects.into()
        })
    }

    /// The program's references to a real context and the manager's, if it is alive.
    fn references(&self, context: Context) -> Option<(u32, u32)> {
        let known = self.process.ledger.lookup(Kind::Context, context.key()).filter(|known| known.alive)?;
        Some((known.refs, known.kept))
    }

    /// The reference count leaves out what clmem holds.
    pub(super) fn query_context(&self, call: Call, context: Context, name: u32, reply: Reply) -> Option<Plan> {
        let (_, kept) = self.references(context).filter(|_| name == CL_CONTEXT_REFERENCE_COUNT)?;
        let objects = Some(self.shared.own_objects(context)).filter(|objects| kept + objects > 0)?;
        let own = kept + if self.counts_members(call.driver(), context) { objects } else { 0 };
        let all = call.driver().number::<u32>(Subject::Context(context), name)?;
        Some(Plan::answer(reply.give(&all.saturating_sub(own).to_ne_bytes())))
    }

    /// Only some drivers count a context's objects among its references. One more object shows whether this one does.
    pub(super) fn counts_members(&self, driver: Driver, context: Context) -> bool {
        let ask = || driver.number::<u32>(Subject::Context(context), CL_CONTEXT_REFERENCE_COUNT);
        // Other threads change the count too, so a trial counts only if that is back where it was.
        let trial = |_| {
            let before = ask();
            let during = driver.program_from_source(context, b" ").ok().and_then(|_program| ask());
            (ask() == before).then_some(during > before)
        };
        (0..16).find_map(trial).unwrap_or(false)
    }
}
