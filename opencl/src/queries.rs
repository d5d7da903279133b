//! The `clGet*Info` calls, and the lists of platforms and devices.
//!
//! The methods named `query*` say why they failed. The others are for callers that only do without the answer.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use opencl_sys::*;
use zerocopy::{FromBytes, IntoBytes};

use crate::driver::{CallError, CallResult, Driver, call, invoke};
use crate::handles::*;

/// What a query asks about.
#[derive(Clone, Copy)]
pub enum Subject {
    Platform(Platform),
    Device(Device),
    Context(Context),
    Queue(Queue),
    Memory(Mem),
    Image(Mem),
    Sampler(Sampler),
    Program(Program),
    /// A program's build for one device.
    Build(Program, Device),
    Kernel(Kernel),
    /// A kernel's argument, by its index.
    Argument(Kernel, u32),
    /// A kernel's work-groups on one device.
    WorkGroup(Kernel, Device),
    Event(Event),
}

impl Driver {
    /// `value` has `room` bytes, and `size` is null or writable.
    fn ask(self, subject: Subject, name: u32, room: usize, value: *mut c_void, size: *mut usize) -> CallResult {
        macro_rules! ask {
            ($function:ident($($about:expr),*)) => { call!(self, $function($($about,)* name, room, value, size)) };
        }
        match subject {
            // For the binaries, the value is a list of pointers that the driver writes through.
            Subject::Program(_) if name == CL_PROGRAM_BINARIES => {
                Err(CallError { call: "clGetProgramInfo", status: CL_INVALID_VALUE })
            }
            Subject::Platform(it) => ask!(clGetPlatformInfo(it.pointer())),
            Subject::Device(it) => ask!(clGetDeviceInfo(it.pointer())),
            Subject::Context(it) => ask!(clGetContextInfo(it.pointer())),
            Subject::Queue(it) => ask!(clGetCommandQueueInfo(it.pointer())),
            Subject::Memory(it) => ask!(clGetMemObjectInfo(it.pointer())),
            Subject::Image(it) => ask!(clGetImageInfo(it.pointer())),
            Subject::Sampler(it) => ask!(clGetSamplerInfo(it.pointer())),
            Subject::Program(it) => ask!(clGetProgramInfo(it.pointer())),
            Subject::Build(it, on) => ask!(clGetProgramBuildInfo(it.pointer(), on.pointer())),
            Subject::Kernel(it) => ask!(clGetKernelInfo(it.pointer())),
            Subject::Argument(it, at) => ask!(clGetKernelArgInfo(it.pointer(), at)),
            Subject::WorkGroup(it, on) => ask!(clGetKernelWorkGroupInfo(it.pointer(), on.pointer())),
            Subject::Event(it) => ask!(clGetEventInfo(it.pointer())),
        }
    }

    /// An answer of a fixed size.
    pub fn query<T: FromBytes + IntoBytes>(self, subject: Subject, name: u32) -> CallResult<T> {
        let mut value = T::new_zeroed();
        self.ask(subject, name, size_of::<T>(), value.as_mut_bytes().as_mut_ptr().cast(), &mut 0)?;
        Ok(value)
    }

    /// An answer of any length. The driver is asked twice, first for the size.
    pub fn query_list<T: FromBytes + IntoBytes>(self, subject: Subject, name: u32) -> CallResult<Vec<T>> {
        let mut bytes = 0;
        self.ask(subject, name, 0, null_mut(), &mut bytes)?;
        let mut items: Vec<T> = std::iter::repeat_with(T::new_zeroed).take(bytes.div_ceil(size_of::<T>())).collect();
        if bytes > 0 {
            self.ask(subject, name, bytes, items.as_mut_ptr().cast(), null_mut())?;
        }
        Ok(items)
    }

    /// Text, without the final NUL and the spaces with which some drivers pad it.
    pub fn query_text(self, subject: Subject, name: u32) -> CallResult<String> {
        Ok(String::from_utf8_lossy(&self.query_list(subject, name)?).trim_end_matches('\0').trim().to_owned())
    }

    pub fn query_platform(self, device: Device) -> CallResult<Platform> {
        self.query(Subject::Device(device), CL_DEVICE_PLATFORM).map(Platform)
    }

    pub fn number<T: FromBytes + IntoBytes>(self, subject: Subject, name: u32) -> Option<T> {
        self.query(subject, name).ok()
    }

    pub fn text(self, subject: Subject, name: u32) -> Option<String> {
        self.query_text(subject, name).ok()
    }

    /// The answer as a program would get it: its bytes, or else the status.
    pub fn bytes(self, subject: Subject, name: u32) -> Result<Vec<u8>, i32> {
        self.query_list(subject, name).map_err(|error| error.status)
    }

