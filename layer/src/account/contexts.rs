//! Contexts and sub-devices.

use std::time::Instant;

use clmem_ledger::{Creation, Detail, DriverView, Kind};
use clmem_report::settings::REUSE_CONTEXTS;

use super::creation::record;
use super::destruction::SafeCallbacks;
use super::devices;
use super::references::retain;
use crate::call::Call;
use crate::cl::{ContextRequest, Device, Outcome};

/// What is measured before a context is made, to learn what that costs.
pub struct Started {
    /// `None` for a device's first context, whose time any program has to pay.
    known_device: Option<u8>,
    view: Option<DriverView>,
    time: Instant,
}

pub fn start(call: Call, request: &ContextRequest) -> Box<Started> {
    // The driver has not accepted the device yet, so its handle is only compared with known ones.
    let known_device = match request.devices.first() {
        Some(device) => call.ledger().find_device(device.key()),
        None => call.ledger().device_numbers().next(),
    };
    // Asking the driver for its view would take longer than answering with a persistent context.
    let measured = known_device.filter(|_| !call.process().switches.reuses(REUSE_CONTEXTS));
    let view = measured.and_then(|device| call.process().view_if_due(device));
    Box::new(Started { known_device, view, time: Instant::now() })
}

pub fn created(call: Call, request: &ContextRequest, started: Started, outcome: Outcome, callbacks: &SafeCallbacks) {
    let (elapsed, ledger) = (started.time.elapsed(), call.ledger());
    let Some(context) = outcome.made() else { return };
    // PoCL 3.1 answers the query with root devices, so the program's own list comes first.
    let devices =
        if request.devices.is_empty() { call.driver().devices_of_context(context) } else { request.devices.to_vec() };
    let first = devices.first().map_or(0, |&device| devices::number(call, device, callbacks));
    let device = devices::number_of_set(call, &devices, callbacks);
    let destructor = callbacks.register_for_context(call, context, device);
    let sub_devices = ledger.sub_device_list(devices.iter().map(|device| device.key()));
    let site = record(
        call,
        Creation { device, detail: sub_devices, destructor, ..Creation::new(Kind::Context, context.key(), None) },
    );
    if sub_devices != Detail::None || request.properties.if_shareable().is_err() {
        ledger.mark_unshareable(site);
    }
    let is_repeat = started.known_device == Some(first);
    if is_repeat {
        ledger.add_site_time(site, elapsed.as_nanos() as u64);
    }
    call.process().note_context_cost(first, started.view.filter(|_| is_repeat));
}

pub fn split(call: Call, parent: Device, sub_devices: &[Device], callbacks: &SafeCallbacks) {
    for sub_device in sub_devices {
        // Intel's GPU runtime answers every split with the same sub-devices, and adds a reference to each.
        if call.ledger().lookup(Kind::SubDevice, sub_device.key()).is_some_and(|known| known.refs > 0) {
            retain(call, sub_device.any());
            continue;
        }
        let device = devices::number(call, parent, callbacks);
        record(
            call,
            Creation { device, ..Creation::new(Kind::SubDevice, sub_device.key(), Some(parent.any().pair())) },
        );
    }
}
