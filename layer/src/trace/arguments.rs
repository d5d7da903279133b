//! A call's arguments by name, and how they appear in a trace.

use clmem_ledger::Kind;
use opencl_sys::{CL_BUFFER_CREATE_TYPE_REGION, cl_buffer_region, cl_image_desc, cl_image_format};

use super::Tracer;
use super::line::Line;
use crate::abi::{Pointer, Value, array};
use crate::dispatch::CallId;
use crate::hooks::{Call, Values};

/// An argument that the call does not have reads as zero.
#[derive(Clone, Copy)]
pub struct Args<'a>(pub Values<'a>);

impl Args<'_> {
    #[inline(always)]
    pub fn get(self, name: &str) -> Value {
        self.0.iter().find(|(own, _)| *own == name).map_or(Value::Nothing, |&(_, value)| value)
    }

    /// A number or a handle.
    #[inline(always)]
    pub fn number(self, name: &str) -> u64 {
        match self.get(name) {
            Value::Unsigned(number) | Value::Handle(_, number) => number,
            Value::Signed(number) => number as u64,
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn size(self, name: &str) -> usize {
        self.number(name) as usize
    }

    #[inline(always)]
    pub fn pointer<T>(self, name: &str) -> *mut T {
        match self.get(name) {
            Value::Pointer(pointer) => pointer.cast(),
            Value::HandlesOut(_, pointer) => pointer.cast(),
            Value::Handles(_, pointer) => pointer.cast_mut().cast(),
            Value::Sizes(pointer) => pointer.cast_mut().cast(),
            Value::Text(text) => text.0.cast_mut().cast(),
            _ => std::ptr::null_mut(),
        }
    }

    /// An origin or a region.
    ///
    /// # Safety
    /// The argument is null, or points to three sizes.
    pub unsafe fn triple(self, name: &str) -> [usize; 3] {
        // SAFETY: the caller's promise.
        unsafe { self.pointer::<[usize; 3]>(name).as_ref() }.copied().unwrap_or_default()
    }
}

impl Tracer {
    #[inline]
    pub(super) fn write_handle(&self, line: &mut Line, call: &Call, kind: Kind, handle: u64) {
        match call.ledger().lookup(kind, handle) {
            Some(known) => line.name((known.kind, known.serial)),
            None if handle == 0 => line.raw("null"),
            None if kind == Kind::SubDevice => self.write_root(line, "device", handle),
            None => line.address(handle),
        };
    }

    /// The ledger has no names for platforms and root devices, so they are numbered as they appear.
    fn write_root<'l>(&self, line: &'l mut Line, kind: &'static str, handle: u64) -> &'l mut Line {
        const MOST: usize = 256;
        let number = self.roots.with(|roots| {
            if roots.len() < MOST && !roots.contains(&(kind, handle)) {
                roots.push((kind, handle));
            }
            roots.iter().filter(|root| root.0 == kind).position(|root| root.1 == handle)
        });
        match number {
            Some(number) => line.raw("\"").raw(kind).raw("#").number(number + 1).raw("\""),
            None => line.address(handle),
        }
    }

    pub(super) fn write_handles(&self, line: &mut Line, call: &Call, kind: Kind, handles: &[u64]) {
        line.raw("[");
        handles.iter().for_each(|&handle| self.write_handle(line.item(), call, kind, handle));
        line.raw("]");
    }

    /// Writes `args`. Null pointers are left out, and no address appears, so that two runs read the same.
    ///
    /// # Safety
    /// The arguments are as OpenCL requires.
    pub(super) unsafe fn write_arguments(&self, line: &mut Line, call: &Call, args: Args) {
        line.key("args").raw("{");
        let mut count = 0;
        for &(name, value) in args.0 {
            // SAFETY: the caller's promise. An array's length is the last number before it.
            unsafe {
                match value {
                    Value::Unsigned(number) => {
                        count = number as usize;
                        line.key(name).number(number);
                    }
                    Value::Signed(number) => _ = line.key(name).number(number),
                    Value::Handle(kind, handle) => self.write_handle(line.key(name), call, kind, handle),
                    Value::Handles(kind, list) if !list.is_null() => {
                        self.write_handles(line.key(name), call, kind, array(list, count));
                    }
                    Value::Text(text) if !text.0.is_null() => _ = line.key(name).text(&text.read()),
                    Value::Sizes(sizes) if !sizes.is_null() => {
                        let length = match name {
                            "lengths" | "sizes" => count,
                            // The driver would refuse such a launch without reading them.
                            "global_offset" | "global_size" | "local_size" if count > 3 => 0,
                            "global_offset" | "global_size" | "local_size" => count,
                            _ => 3,
                        };
                        line.key(name).numbers(array(sizes, length).iter().copied());
                    }
                    Value::Pointer(pointer) if !pointer.is_null() => {
                        self.write_pointer(line.key(name), call, args, name, pointer);
                    }
                    _ => {}
                }
            }
        }
        line.raw("}");
    }

    /// # Safety
    /// `pointer` is the argument `name`, and is as OpenCL requires.
    unsafe fn write_pointer(&self, line: &mut Line, call: &Call, args: Args, name: &str, pointer: Pointer) {
        use CallId::*;
        // SAFETY: the caller's promise.
        unsafe {
            match (name, call.id) {
                ("platform", _) => self.write_root(line, "platform", pointer.addr() as u64),
                ("ptr" | "dst_ptr" | "src_ptr" | "svm_ptr" | "host_ptr", _)
                | ("arg_value", clSetKernelArgSVMPointer | clSetKernelArgMemPointerINTEL) => {
                    self.memory.write_pointer(line, pointer.addr())
                }
                ("svm_pointers", _) => {
                    line.raw("[");
                    for &pointer in array(pointer.cast::<usize>(), args.size("num_pointers")) {
                        self.memory.write_pointer(line.item(), pointer);
                    }
                    line.raw("]")
                }
                ("pattern", _) if args.size("pattern_size") <= 128 => {
                    line.hex(array(pointer.cast(), args.size("pattern_size")))
                }
                ("fill_color", _) => {
                    line.hex(array(pointer.cast(), self.memory.color_bytes(call, args.number("image"))))
                }
                ("format", _) => {
                    let format = &*pointer.cast::<cl_image_format>();
                    line.numbers([format.image_channel_order, format.image_channel_data_type])
                }
                ("description", _) => {
                    line.raw("{").key("type").number((*pointer.cast::<cl_image_desc>()).image_type).raw("}")
                }
                ("create_info", _) if args.number("create_type") == u64::from(CL_BUFFER_CREATE_TYPE_REGION) => {
                    let region = &*pointer.cast::<cl_buffer_region>();
                    line.raw("{").key("origin").number(region.origin).key("size").number(region.size).raw("}")
                }
                (
                    "properties",
                    clCreateCommandQueueWithProperties
                    | clCreateCommandQueueWithPropertiesKHR
                    | clCreateSamplerWithProperties,
                ) => {
                    let list = pointer.cast::<u64>();
                    let length = (0..64).step_by(2).find(|&at| *list.add(at) == 0).unwrap_or(64);
                    line.numbers(array(list, length).iter().copied())
                }
                _ => line.word("host"),
            };
        }
    }
}