    fn handle<const KIND: usize>(self, subject: Subject, name: u32) -> Option<Handle<KIND>> {
        Handle(self.number(subject, name)?).non_null()
    }

    fn devices(self, subject: Subject, name: u32) -> Vec<Device> {
        self.query_list(subject, name).unwrap_or_default().into_iter().map(Handle).collect()
    }

    pub fn devices_of_context(self, context: Context) -> Vec<Device> {
        self.devices(Subject::Context(context), CL_CONTEXT_DEVICES)
    }

    pub fn devices_of_program(self, program: Program) -> Vec<Device> {
        self.devices(Subject::Program(program), CL_PROGRAM_DEVICES)
    }

    pub fn context_of(self, program: Program) -> Option<Context> {
        self.handle(Subject::Program(program), CL_PROGRAM_CONTEXT)
    }

    pub fn context_of_queue(self, queue: Queue) -> Option<Context> {
        self.handle(Subject::Queue(queue), CL_QUEUE_CONTEXT)
    }

    pub fn program_of(self, kernel: Kernel) -> Option<Program> {
        self.handle(Subject::Kernel(kernel), CL_KERNEL_PROGRAM)
    }

    pub fn parent_of(self, memory: Mem) -> Option<Mem> {
        self.handle(Subject::Memory(memory), CL_MEM_ASSOCIATED_MEMOBJECT)
    }

    pub fn kernel_name(self, kernel: Kernel) -> String {
        self.text(Subject::Kernel(kernel), CL_KERNEL_FUNCTION_NAME).unwrap_or_default()
    }

    pub fn is_sub_device(self, device: Device) -> bool {
        self.number::<u64>(Subject::Device(device), CL_DEVICE_PARENT_DEVICE).is_some_and(|parent| parent != 0)
    }

    pub fn device_of(self, queue: Queue) -> Option<Device> {
        self.handle(Subject::Queue(queue), CL_QUEUE_DEVICE)
    }

    pub fn queue_of(self, event: Event) -> Option<Queue> {
        self.handle(Subject::Event(event), CL_EVENT_COMMAND_QUEUE)
    }

    pub fn kernel_names(self, program: Program) -> Vec<String> {
        let names = self.text(Subject::Program(program), CL_PROGRAM_KERNEL_NAMES).unwrap_or_default();
        names.split_terminator(';').map(Into::into).collect()
    }

    pub fn platform_text(self, device: Device, name: u32) -> String {
        self.query_platform(device).and_then(|it| self.query_text(Subject::Platform(it), name)).unwrap_or_default()
    }

    pub fn count_platforms(self) -> CallResult<u32> {
        let mut count = 0;
        call!(self, clGetPlatformIDs(0, null_mut(), &raw mut count)).map(|()| count)
    }

    pub fn platforms(self) -> CallResult<Vec<Platform>> {
        let count = self.count_platforms()?;
        let mut all = vec![Platform(0); count as usize];
        call!(self, clGetPlatformIDs(count, all.as_mut_ptr().cast(), null_mut())).map(|()| all)
    }

    pub fn devices_of_platform(self, platform: Platform) -> CallResult<Vec<Device>> {
        let (mut count, platform) = (0, platform.pointer());
        call!(self, clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, null_mut(), &raw mut count))?;
        let mut all = vec![Device::NULL; count as usize];
        call!(self, clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, all.as_mut_ptr().cast(), null_mut()))
            .map(|()| all)
    }

    /// The address of a function that the platform has, or 0.
    pub fn extension_address(self, platform: Platform, name: &CStr) -> usize {
        let found = invoke!(self, clGetExtensionFunctionAddressForPlatform(platform.pointer(), name.as_ptr()));
        found.unwrap_or_default().expose_provenance()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::tests::driver_with;
    use crate::functions::DriverFunction;

    unsafe extern "C" fn all_ones(_: u64, _: u32, size: usize, value: *mut u8, _: *mut usize) -> i32 {
        // SAFETY: a query is given a value with room for `size` bytes.
        unsafe { value.write_bytes(0xff, size) };
        CL_SUCCESS
    }

    #[test]
    fn only_queries_that_write_into_the_value_reach_the_driver() {
        let driver = driver_with(DriverFunction::clGetProgramInfo, all_ones as *const ());
        assert_eq!(driver.number(Subject::Program(Handle(1)), CL_PROGRAM_NUM_DEVICES), Some(u32::MAX));
        assert_eq!(driver.number::<u64>(Subject::Program(Handle(1)), CL_PROGRAM_BINARIES), None);
    }
}
