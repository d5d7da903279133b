//! Calls through a table of OpenCL functions, and references that release themselves.

use crate::{Error, Result};
use opencl_sys::*;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, null, null_mut};

/// OpenCL's functions. Any of them may be missing.
pub type Table = opencl_sys::cl_icd::_cl_icd_dispatch;

/// An OpenCL object that somebody else keeps alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

// SAFETY: OpenCL objects belong to no thread, and the manager sets no kernel arguments.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// # Safety
    /// The object is alive, and of the kind expected, whenever the handle is passed to the manager.
    pub unsafe fn new(raw: *mut c_void) -> Self {
        Self(raw)
    }

    pub fn raw(self) -> *mut c_void {
        self.0
    }

    pub(crate) fn address(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Context,
    Queue,
    Program,
    Kernel,
    Buffer,
    Event,
}

/// One reference to an object, released when dropped.
pub struct Reference {
    handle: Handle,
    kind: Kind,
    driver: Driver,
}

impl Reference {
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// Gives the reference away.
    pub fn into_raw(self) -> *mut c_void {
        std::mem::ManuallyDrop::new(self).handle.0
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        if !clmem_os::fork::is_child() {
            self.driver.release(self.kind, self.handle);
        }
    }
}

/// Calls a function that returns a status.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let status = match $driver.0.$name {
            // SAFETY: handles are alive by `Handle`'s contract; each pointer comes from a live
            // value or slice, and is passed with its length.
            Some(function) => unsafe { function($($argument),*) },
            None => CL_INVALID_OPERATION,
        };
        check(stringify!($name), status)
    }};
}

/// Calls a function that returns an object, adding its last argument.
macro_rules! create {
    ($driver:expr, $kind:ident, $name:ident($($argument:expr),*)) => {{
        let mut status = CL_INVALID_OPERATION;
        // SAFETY: as in `call`.
        let raw = $driver.0.$name.map(|function| unsafe { function($($argument,)* &mut status) });
        check(stringify!($name), status)
            .map(|()| $driver.adopt(Kind::$kind, raw.unwrap_or(null_mut())))
    }};
}

/// Asks a `clGet*Info` function for a list.
macro_rules! list {
    ($driver:expr, $name:ident($($argument:expr),*), $zero:expr) => {{
        let mut bytes = 0;
        call!($driver, $name($($argument,)* 0, null_mut(), &mut bytes)).and_then(|()| {
            let mut items = vec![$zero; bytes.div_ceil(size_of_val(&$zero))];
            let out = items.as_mut_ptr().cast();
            call!($driver, $name($($argument,)* bytes, out, null_mut())).map(|()| items)
        })
    }};
}

/// Asks a `clGet*Info` function for one value.
macro_rules! value {
    ($driver:expr, $name:ident($($argument:expr),*), $zero:expr) => {{
        let mut value = $zero;
        let (size, out) = (size_of_val(&value), ptr::from_mut(&mut value).cast());
        call!($driver, $name($($argument,)* size, out, null_mut())).map(|()| value)
    }};
}

fn check(call: &'static str, status: cl_int) -> Result<()> {
    if status == CL_SUCCESS { Ok(()) } else { Err(Error::OpenCl { call, status }) }
}

fn text(bytes: Result<Vec<u8>>) -> Result<String> {
    Ok(String::from_utf8_lossy(&bytes?).trim_end_matches('\0').trim().to_owned())
}

const NONE: Handle = Handle(null_mut());

