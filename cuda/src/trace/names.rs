//! The names of objects and addresses. No address appears in a trace, so that two runs of a program read the same.

use clmem_ledger::{Key, Kind};
use clmem_runtime::process::Located;
use clmem_runtime::trace::{Line, Name, Named};

use crate::api::{Address, Stream, Value};
use crate::call::Call;

/// The allocation that holds an address, and the offset in it.
pub fn locate(call: &Call, address: u64) -> Option<(Name, u64)> {
    call.process.locate(Key::cuda(address)).map(Located::name_and_offset)
}

pub fn write_value<'l>(line: &'l mut Line, call: &Call, value: Value) -> &'l mut Line {
    match value {
        Value::Number(number) => line.number(number),
        Value::Text(text) => line.text(&text.to_string_lossy()),
        Value::Address(0) | Value::Absent => line.raw("null"),
        Value::Object(kind, handle) => line.named(named(call, kind, handle)),
        Value::Stream(stream) => match call.stream(stream) {
            Stream::LEGACY => line.word("default"),
            Stream::PER_THREAD => line.word("per-thread"),
            _ => line.named(named(call, Kind::Stream, stream.0)),
        },
        Value::Address(address) => match locate(call, address) {
            Some((name, offset)) => line.name_and_offset(name, offset),
            None => line.word(if is_on_device(call, Address(address)) { "device" } else { "host" }),
        },
    }
}

pub fn is_on_device(call: &Call, address: Address) -> bool {
    call.driver.locate(address).is_some_and(|(is_on_host, _)| !is_on_host)
}

pub fn named(call: &Call, kind: Kind, handle: u64) -> Named {
    Named::new(call.ledger().lookup(kind, Key::cuda(handle)), handle)
}
