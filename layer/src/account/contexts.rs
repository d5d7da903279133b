//! Contexts and sub-devices.

use std::time::Instant;

use clmem_ledger::{Cause, Creation, Detail, DriverView, Kind, Payer};
use clmem_report::settings::REUSE_CONTEXTS;
use clmem_runtime::last_reading;
use clmem_runtime::process::{Measuring, UsedCards};

use super::creation::record;
use super::destruction::SafeCallbacks;
use super::devices;
use super::measured::is_left_to_manager;
use super::references::retain;
use crate::call::Call;
use crate::cl::{Context, ContextRequest, Device, Outcome};

/// What is measured before a context is made, to learn what that costs.
pub struct Started {
    /// `None` for a device's first context, whose time any program has to pay.
    known_device: Option<u8>,
    view: Option<DriverView>,
    measuring: Option<Measuring>,
    /// This is set if the device is not known yet.
    cards: Option<UsedCards>,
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
    // A request by type may get another device than the first.
    let is_sure = !request.devices.is_empty() || call.ledger().device_numbers().count() == 1;
    let is_measured = is_sure && !is_left_to_manager(call, REUSE_CONTEXTS);
    let measuring =
        known_device.filter(|_| is_measured).and_then(|it| call.process().begin_measuring(it, Cause::Context, None));
    let cards = known_device.is_none().then(|| call.process().cards_without_this_process()).flatten();
    Box::new(Started { known_device, view, measuring, cards, time: Instant::now() })
}

pub fn created(call: Call, request: &ContextRequest, started: Started, outcome: Outcome, callbacks: &SafeCallbacks) {
    let (process, entered) =
        (call.process(), outcome.made().map(|context| enter(call, request, &started, context, callbacks)));
    let of_first = || process.begin_measuring_from_nothing(entered?.0, started.cards.as_ref()?);
    match started.measuring.or_else(of_first) {
        Some(measuring) => {
            process.end_measuring(measuring, &|| entered.map(|(_, site)| Payer::new(Cause::Context, site)))
        }
        None => process.start_metering(),
    }
    last_reading::ask_for(process);
}

/// Returns the number of its first device, and its site.
fn enter(
    call: Call,
    request: &ContextRequest,
    started: &Started,
    context: Context,
    callbacks: &SafeCallbacks,
) -> (u8, u32) {
    let (elapsed, ledger) = (started.time.elapsed(), call.ledger());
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
    call.process().note_context_cost(first, started.view.clone().filter(|_| is_repeat));
    (first, site)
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
