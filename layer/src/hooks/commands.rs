//! Commands, whose events keep their queue alive.

use std::any::Any;

use clmem_ledger::Kind;
use clmem_ledger::{Command, Creation};
use opencl_sys::{CL_EVENT_COMMAND_QUEUE, CL_SUCCESS};

use super::{Call, Hook, MayReturn, Release};
use crate::abi::*;
use crate::dispatch::CallId;
use crate::trace;

pub struct Enqueue(pub Queue, pub Out<Event>);

impl<R> Hook<R> for Enqueue {
    const NEEDS_ROOM: bool = false;

    #[inline(always)]
    unsafe fn after(&mut self, call: &Call, _: &mut R, status: Status) {
        // SAFETY: null, or where the driver has just written the event.
        if let Some(event) = unsafe { self.1.0.as_ref() }.filter(|event| status == CL_SUCCESS && event.0 != 0) {
            call.record(Creation::new(Kind::Event, event.0, Some(self.0.typed())));
        }
        if status == CL_SUCCESS {
            call.ledger().note_command(self.0.0, command_of(call.id));
        }
    }
}

#[inline(always)]
fn command_of(call: CallId) -> Command {
    use CallId::*;
    match call {
        clEnqueueNDRangeKernel | clEnqueueTask | clEnqueueNativeKernel | clEnqueueCommandBufferKHR => Command::Launch,
        clEnqueueReadBuffer | clEnqueueReadBufferRect | clEnqueueReadImage => Command::Read,
        _ => Command::Other,
    }
}

pub struct Launch(pub Kernel, pub Enqueue);

impl Hook<Status> for Launch {
    const NEEDS_ROOM: bool = false;

    #[inline(always)]
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        if call.is_checked() { call.process.checker.launch(&call.copy(), self.0) } else { Ok(()) }
    }

    #[inline(always)]
    unsafe fn after(&mut self, call: &Call, result: &mut Status, status: Status) {
        // SAFETY: the caller's promise.
        unsafe { self.1.after(call, result, status) }
    }
}

pub struct EnqueueSvmFree {
    count: usize,
    pointers: List<Svm>,
    enqueue: Enqueue,
    releases: Vec<Release<{ Kind::Svm as usize }>>,
}

impl EnqueueSvmFree {
    pub fn new(count: u32, pointers: List<Svm>, callback: Pointer, enqueue: Enqueue) -> Self {
        // A callback does the freeing itself, through clSVMFree.
        EnqueueSvmFree {
            count: if callback.is_null() { count as usize } else { 0 },
            pointers,
            enqueue,
            releases: Vec::new(),
        }
    }
}

impl Hook<Status> for EnqueueSvmFree {
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        // SAFETY: the list has `count` entries; the rest is the caller's promise.
        unsafe {
            for &pointer in array(self.pointers.0, self.count) {
                let mut release = Release::of(pointer);
                if let Err(refusal) = Hook::<Status>::before(&mut release, call) {
                    self.after(call, &mut { refusal }, refusal);
                    return Err(refusal);
                }
                self.releases.push(release);
            }
        }
        Ok(())
    }

    unsafe fn after(&mut self, call: &Call, result: &mut Status, status: Status) {
        // SAFETY: the caller's promise.
        unsafe {
            self.releases.iter_mut().for_each(|release| release.after(call, result, status));
            self.enqueue.after(call, result, status);
        }
    }
}

pub struct SetEventCallback(pub Event);

impl Hook<Status> for SetEventCallback {
    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        // SAFETY: the caller's promise.
        unsafe { MayReturn(self.0).before(call) }
    }

    fn amend(&self, call: &Call, arguments: &mut dyn Any) {
        let dumps = call.process.tracer.as_ref().is_some_and(|tracer| tracer.dumps_data());
        if let Some(arguments) = arguments.downcast_mut().filter(|_| dumps) {
            trace::relay_callback(arguments);
        }
    }
}

pub struct CreateCommandBuffer(pub List<Queue>);

impl Hook<CommandBuffer> for CreateCommandBuffer {
    unsafe fn after(&mut self, call: &Call, made: &mut CommandBuffer, _: Status) {
        if made.0 != 0 {
            // SAFETY: the call succeeded, so the list has a queue.
            let queue = unsafe { self.0.0.as_ref() };
            call.record(Creation::new(Kind::CommandBuffer, made.0, queue.map(|queue| queue.typed())));
        }
    }
}

pub struct EnqueueCommandBuffer(pub CommandBuffer, pub Out<Event>);

impl Hook<Status> for EnqueueCommandBuffer {
    unsafe fn after(&mut self, call: &Call, result: &mut Status, status: Status) {
        // SAFETY: null, or where the driver has just written a live event.
        unsafe {
            let Some(event) = self.1.0.as_ref().filter(|event| status == CL_SUCCESS && event.0 != 0) else {
                // A command buffer is in the same context as its queue, which is all that the count needs.
                return Enqueue(Handle(self.0.0), self.1).after(call, result, status);
            };
            // The call need not name a queue.
            let queue = call.driver().number::<u64>(CallId::clGetEventInfo, event.0, CL_EVENT_COMMAND_QUEUE);
            Enqueue(Handle(queue.unwrap_or(0)), self.1).after(call, result, status);
        }
    }
}
