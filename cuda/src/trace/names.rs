//! The names of objects and addresses. No address appears in a trace, so that two runs of a program read the same.

use std::collections::BTreeMap;
use std::ops::Range;

use clmem_ledger::Kind;
use clmem_runtime::sync::Locked;
use clmem_runtime::trace::{Line, Name, Named};

use crate::api::{Address, Stream, Value, key};
use crate::call::Call;

/// The end of each range of addresses and its allocation, by the range's start.
#[derive(Default)]
pub struct Names(Locked<BTreeMap<u64, (u64, Name)>>);

impl Names {
    pub fn add(&self, range: Range<u64>, name: Name) {
        self.0.with(|ranges| ranges.insert(range.start, (range.end, name)));
    }

    /// Another thread may have been given the address already, so the range goes only if it still has this name.
    pub fn remove(&self, start: u64, name: Name) {
        self.0.with(|ranges| ranges.extract_if(start..=start, |_, range| range.1 == name).count());
    }

    pub fn remove_all_in(&self, range: Range<u64>) {
        self.0.with(|ranges| ranges.extract_if(range, |_, _| true).count());
    }

    /// The allocation that holds an address, and the offset in it.
    pub fn locate(&self, address: u64) -> Option<(Name, u64)> {
        self.0.with(|ranges| {
            let (&start, &(end, name)) = ranges.range(..=address).next_back()?;
            (address < end).then_some((name, address - start))
        })
    }

    pub fn write_value<'l>(&self, line: &'l mut Line, call: &Call, value: Value) -> &'l mut Line {
        match value {
            Value::Number(number) => line.number(number),
            Value::Text(text) => line.text(&text.to_string_lossy()),
            Value::Object(_, 0) | Value::Address(0) | Value::Absent => line.raw("null"),
            Value::Object(kind, handle) => line.named(named(call, kind, handle)),
            Value::Stream(stream) => match call.stream(stream) {
                Stream::LEGACY => line.word("default"),
                Stream::PER_THREAD => line.word("per-thread"),
                _ => line.named(named(call, Kind::Stream, stream.0)),
            },
            Value::Address(address) => match self.locate(address) {
                Some((name, offset)) => line.name_and_offset(name, offset),
                None => line.word(if is_on_device(call, Address(address)) { "device" } else { "host" }),
            },
        }
    }
}

pub fn is_on_device(call: &Call, address: Address) -> bool {
    call.driver.locate(address).is_some_and(|(is_on_host, _)| !is_on_host)
}

pub fn named(call: &Call, kind: Kind, handle: u64) -> Named {
    Named::new(call.ledger().lookup(kind, key(handle)), handle)
}