#[derive(Clone, Copy)]
pub(crate) struct Driver(pub &'static Table);

// SAFETY: the table is never written, and holds only addresses of functions.
unsafe impl Send for Driver {}
// SAFETY: as above.
unsafe impl Sync for Driver {}

/// References.
impl Driver {
    fn adopt(self, kind: Kind, raw: *mut c_void) -> Reference {
        Reference { handle: Handle(raw), kind, driver: self }
    }

    pub fn retain(self, kind: Kind, Handle(raw): Handle) -> Result<Reference> {
        match kind {
            Kind::Context => call!(self, clRetainContext(raw)),
            Kind::Queue => call!(self, clRetainCommandQueue(raw)),
            Kind::Program => call!(self, clRetainProgram(raw)),
            Kind::Kernel => call!(self, clRetainKernel(raw)),
            Kind::Buffer => call!(self, clRetainMemObject(raw)),
            Kind::Event => call!(self, clRetainEvent(raw)),
        }
        .map(|()| self.adopt(kind, raw))
    }

    pub fn release(self, kind: Kind, Handle(raw): Handle) {
        // A release fails only on a lost device, where nothing more can be done.
        let _ = match kind {
            Kind::Context => call!(self, clReleaseContext(raw)),
            Kind::Queue => call!(self, clReleaseCommandQueue(raw)),
            Kind::Program => call!(self, clReleaseProgram(raw)),
            Kind::Kernel => call!(self, clReleaseKernel(raw)),
            Kind::Buffer => call!(self, clReleaseMemObject(raw)),
            Kind::Event => call!(self, clReleaseEvent(raw)),
        };
    }

    /// Has `notify` run when a context (OpenCL 3.0) or a buffer is destroyed.
    pub fn on_destroy<F>(self, kind: Kind, object: Handle, notify: F) -> Result<()>
    where
        F: FnOnce() + Send + 'static,
    {
        unsafe extern "C" fn run<F: FnOnce()>(_: *mut c_void, data: *mut c_void) {
            if !clmem_os::fork::is_child() {
                // SAFETY: this is the box made below, and the driver calls once.
                let notify = unsafe { Box::from_raw(data.cast::<F>()) };
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(notify));
            }
        }
        let data = Box::into_raw(Box::new(notify));
        match kind {
            Kind::Context => {
                call!(self, clSetContextDestructorCallback(object.0, Some(run::<F>), data.cast()))
            }
            _ => call!(self, clSetMemObjectDestructorCallback(object.0, Some(run::<F>), data.cast())),
        }
        // SAFETY: the driver has refused the box, so it is still ours.
        .inspect_err(|_| drop(unsafe { Box::from_raw(data) }))
    }
}

/// Platforms, devices, contexts and queues.
impl Driver {
    pub fn platforms(self) -> Result<Vec<Handle>> {
        let mut count = 0;
        call!(self, clGetPlatformIDs(0, null_mut(), &mut count))?;
        let mut all = vec![NONE; count as usize];
        call!(self, clGetPlatformIDs(count, all.as_mut_ptr().cast(), null_mut())).map(|()| all)
    }

    pub fn devices(self, platform: Handle) -> Result<Vec<Handle>> {
        let (mut count, any) = (0, CL_DEVICE_TYPE_ALL);
        call!(self, clGetDeviceIDs(platform.0, any, 0, null_mut(), &mut count))?;
        let mut all = vec![NONE; count as usize];
        let out = all.as_mut_ptr().cast();
        call!(self, clGetDeviceIDs(platform.0, any, count, out, null_mut())).map(|()| all)
    }

    pub fn platform_text(self, platform: Handle, what: cl_platform_info) -> Result<String> {
        text(list!(self, clGetPlatformInfo(platform.0, what), 0u8))
    }

    pub fn device_text(self, device: Handle, what: cl_device_info) -> Result<String> {
        text(list!(self, clGetDeviceInfo(device.0, what), 0u8))
    }

    pub fn device_number(self, device: Handle, what: cl_device_info) -> Result<u64> {
        value!(self, clGetDeviceInfo(device.0, what), 0u64)
    }

    pub fn platform_of(self, device: Handle) -> Result<Handle> {
        value!(self, clGetDeviceInfo(device.0, CL_DEVICE_PLATFORM), NONE)
    }

    /// `properties` is empty or ends with a zero.
    pub fn create_context(
        self,
        devices: &[Handle],
        properties: &[cl_context_properties],
        notify: unsafe extern "C-unwind" fn(*const c_char, *const c_void, usize, *mut c_void),
        data: usize,
    ) -> Result<Reference> {
        type Notify = unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void);
        // SAFETY: both are C's calling convention. The pointer is only passed on, and is never called from Rust.
        let notify = unsafe { std::mem::transmute::<*const (), Notify>(notify as *const ()) };
        let properties = if properties.is_empty() { null() } else { properties.as_ptr() };
        let (count, devices) = (devices.len() as cl_uint, devices.as_ptr().cast());
        create!(self, Context, clCreateContext(properties, count, devices, Some(notify), data as *mut c_void))
    }

    pub fn context_references(self, context: Handle) -> Result<u32> {
        value!(self, clGetContextInfo(context.0, CL_CONTEXT_REFERENCE_COUNT), 0u32)
    }

    pub fn create_queue(self, context: Handle, device: Handle) -> Result<Reference> {
        create!(self, Queue, clCreateCommandQueue(context.0, device.0, 0))
    }
}

/// Programs and kernels.
impl Driver {
    pub fn program_from_source(self, context: Handle, source: &[u8]) -> Result<Reference> {
        // A length of zero would mean "up to the terminator".
        let source = if source.is_empty() { b"\n" } else { source };
        let (mut start, length) = (source.as_ptr().cast(), source.len());
        create!(self, Program, clCreateProgramWithSource(context.0, 1, &raw mut start, &length))
    }

