//! Turns copies and fills into the records of a trace, and dumps their data.

use clmem_ledger::Kind;
use clmem_runtime::boundary::guarded_heavy;
use clmem_runtime::trace::{Line, Location, Tracer, TransferEnd, TransferRecord, data_record, write_dumped};

use super::names::{is_on_device, locate, named};
use crate::api::{Address, End, Stream, Transfer};
use crate::call::Call;

pub fn record_of(call: &Call, transfer: &Transfer) -> TransferRecord {
    let at = |address: Address, is_on_host| TransferEnd { location: Location::at(locate(call, address.0)), is_on_host };
    let [from, to] = transfer.ends().map(|end| match end {
        End::Host(address) => at(address, true),
        End::Device(address) => at(address, false),
        End::Unified(address) => at(address, !is_on_device(call, address)),
        End::Array(it) => TransferEnd { location: Location::Object(named(call, Kind::Array, it.0)), is_on_host: false },
        End::Pattern => TransferEnd { location: Location::Pattern, is_on_host: false },
    });
    let op = match (from.location, from.is_on_host, to.is_on_host) {
        (Location::Pattern, ..) => "fill",
        (_, true, false) => "write",
        (_, false, true) => "read",
        _ => "copy",
    };
    TransferRecord { op, from, to, bytes: transfer.bytes(), moves_data: true }
}

/// Writes `data`, or the `data_id` of the record that will have it. Call it once the driver has accepted the copy.
pub fn dump(line: &mut Line, call: &Call, tracer: &'static Tracer, transfer: &Transfer, stream: Option<Stream>) {
    let Some(folder) = &tracer.data else { return };
    let region = match record_of(call, transfer).sides() {
        [true, false] => transfer.region(0),
        [false, true] => transfer.region(1),
        _ => None,
    };
    let Some(region) = region else { return };
    if stream.is_some_and(|stream| call.is_captured(stream)) {
        return write_dumped(line, &Err("the copy went into a graph".to_owned()));
    }
    // The driver is done with ordinary memory when the call returns. Only pinned or managed memory is copied later.
    let is_pinned = || call.driver.locate(Address(region.span().start as u64)).is_some();
    let Some(stream) = stream.filter(|_| is_pinned()) else { return write_dumped(line, &folder.keep_region(region)) };
    // A wait could hang a program whose stream waits for the host. In the stream's own order, the dump comes after the copy,
    // and before anything that tells the program of the copy's end.
    let (mut promise, process) = (Line::default(), call.process);
    let id = folder.promise(&mut promise);
    let sink = move || tracer.free_sink().filter(|_| !process.switches.is_stopped());
    let keep = move || {
        _ = guarded_heavy(|| sink().inspect(|sink| sink.add(&mut data_record(id, &folder.keep_region(region)))))
    };
    match call.driver.run_in_order(call.stream(stream), keep) {
        true => _ = line.raw(&promise.0),
        false => write_dumped(line, &Err("the driver would not call clmem after the copy".to_owned())),
    }
}
