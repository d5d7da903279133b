//! The buffer pool.
#![cfg(feature = "opencl3")]

mod common;

use clmem_manager::opencl3::command_queue::CommandQueue;
use clmem_manager::opencl3::context::Context;
use clmem_manager::opencl3::event::{create_user_event, set_user_event_status};
use clmem_manager::opencl3::memory::ClMem;
use clmem_manager::raw::Queue;
use clmem_manager::{Error, Purge, raw};
use common::*;
use opencl_sys::*;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};

#[test]
fn it_reuses_within_a_class_and_keeps_to_its_cap() {
    let folder = folder();
    let mut config = config(folder.path());
    config.pool_size = 2 * MIB as u64;
    let Rig { manager, session, counters } = Rig::with(config);
    let bytes = || ["pool.in_use_bytes", "pool.pooled_bytes"].map(|name| counters.get(name) as usize);
    let acquire = |size| manager.acquire::<u8>(&session.context, size).unwrap();
    let buffers = [MIB, MIB, MIB, 4 * MIB].map(acquire);
    let second = buffers[1].get();
    assert_eq!(bytes(), [7 * MIB, 0]);
    buffers.into_iter().for_each(|buffer| manager.recycle(buffer, &[]).unwrap());
    assert_eq!(bytes(), [0, 2 * MIB]);
    session.queue.finish().unwrap();
    let again = acquire(MIB - 1000);
    assert_eq!((again.get(), again.size().unwrap(), bytes()), (second, MIB, [MIB, MIB]));
    drop(again);
    assert_eq!(bytes(), [0, MIB]);
    let purged = manager.purge(Purge::POOL).unwrap();
    assert_eq!((purged.buffers, purged.buffer_bytes, bytes()), (1, MIB as u64, [0, 0]));
}

/// PoCL counts a reference for each command, so this would pass even without markers. NVIDIA's driver does not count
/// them, and the test imitates it by always reporting one reference.
#[test]
fn a_buffer_is_not_lent_while_any_queue_may_use_it() {
    unsafe extern "C" fn one_reference(_: cl_mem, what: u32, _: usize, out: *mut c_void, _: *mut usize) -> i32 {
        assert_eq!(what, CL_MEM_REFERENCE_COUNT);
        // SAFETY: the manager asks with room for the count.
        unsafe { *out.cast() = 1u32 };
        CL_SUCCESS
    }
    let folder = folder();
    let (policy, _) = policy_with(folder.path(), |table| table.clGetMemObjectInfo = Some(one_reference));
    let (handles, cl) = (policy.context("pocl").unwrap(), raw::loader().unwrap());
    let context = handles.context.pointer();
    let kernel = policy.kernel(context, ANSWER.as_bytes(), c"-DVALUE=1", c"answer").unwrap();
    let kernel = kernel.pointer();
    // SAFETY: the context and its device are alive, and the queues are never released.
    let named = [0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE].map(|properties| unsafe {
        Queue::new(cl.clCreateCommandQueue.unwrap()(context, handles.device.pointer(), properties, null_mut()))
    });
    let queues = [*handles.queue, named[0], named[1]].map(Queue::pointer);
    for (queue, launch) in queues.into_iter().flat_map(|queue| [(queue, false), (queue, true)]) {
        let acquire = || policy.acquire(context, MIB).unwrap();
        let buffer = acquire().hand_over().pointer();
        let user_event = create_user_event(context).unwrap();
        // SAFETY: the event and the buffer are alive, and both commands stay in bounds.
        let status = unsafe {
            cl.clSetKernelArg.unwrap()(kernel, 0, size_of::<cl_mem>(), (&raw const buffer).cast());
            let (fill, run) = (cl.clEnqueueFillBuffer.unwrap(), cl.clEnqueueNDRangeKernel.unwrap());
            match launch {
                true => run(queue, kernel, 1, null(), &1, null(), 1, &user_event, null_mut()),
                false => fill(queue, buffer, c"".as_ptr().cast(), 1, 0, MIB, 1, &user_event, null_mut()),
            }
        };
        assert_eq!(status, CL_SUCCESS);
        policy.recycle(buffer, &named).unwrap();
        for idle in queues.into_iter().filter(|&other| other != queue) {
            // SAFETY: the queue is alive.
            assert_eq!(unsafe { cl.clFinish.unwrap()(idle) }, CL_SUCCESS);
        }
        assert_ne!(acquire().pointer(), buffer);
        set_user_event_status(user_event, CL_COMPLETE).unwrap();
        assert!(soon(|| acquire().pointer() == buffer));
    }
}