    pub fn program_from_il(self, context: Handle, il: &[u8]) -> Result<Reference> {
        create!(self, Program, clCreateProgramWithIL(context.0, il.as_ptr().cast(), il.len()))
    }

    pub fn program_from_binaries(self, context: Handle, devices: &[Handle], binaries: &[Vec<u8>]) -> Result<Reference> {
        if devices.len() != binaries.len() {
            check("clCreateProgramWithBinary", CL_INVALID_BINARY)?;
        }
        let lengths: Vec<_> = binaries.iter().map(Vec::len).collect();
        let mut starts: Vec<_> = binaries.iter().map(Vec::as_ptr).collect();
        let (count, devices) = (devices.len() as cl_uint, devices.as_ptr().cast());
        let (lengths, starts) = (lengths.as_ptr(), starts.as_mut_ptr());
        create!(self, Program, clCreateProgramWithBinary(context.0, count, devices, lengths, starts, null_mut()))
    }

    pub fn build(self, program: Handle, options: Option<&CStr>) -> Result<()> {
        call!(self, clBuildProgram(program.0, 0, null(), options.map_or(null(), CStr::as_ptr), None, null_mut()))
    }

    pub fn build_log(self, program: Handle, device: Handle) -> Result<String> {
        text(list!(self, clGetProgramBuildInfo(program.0, device.0, CL_PROGRAM_BUILD_LOG), 0u8))
    }

    pub fn kernel_names(self, program: Handle) -> Vec<String> {
        let names = text(list!(self, clGetProgramInfo(program.0, CL_PROGRAM_KERNEL_NAMES), 0u8));
        names.unwrap_or_default().split_terminator(';').map(Into::into).collect()
    }

    /// The binary for each of `devices`, in that order.
    pub fn binaries(self, program: Handle, devices: &[Handle]) -> Result<Vec<Vec<u8>>> {
        let order = list!(self, clGetProgramInfo(program.0, CL_PROGRAM_DEVICES), NONE)?;
        let sizes = list!(self, clGetProgramInfo(program.0, CL_PROGRAM_BINARY_SIZES), 0usize)?;
        let mut all: Vec<_> = sizes.iter().map(|&size| vec![0u8; size]).collect();
        let mut starts: Vec<_> = all.iter_mut().map(Vec::as_mut_ptr).collect();
        let (bytes, out) = (size_of_val(&starts[..]), starts.as_mut_ptr().cast());
        call!(self, clGetProgramInfo(program.0, CL_PROGRAM_BINARIES, bytes, out, null_mut()))?;
        let missing = Error::OpenCl { call: "clGetProgramInfo", status: CL_INVALID_BINARY };
        let take = |device| {
            let binary = all.get_mut(order.iter().position(|other| other == device)?)?;
            Some(std::mem::take(binary)).filter(|binary| !binary.is_empty())
        };
        devices.iter().map(take).collect::<Option<_>>().ok_or(missing)
    }

    pub fn create_kernel(self, program: Handle, name: &CStr) -> Result<Reference> {
        create!(self, Kernel, clCreateKernel(program.0, name.as_ptr()))
    }
}

/// Buffers, and the commands that use them.
impl Driver {
    pub fn create_buffer(self, context: Handle, bytes: usize) -> Result<Reference> {
        create!(self, Buffer, clCreateBuffer(context.0, CL_MEM_READ_WRITE, bytes, null_mut()))
    }

    pub fn context_of(self, queue: Handle) -> Result<Handle> {
        value!(self, clGetCommandQueueInfo(queue.0, CL_QUEUE_CONTEXT), NONE)
    }

    /// An event that completes once every command now in the queue has, even if they run out of order.
    pub fn marker(self, queue: Handle) -> Result<Reference> {
        let mut event = null_mut();
        call!(self, clEnqueueMarkerWithWaitList(queue.0, 0, null(), &mut event))?;
        let event = self.adopt(Kind::Event, event);
        call!(self, clFlush(queue.0)).map(|()| event)
    }

    pub fn event_status(self, event: Handle) -> Result<cl_int> {
        value!(self, clGetEventInfo(event.0, CL_EVENT_COMMAND_EXECUTION_STATUS), 0)
    }

    pub fn buffer_references(self, buffer: Handle) -> Result<u32> {
        value!(self, clGetMemObjectInfo(buffer.0, CL_MEM_REFERENCE_COUNT), 0u32)
    }

    /// Writes the first byte and waits, which makes a driver allocate the whole buffer.
    pub fn touch(self, queue: Handle, buffer: Handle) -> Result<()> {
        let zero = c"".as_ptr().cast();
        call!(self, clEnqueueFillBuffer(queue.0, buffer.0, zero, 1, 0, 1, 0, null(), null_mut()))?;
        call!(self, clFinish(queue.0))
    }
}
