//! How a call's arguments appear in a trace. No address does, so that two runs of a program read the same.

use clmem_ledger::{Key, Kind};
use clmem_runtime::process::Located;
use clmem_runtime::sync::Locked;
use clmem_runtime::trace::{Line, Name, Named};

use crate::call::Call;
use crate::cl::{Command, Operation, Place, Request, Transfer, Value};

const MOST_ROOTS: usize = 256;
const MOST_PATTERN_BYTES: usize = 128;
const MOST_PROPERTIES: usize = 32;

/// The ledger has no names for platforms and root devices, so they are numbered here in the order of their appearance.
#[derive(Default)]
pub struct RootNames(Locked<Vec<(&'static str, u64)>>);

impl RootNames {
    #[inline]
    pub fn write_handle<'l>(&self, line: &'l mut Line, call: Call, (kind, handle): (Kind, u64)) -> &'l mut Line {
        match named(call, kind, handle) {
            Named::Unknown(root @ 1..) if kind == Kind::SubDevice => self.write_root(line, "device", root),
            named => line.named(named),
        }
    }

    fn write_root<'l>(&self, line: &'l mut Line, kind: &'static str, handle: u64) -> &'l mut Line {
        let number = self.0.with(|roots| {
            if roots.len() < MOST_ROOTS && !roots.contains(&(kind, handle)) {
                roots.push((kind, handle));
            }
            roots.iter().filter(|root| root.0 == kind).position(|root| root.1 == handle)
        });
        match number {
            Some(number) => line.raw("\"").raw(kind).raw("#").number(number + 1).raw("\""),
            None => line.named(Named::Unknown(handle)),
        }
    }

    /// Writes `args`, which leaves out null pointers and the places for results.
    pub fn write_arguments(&self, line: &mut Line, call: Call, request: &dyn Request) {
        line.key("args").raw("{");
        request.each_argument(&mut |name, value| {
            if !matches!(value, Value::Absent) {
                self.write_value(line.key(name), call, request, value);
            }
        });
        line.raw("}");
    }

    #[inline]
    fn write_value(&self, line: &mut Line, call: Call, request: &dyn Request, value: Value) {
        match value {
            Value::Unsigned(number) => line.number(number),
            Value::Signed(number) => line.number(number),
            Value::Handle(handle) => self.write_handle(line, call, handle.pair()),
            Value::Handles(kind, list) => {
                line.list(list.iter(), |line, &handle| self.write_handle(line, call, (kind, handle)))
            }
            Value::Platform(platform) => self.write_root(line, "platform", platform),
            Value::Text(text) => line.text(&text.lossy()),
            Value::Sizes(sizes) => line.numbers(sizes.iter().copied()),
            Value::Address(address) => write_address(line, call, address.get()),
            Value::Addresses(list) => line.list(list.iter(), |line, address| write_address(line, call, address.get())),
            Value::Pattern(pattern) if pattern.len() <= MOST_PATTERN_BYTES => {
                line.hex(pattern.iter().map(|byte| &byte.0))
            }
            Value::FillColor(color) => {
                let shape = match request.operation() {
                    Operation::Enqueue(_, _, Command::Transfer(Transfer { to: Place::Image(image, _), .. })) => {
                        call.objects().memory.shape_of(call.ledger(), image)
                    }
                    _ => None,
                };
                line.hex(shape.map(|shape| color.bytes(&shape)).as_deref().unwrap_or_default())
            }
            Value::ImageFormat(format) => line
                .numbers(format.get().into_iter().flat_map(|it| [it.image_channel_order, it.image_channel_data_type])),
            Value::ImageDescription(image) => {
                line.raw("{").key("type").number(image.get().map_or(0, |it| it.image_type)).raw("}")
            }
            Value::BufferRegion(region) => {
                line.raw("{").key("origin").number(region.origin).key("size").number(region.size).raw("}")
            }
            Value::Properties(properties) => line.numbers(properties.pairs().take(MOST_PROPERTIES).flatten()),
            Value::Pattern(_) | Value::Opaque | Value::Absent => line.word("host"),
        };
    }
}

pub fn named(call: Call, kind: Kind, handle: u64) -> Named {
    Named::new(call.ledger().lookup(kind, Key::opencl(handle)), handle)
}

/// The SVM allocation that holds an address, and the offset in it.
pub fn locate(call: Call, address: usize) -> Option<(Name, u64)> {
    call.process().locate(Key::opencl(address as u64)).map(Located::name_and_offset)
}

/// Writes `"svm#1"`, `"svm#1+64"` or `"host"`.
fn write_address(line: &mut Line, call: Call, address: usize) -> &mut Line {
    match locate(call, address) {
        None => line.word("host"),
        Some((name, offset)) => line.name_and_offset(name, offset),
    }
}