#[test]
fn a_buffer_is_not_lent_while_a_sub_buffer_of_it_is_held() {
    let folder = folder();
    let Rig { manager, session, counters } = Rig::new(folder.path());
    let acquire = || manager.acquire::<u8>(&session.context, MIB).unwrap();
    let buffer = acquire();
    // SAFETY: the region is in bounds.
    let part = unsafe { buffer.create_sub_buffer(CL_MEM_READ_WRITE, 0, 4096) }.unwrap();
    manager.recycle(buffer, &[]).unwrap();
    session.queue.finish().unwrap();
    acquire();
    assert_eq!(counters.get("pool.hits"), 0);
    drop(part);
    acquire();
    assert_eq!(counters.get("pool.hits"), 1);
}

#[test]
fn a_queue_of_another_context_is_refused() {
    let folder = folder();
    let Rig { manager, session, counters } = Rig::new(folder.path());
    let elsewhere = CommandQueue::create_default(&Context::from_device(&session.device).unwrap(), 0).unwrap();
    let refused = manager.recycle(manager.acquire::<u8>(&session.context, MIB).unwrap(), &[&elsewhere]);
    assert!(matches!(refused, Err(Error::Foreign(message)) if message.contains("not a queue")));
    assert_eq!([counters.get("pool.in_use_bytes"), counters.get("pool.pooled_bytes")], [0, 0]);
}

#[test]
fn a_buffer_whose_marker_fails_is_freed() {
    static REFUSES: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" fn flush(_: cl_command_queue) -> i32 {
        if REFUSES.load(SeqCst) { CL_OUT_OF_RESOURCES } else { CL_SUCCESS }
    }
    unsafe extern "C" fn failed(_: cl_event, _: u32, _: usize, out: *mut c_void, _: *mut usize) -> i32 {
        // SAFETY: the manager asks only for the status, with room for it.
        unsafe { *out.cast() = CL_OUT_OF_RESOURCES };
        CL_SUCCESS
    }
    let (policy, counters) = policy_with(folder().path(), |table| {
        table.clFlush = Some(flush);
        table.clGetEventInfo = Some(failed);
    });
    let handles = policy.context("pocl").unwrap();
    let acquire = || policy.acquire(handles.context.pointer(), MIB).unwrap().hand_over().pointer();
    policy.recycle(acquire(), &[]).unwrap();
    REFUSES.store(true, SeqCst);
    policy.recycle(acquire(), &[]).unwrap();
    assert_eq!([counters.get("pool.hits"), counters.get("pool.pooled_bytes")], [0, 0]);
}

