//! Retains, releases, and references that release themselves.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use clmem_ledger::Kind;
use clmem_os::fork;
use opencl_sys::{CL_INVALID_OPERATION, CL_INVALID_VALUE, CL_SUCCESS};

use crate::driver::{CallError, CallResult, Driver, call, invoke};
use crate::handles::{AnyHandle, Context, Handle, Svm};

/// One reference of clmem's own, which is released when this is dropped. Never drop it under a lock.
pub struct Owned<T: Copy + Into<AnyHandle>> {
    handle: T,
    pub driver: Driver,
}

impl<T: Copy + Into<AnyHandle>> Owned<T> {
    /// Returns the handle without releasing it. The caller now owns the reference.
    pub fn hand_over(self) -> T {
        ManuallyDrop::new(self).handle
    }
}

impl<T: Copy + Into<AnyHandle>> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handle
    }
}

impl<T: Copy + Into<AnyHandle>> Drop for Owned<T> {
    fn drop(&mut self) {
        // Drivers do not survive a fork, so a release in the child could hang.
        if !fork::is_child() {
            // A release fails only on a lost device, where nothing more can be done.
            let _ = self.driver.release(self.handle.into());
        }
    }
}

impl Driver {
    /// Takes over a reference that the caller has.
    pub fn adopt<const KIND: usize>(self, handle: Handle<KIND>) -> Owned<Handle<KIND>> {
        Owned { handle, driver: self }
    }

    /// Takes over what a successful call has made.
    pub(crate) fn own_result<const KIND: usize>(
        self,
        call: &'static str,
        made: *mut c_void,
    ) -> CallResult<Owned<Handle<KIND>>> {
        let made = Handle(made as u64).non_null().ok_or(CallError { call, status: CL_INVALID_OPERATION })?;
        Ok(self.adopt(made))
    }

    pub fn retain<const KIND: usize>(self, handle: Handle<KIND>) -> CallResult<Owned<Handle<KIND>>> {
        let object = handle.pointer();
        match Handle::<KIND>::KIND {
            Kind::Context => call!(self, clRetainContext(object)),
            Kind::Queue => call!(self, clRetainCommandQueue(object)),
            Kind::Buffer => call!(self, clRetainMemObject(object)),
            Kind::Program => call!(self, clRetainProgram(object)),
            Kind::Event => call!(self, clRetainEvent(object)),
            kind => unreachable!("clmem retains no {kind:?}"),
        }
        .map(|()| self.adopt(handle))
    }

    /// Gives up one reference to any object but SVM, which is freed and not released.
    pub fn release(self, handle: AnyHandle) -> CallResult {
        let object = handle.raw as *mut c_void;
        match handle.kind {
            Kind::Context => call!(self, clReleaseContext(object)),
            Kind::Queue => call!(self, clReleaseCommandQueue(object)),
            Kind::Buffer | Kind::Image | Kind::Pipe => call!(self, clReleaseMemObject(object)),
            Kind::Program => call!(self, clReleaseProgram(object)),
            Kind::Kernel => call!(self, clReleaseKernel(object)),
            Kind::Event => call!(self, clReleaseEvent(object)),
            Kind::Sampler => call!(self, clReleaseSampler(object)),
            Kind::SubDevice => call!(self, clReleaseDevice(object)),
            Kind::CommandBuffer => call!(self, clReleaseCommandBufferKHR as clReleaseCommandBufferKHR_t(object)),
            _ => Err(CallError { call: "a release", status: CL_INVALID_VALUE }),
        }
    }

    /// This does not wait for the commands that use the memory.
    pub fn free_svm(self, context: Context, memory: Svm) -> CallResult {
        let called = invoke!(self, clSVMFree(context.pointer(), memory.pointer()));
        CallError::check("clSVMFree", called.map(|()| CL_SUCCESS))
    }

    pub fn free_usm(self, context: Context, memory: Svm) -> CallResult {
        call!(self, clMemBlockingFreeINTEL as clMemBlockingFreeINTEL_t(context.pointer(), memory.pointer()))
    }
}
