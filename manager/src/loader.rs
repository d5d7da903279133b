//! The system's OpenCL loader, as a table of functions.

use crate::driver::Table;
use crate::{Error, Result};
use libloading::Library;
use libloading::os::unix;
use once_cell::sync::OnceCell;

/// The core functions of the loader, which stays loaded from here on. A failure is not remembered.
pub fn loader() -> Result<&'static Table> {
    static TABLE: OnceCell<Table> = OnceCell::new();
    let [versioned, plain] = clmem_os::modules::LOADER_NAMES.map(|name| name.to_str().unwrap_or_default());
    // SAFETY: a library of either name is an OpenCL loader.
    TABLE.get_or_try_init(|| unsafe { open_loader(versioned).or_else(|error| open_loader(plain).map_err(|_| error)) })
}

/// Opens a loader for good. Functions that it lacks, and extensions, are `None`.
///
/// # Safety
/// `name` is an OpenCL loader.
pub unsafe fn open_loader(name: &str) -> Result<Table> {
    // SAFETY: a loader's initialisers are harmless, and its exports have the standard's types.
    unsafe {
        let library = unix::Library::open(Some(name), unix::RTLD_NOW).map(Library::from).map_err(|error| Error::NoLoader(error.to_string()))?;
        Ok(fill(&std::mem::ManuallyDrop::new(library)))
    }
}

/// # Safety
/// `library` is an OpenCL loader that is never unloaded.
unsafe fn fill(library: &Library) -> Table {
    macro_rules! table {
        ($($name:ident)*) => {
            // SAFETY: every slot is optional, so zeroes are valid. The caller vouches for the rest.
            unsafe {
                let mut table: Table = std::mem::zeroed();
                $(table.$name = library
                    .get(concat!(stringify!($name), "\0").as_bytes())
                    .ok()
                    .map(|symbol| *symbol);)*
                table
            }
        };
    }
    table! {
        clGetPlatformIDs clGetPlatformInfo clGetDeviceIDs clGetDeviceInfo clCreateContext
        clCreateContextFromType clRetainContext clReleaseContext clGetContextInfo
        clCreateCommandQueue clRetainCommandQueue clReleaseCommandQueue clGetCommandQueueInfo
        clSetCommandQueueProperty clCreateBuffer clCreateImage2D clCreateImage3D
        clRetainMemObject clReleaseMemObject clGetSupportedImageFormats clGetMemObjectInfo
        clGetImageInfo clCreateSampler clRetainSampler clReleaseSampler clGetSamplerInfo
        clCreateProgramWithSource clCreateProgramWithBinary clRetainProgram clReleaseProgram
        clBuildProgram clUnloadCompiler clGetProgramInfo clGetProgramBuildInfo clCreateKernel
        clCreateKernelsInProgram clRetainKernel clReleaseKernel clSetKernelArg clGetKernelInfo
        clGetKernelWorkGroupInfo clWaitForEvents clGetEventInfo clRetainEvent clReleaseEvent
        clGetEventProfilingInfo clFlush clFinish clEnqueueReadBuffer clEnqueueWriteBuffer
        clEnqueueCopyBuffer clEnqueueReadImage clEnqueueWriteImage clEnqueueCopyImage
        clEnqueueCopyImageToBuffer clEnqueueCopyBufferToImage clEnqueueMapBuffer
        clEnqueueMapImage clEnqueueUnmapMemObject clEnqueueNDRangeKernel clEnqueueTask
        clEnqueueNativeKernel clEnqueueMarker clEnqueueWaitForEvents clEnqueueBarrier
        clGetExtensionFunctionAddress clSetEventCallback clCreateSubBuffer
        clSetMemObjectDestructorCallback clCreateUserEvent clSetUserEventStatus
        clEnqueueReadBufferRect clEnqueueWriteBufferRect clEnqueueCopyBufferRect
        clCreateSubDevices clRetainDevice clReleaseDevice clCreateImage
        clCreateProgramWithBuiltInKernels clCompileProgram clLinkProgram
        clUnloadPlatformCompiler clGetKernelArgInfo clEnqueueFillBuffer clEnqueueFillImage
        clEnqueueMigrateMemObjects clEnqueueMarkerWithWaitList clEnqueueBarrierWithWaitList
        clGetExtensionFunctionAddressForPlatform clCreateCommandQueueWithProperties clCreatePipe
        clGetPipeInfo clSVMAlloc clSVMFree clEnqueueSVMFree clEnqueueSVMMemcpy
        clEnqueueSVMMemFill clEnqueueSVMMap clEnqueueSVMUnmap clCreateSamplerWithProperties
        clSetKernelArgSVMPointer clSetKernelExecInfo clCloneKernel clCreateProgramWithIL
        clEnqueueSVMMigrateMem clGetDeviceAndHostTimer clGetHostTimer clGetKernelSubGroupInfo
        clSetDefaultDeviceCommandQueue clSetProgramReleaseCallback
        clSetProgramSpecializationConstant clCreateBufferWithProperties
        clCreateImageWithProperties clSetContextDestructorCallback
    }
}
