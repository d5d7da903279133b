//! The names that libclmem.so exports, and a slot for each. A test compares this list with the library's.

use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;

/// Hands the names to another macro, sorted by what they return.
macro_rules! exported_names {
    ($macro:ident) => {
        $macro! {
            Hook { __gmon_start__ dlsym }
            OpenCl {
                clBuildProgram clCloneKernel clCompileProgram clCreateBuffer clCreateBufferWithProperties
                clCreateCommandQueue clCreateCommandQueueWithProperties clCreateContext clCreateContextFromType
                clCreateEventFromEGLSyncKHR clCreateEventFromGLsyncKHR clCreateFromEGLImageKHR clCreateFromGLBuffer
                clCreateFromGLRenderbuffer clCreateFromGLTexture clCreateFromGLTexture2D clCreateFromGLTexture3D
                clCreateImage clCreateImage2D clCreateImage3D clCreateImageWithProperties clCreateKernel
                clCreateKernelsInProgram clCreatePipe clCreateProgramWithBinary clCreateProgramWithBuiltInKernels
                clCreateProgramWithIL clCreateProgramWithSource clCreateSampler clCreateSamplerWithProperties
                clCreateSubBuffer clCreateSubDevices clCreateSubDevicesEXT clCreateUserEvent clDeinitLayer
                clEnqueueAcquireEGLObjectsKHR clEnqueueAcquireGLObjects clEnqueueBarrier clEnqueueBarrierWithWaitList
                clEnqueueCopyBuffer clEnqueueCopyBufferRect clEnqueueCopyBufferToImage clEnqueueCopyImage
                clEnqueueCopyImageToBuffer clEnqueueFillBuffer clEnqueueFillImage clEnqueueMapBuffer clEnqueueMapImage
                clEnqueueMarker clEnqueueMarkerWithWaitList clEnqueueMigrateMemObjects clEnqueueNDRangeKernel
                clEnqueueNativeKernel clEnqueueReadBuffer clEnqueueReadBufferRect clEnqueueReadImage
                clEnqueueReleaseEGLObjectsKHR clEnqueueReleaseGLObjects clEnqueueSVMFree clEnqueueSVMMap
                clEnqueueSVMMemFill clEnqueueSVMMemcpy clEnqueueSVMMigrateMem clEnqueueSVMUnmap clEnqueueTask
                clEnqueueUnmapMemObject clEnqueueWaitForEvents clEnqueueWriteBuffer clEnqueueWriteBufferRect
                clEnqueueWriteImage clFinish clFlush clGetCommandQueueInfo clGetContextInfo clGetDeviceAndHostTimer
                clGetDeviceIDs clGetDeviceInfo clGetEventInfo clGetEventProfilingInfo clGetExtensionFunctionAddress
                clGetExtensionFunctionAddressForPlatform clGetGLContextInfoKHR clGetGLObjectInfo clGetGLTextureInfo
                clGetHostTimer clGetImageInfo clGetKernelArgInfo clGetKernelInfo clGetKernelSubGroupInfo
                clGetKernelSubGroupInfoKHR clGetKernelWorkGroupInfo clGetLayerInfo clGetMemObjectInfo clGetPipeInfo
                clGetPlatformIDs clGetPlatformInfo clGetProgramBuildInfo clGetProgramInfo clGetSamplerInfo
                clGetSupportedImageFormats clInitLayer clInitLayerWithProperties clLinkProgram clReleaseCommandQueue
                clReleaseContext clReleaseDevice clReleaseDeviceEXT clReleaseEvent clReleaseKernel clReleaseMemObject
                clReleaseProgram clReleaseSampler clRetainCommandQueue clRetainContext clRetainDevice clRetainDeviceEXT
                clRetainEvent clRetainKernel clRetainMemObject clRetainProgram clRetainSampler clSVMAlloc clSVMFree
                clSetCommandQueueProperty clSetContextDestructorCallback clSetDefaultDeviceCommandQueue
                clSetEventCallback clSetKernelArg clSetKernelArgSVMPointer clSetKernelExecInfo
                clSetMemObjectDestructorCallback clSetProgramReleaseCallback clSetProgramSpecializationConstant
                clSetUserEventStatus clUnloadCompiler clUnloadPlatformCompiler clWaitForEvents
            }
            Status {
                clmem_advise_for_toolbox clmem_buffer_acquire clmem_buffer_recycle clmem_context clmem_find_holders
                clmem_follow clmem_follow_enter clmem_follow_leave clmem_kernel clmem_label clmem_limit
                clmem_measure_begin clmem_measure_left clmem_measure_pause clmem_name_cell clmem_pool_pause clmem_pool_return
                clmem_pool_take clmem_pool_take_part clmem_program clmem_purge clmem_purge_context clmem_purge_hook_add
                clmem_purge_hook_remove clmem_reclaim clmem_reset_peak clmem_reuse clmem_save_html clmem_scope_depth
                clmem_scope_pop clmem_scope_push clmem_scope_push_at clmem_shutdown clmem_start clmem_stats
                clmem_watch_add clmem_watch_begin clmem_watch_returned
            }
            Text {
                clmem_diff_json clmem_environment_json clmem_follow_json clmem_follow_warning clmem_last_error
                clmem_measure_end clmem_purge_report clmem_purge_report_json clmem_report clmem_report_html
                clmem_report_json clmem_snapshot_json clmem_watch_end
            }
        }
    };
}
pub(crate) use exported_names;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Hook,
    OpenCl,
    Status,
    Text,
}

macro_rules! slots {
    ($($kind:ident { $($name:ident)* })*) => {
        #[derive(Clone, Copy, PartialEq)]
        #[repr(u8)]
        #[allow(non_camel_case_types, reason = "their names in C")]
        pub enum Export { $($($name,)*)* }

        const ALL: &[(Export, Kind)] = &[$($((Export::$name, Kind::$kind),)*)*];
        /// One string, because a table of pointers would need a relocation for each.
        const NAMES: &str = concat!($($(stringify!($name), "\0",)*)*);
    };
}

exported_names!(slots);

/// Where each export jumps to, or 0.
pub static SLOTS: [AtomicUsize; ALL.len()] = [const { AtomicUsize::new(0) }; _];

impl Export {
    pub fn all() -> impl Iterator<Item = (Export, Kind, &'static CStr)> {
        let names = NAMES.as_bytes().split_inclusive(|&byte| byte == 0);
        // SAFETY: each piece ends with its only NUL.
        let names = names.map(|name| unsafe { CStr::from_bytes_with_nul_unchecked(name) });
        ALL.iter().zip(names).map(|(&(export, kind), name)| (export, kind, name))
    }

    pub fn slot(self) -> &'static AtomicUsize {
        &SLOTS[self as usize]
    }
}
