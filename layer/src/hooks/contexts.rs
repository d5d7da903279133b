//! Contexts and sub-devices.

use std::time::Instant;

use clmem_ledger::Creation;
use clmem_ledger::Kind;
use clmem_report::DriverView;
use opencl_sys::{CL_PLATFORM_VERSION, CL_SUCCESS};

use super::{Call, Hook, Retain, handles_made, watches};
use crate::abi::*;
use crate::reuse;

pub struct CreateContext {
    properties: Pointer,
    count: u32,
    devices: List<Device>,
    started: Option<Instant>,
    /// `None` for a device's first context, whose time any program pays.
    known_device: Option<u8>,
    view_before: Option<DriverView>,
}

impl CreateContext {
    pub fn on(properties: Pointer, count: u32, devices: List<Device>) -> Self {
        CreateContext { properties, count, devices, started: None, known_device: None, view_before: None }
    }
}

impl Hook<Context> for CreateContext {
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        // The driver has not vouched for this handle yet, so it is only compared with known ones.
        // SAFETY: the list has `count` entries.
        let first = unsafe { array(self.devices.0, self.count as usize) }.first();
        self.known_device = match first {
            Some(device) => call.ledger().find_device(device.0),
            None => call.ledger().device_numbers().next(),
        };
        // Asking the driver for its view would take longer than answering with the persistent context.
        let measured = self.known_device.filter(|_| !reuse::is_on(reuse::REUSE_CONTEXTS));
        self.view_before = measured.and_then(|device| call.process.driver_view(device));
        self.started = Some(Instant::now());
        Ok(())
    }

    unsafe fn after(&mut self, call: &Call, context: &mut Context, _: Status) {
        let Some(elapsed) = self.started.map(|started| started.elapsed()).filter(|_| context.0 != 0) else { return };
        if reuse::is_shared(*context) {
            // SAFETY: `Retain` reads no memory of the caller's.
            return unsafe { Retain(*context).after(call, &mut { CL_SUCCESS }, CL_SUCCESS) };
        }
        // SAFETY: the context is new, and so its devices are live.
        let (devices, device, watch) = unsafe {
            // PoCL 3.1 answers the query with root devices, so the program's own list comes first.
            let given: Vec<u64> = array(self.devices.0, self.count as usize).iter().map(|device| device.0).collect();
            let devices = if given.is_empty() { call.driver().devices_of(*context) } else { given };
            let first = devices.first().map(|&device| Handle(device));
            let device = first.map_or(0, |device| device_number(call, device));
            (devices, device, watches::context(call, *context, device))
        };
        let detail = call.ledger().sub_device_list(&devices);
        let site = call.record(Creation { device, detail, watch, ..Creation::new(Kind::Context, context.0, None) });
        // SAFETY: the driver has accepted the properties, so they are null or end with a zero.
        if detail != 0 || unsafe { reuse::shareable_properties(self.properties) }.is_err() {
            call.ledger().mark_unshareable(site);
        }
        let is_repeat = self.known_device == Some(device);
        if is_repeat {
            call.ledger().add_site_time(site, elapsed.as_nanos() as u64);
        }
        call.process.note_context_cost(device, self.view_before.take().filter(|_| is_repeat));
    }
}

/// The ledger's number for a device. A sub-device counts towards its root.
///
/// # Safety
/// The device is live.
unsafe fn device_number(call: &Call, device: Device) -> u8 {
    let ledger = call.ledger();
    let known =
        ledger.find_device(device.0).or_else(|| ledger.lookup(Kind::SubDevice, device.0).map(|known| known.device));
    known.unwrap_or_else(|| {
        // SAFETY: the caller's promise.
        let driver = unsafe { call.driver() };
        let number = ledger.add_device(device.0, &driver.describe(device));
        call.process.watchable.learn(number, &driver.platform_text(device, CL_PLATFORM_VERSION));
        number
    })
}

pub struct CreateSubDevices(pub Device, pub u32, pub Out<Device>, pub CountOut);

impl Hook<Status> for CreateSubDevices {
    unsafe fn after(&mut self, call: &Call, _: &mut Status, status: Status) {
        let CreateSubDevices(parent, room, out, count) = *self;
        if status == CL_SUCCESS {
            // SAFETY: the call succeeded, so the parent is live too.
            let (made, device) = unsafe { (handles_made(room, out, count), device_number(call, parent)) };
            for sub_device in made {
                call.record(Creation { device, ..Creation::new(Kind::SubDevice, sub_device.0, Some(parent.typed())) });
            }
        }
    }
}