/// NVIDIA's driver may run a buffer's destructor callback after a new buffer has taken its address.
#[test]
fn a_late_destructor_callback_ends_no_other_loan() {
    type Callback = unsafe extern "C" fn(cl_mem, *mut c_void);
    static WITHHELD: Mutex<Vec<(Callback, usize)>> = Mutex::new(Vec::new());
    unsafe extern "C" fn withhold(_: cl_mem, callback: Option<Callback>, data: *mut c_void) -> i32 {
        WITHHELD.lock().unwrap().push((callback.unwrap(), data as usize));
        CL_SUCCESS
    }
    static ONLY: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    unsafe extern "C" fn same(context: cl_context, flags: u64, size: usize, _: *mut c_void, out: *mut i32) -> cl_mem {
        let cl = raw::loader().unwrap();
        // SAFETY: the manager always asks for the status, and the first reference is never released.
        unsafe {
            if ONLY.load(SeqCst).is_null() {
                ONLY.store(cl.clCreateBuffer.unwrap()(context, flags, size, null_mut(), out), SeqCst);
            }
            *out = cl.clRetainMemObject.unwrap()(ONLY.load(SeqCst));
        }
        ONLY.load(SeqCst)
    }
    let (policy, counters) = policy_with(folder().path(), |table| {
        table.clSetMemObjectDestructorCallback = Some(withhold);
        table.clCreateBuffer = Some(same);
    });
    let handles = policy.context("pocl").unwrap();
    let acquire = || policy.acquire(handles.context.pointer(), MIB).unwrap();
    drop(acquire());
    let second = acquire().hand_over().pointer();
    let (callback, data) = WITHHELD.lock().unwrap().remove(0);
    // SAFETY: this is the first buffer's only callback.
    unsafe { callback(second, data as *mut c_void) };
    assert_eq!(counters.get("pool.in_use_bytes"), MIB as i64);
    policy.recycle(second, &[]).unwrap();
}

#[test]
fn a_failed_allocation_trims_the_pool_and_tries_again() {
    static FULL: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" fn create(
        context: cl_context,
        flags: u64,
        size: usize,
        host: *mut c_void,
        status: *mut i32,
    ) -> cl_mem {
        // SAFETY: the manager always asks for the status; otherwise this forwards the call.
        unsafe {
            if FULL.swap(false, SeqCst) {
                *status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
                return null_mut();
            }
            raw::loader().unwrap().clCreateBuffer.unwrap()(context, flags, size, host, status)
        }
    }
    let (policy, counters) = policy_with(folder().path(), |table| table.clCreateBuffer = Some(create));
    let handles = policy.context("pocl").unwrap();
    let context = handles.context.pointer();
    let buffer = policy.acquire(context, MIB).unwrap().hand_over().pointer();
    policy.recycle(buffer, &[]).unwrap();
    assert!(matches!(policy.recycle(buffer, &[]), Err(Error::Foreign(_))));
    FULL.store(true, SeqCst);
    policy.acquire(context, 2 * MIB).unwrap();
    assert_eq!((counters.get("pool.trims"), counters.get("pool.pooled_bytes")), (1, 0));
    FULL.store(true, SeqCst);
    assert!(matches!(policy.acquire(context, MIB), Err(Error::OpenCl { status: -4, .. })));
}

#[test]
fn a_gpu_that_fails_at_first_use_is_trimmed_too() {
    unsafe extern "C" fn as_gpu(
        device: cl_device_id,
        what: u32,
        size: usize,
        out: *mut c_void,
        needed: *mut usize,
    ) -> i32 {
        // SAFETY: forwards the query; the manager asks for the type with room for it.
        unsafe {
            let status = raw::loader().unwrap().clGetDeviceInfo.unwrap()(device, what, size, out, needed);
            if what == CL_DEVICE_TYPE {
                *out.cast() = CL_DEVICE_TYPE_GPU;
            }
            status
        }
    }
    unsafe extern "C" fn out_of_memory(queue: cl_command_queue) -> i32 {
        // SAFETY: the queue is the one that the manager passed, and is alive.
        assert_eq!(unsafe { raw::loader().unwrap().clFinish.unwrap()(queue) }, CL_SUCCESS);
        CL_MEM_OBJECT_ALLOCATION_FAILURE
    }
    let (policy, counters) = policy_with(folder().path(), |table| {
        table.clGetDeviceInfo = Some(as_gpu);
        table.clFinish = Some(out_of_memory);
    });
    let handles = policy.context("pocl").unwrap();
    let context = handles.context.pointer();
    policy.recycle(policy.acquire(context, MIB).unwrap().hand_over().pointer(), &[]).unwrap();
    policy.acquire(context, 2 * MIB).unwrap();
    assert_eq!((counters.get("pool.trims"), counters.get("pool.pooled_bytes")), (1, 0));
}
