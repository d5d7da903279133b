//! Making contexts, queues and buffers, and the commands that use them.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

use opencl_sys::{CL_INVALID_PROPERTY, CL_MEM_READ_WRITE, CL_TRUE};

use crate::driver::{CallError, CallResult, Driver, call, create, start_of};
use crate::handles::{Context, Device, Event, Mem, Queue};
use crate::references::Owned;

/// The driver reads pairs up to a zero, so any other list would lead it past the end.
fn checked(call: &'static str, properties: &[isize]) -> CallResult<*const isize> {
    let is_ended = properties.is_empty() || properties.as_chunks::<2>().1 == [0];
    if is_ended { Ok(start_of(properties)) } else { Err(CallError { call, status: CL_INVALID_PROPERTY }) }
}

impl Driver {
    /// The driver passes `data` to `notify` with each error.
    pub fn create_context(
        self,
        devices: &[Device],
        properties: &[isize],
        notify: unsafe extern "C-unwind" fn(*const c_char, *const c_void, usize, *mut c_void),
        data: usize,
    ) -> CallResult<Owned<Context>> {
        type DeclaredCallback = unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void);
        // SAFETY: "C" and "C-unwind" pass arguments in the same way, and Rust never calls through the new pointer.
        let notify = unsafe { std::mem::transmute::<*const (), DeclaredCallback>(notify as *const ()) };
        let (properties, count) = (checked("clCreateContext", properties)?, devices.len() as u32);
        create!(self, clCreateContext(properties, count, start_of(devices), Some(notify), data as *mut c_void))
    }

    pub fn context_from_type(self, properties: &[isize], device_type: u64) -> CallResult<Owned<Context>> {
        let properties = checked("clCreateContextFromType", properties)?;
        create!(self, clCreateContextFromType(properties, device_type, None, null_mut()))
    }

    pub fn create_queue(self, context: Context, device: Device) -> CallResult<Owned<Queue>> {
        create!(self, clCreateCommandQueue(context.pointer(), device.pointer(), 0))
    }

    pub fn create_buffer(self, context: Context, bytes: usize) -> CallResult<Owned<Mem>> {
        create!(self, clCreateBuffer(context.pointer(), CL_MEM_READ_WRITE, bytes, null_mut()))
    }

    /// An event that completes once every command now in the queue has, even if they run out of order.
    pub fn marker(self, queue: Queue) -> CallResult<Owned<Event>> {
        let mut event = null_mut();
        call!(self, clEnqueueMarkerWithWaitList(queue.pointer(), 0, null(), &raw mut event))?;
        self.own_result("clEnqueueMarkerWithWaitList", event)
    }

    /// A marker that completes even if nobody waits for the queue.
    pub fn flushed_marker(self, queue: Queue) -> CallResult<Owned<Event>> {
        self.marker(queue).and_then(|marker| self.flush(queue).map(|()| marker))
    }

    pub fn flush(self, queue: Queue) -> CallResult {
        call!(self, clFlush(queue.pointer()))
    }

    pub fn finish(self, queue: Queue) -> CallResult {
        call!(self, clFinish(queue.pointer()))
    }

    /// Returns once the event's command has completed or failed. Its status says which.
    pub fn wait(self, event: Event) {
        let _ = call!(self, clWaitForEvents(1, &event.pointer()));
    }

    /// Writes the first byte and waits, which makes a driver allocate the whole buffer.
    pub fn touch(self, queue: Queue, buffer: Mem) -> CallResult {
        let zero = c"".as_ptr().cast();
        call!(self, clEnqueueFillBuffer(queue.pointer(), buffer.pointer(), zero, 1, 0, 1, 0, null(), null_mut()))?;
        self.finish(queue)
    }

    /// Writes to the start of a buffer and waits. It uses a queue of its own, so it waits for no other command.
    pub fn write(self, context: Context, device: Device, buffer: Mem, bytes: &[MaybeUninit<u8>]) -> CallResult {
        let queue = self.create_queue(context, device)?;
        let (buffer, length, from) = (buffer.pointer(), bytes.len(), start_of(bytes));
        call!(self, clEnqueueWriteBuffer(queue.pointer(), buffer, CL_TRUE, 0, length, from, 0, null(), null_mut()))?;
        self.finish(*queue)
    }

    /// Whether a word can be written to a device through this context.
    pub fn can_write_to(self, context: Context, device: Device) -> bool {
        let word = [MaybeUninit::new(0); 4];
        self.create_buffer(context, word.len()).and_then(|buffer| self.write(context, device, *buffer, &word)).is_ok()
    }
}
