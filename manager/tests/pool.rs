//! The buffer pool.
#![cfg(feature = "opencl3")]

mod common;

use clmem_manager::opencl3::command_queue::CommandQueue;
use clmem_manager::opencl3::event::{create_user_event, set_user_event_status};
use clmem_manager::opencl3::memory::{Buffer, ClMem};
use clmem_manager::{Error, Purge, raw};
use common::*;
use opencl_sys::*;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};

const MIB: usize = 1 << 20;

fn beneath(view: &Buffer<u8>) -> cl_mem {
    view.associated_memobject().unwrap()
}

#[test]
fn it_reuses_within_a_class_and_keeps_to_its_cap() {
    let folder = folder();
    let mut config = config(folder.path());
    config.pool_size = 2 * MIB as u64;
    let Rig { manager, session, counters } = Rig::with(config);
    let bytes = || ["pool.in_use_bytes", "pool.pooled_bytes"].map(|name| counters.get(name) as usize);
    let acquire = |size| manager.acquire::<u8>(&session.context, size).unwrap();
    let buffers = [MIB, MIB, MIB, 4 * MIB].map(acquire);
    let second = beneath(&buffers[1]);
    assert_eq!(bytes(), [7 * MIB, 0]);
    buffers.into_iter().for_each(|buffer| manager.recycle(buffer).unwrap());
    assert_eq!(bytes(), [0, 2 * MIB]);
    let again = acquire(MIB - 1000);
    assert_eq!((beneath(&again), again.size().unwrap(), bytes()), (second, MIB - 1000, [MIB, MIB]));
    drop(again);
    assert_eq!(bytes(), [0, MIB]);
    let purged = manager.purge(Purge::POOL).unwrap();
    assert_eq!((purged.buffers, purged.buffer_bytes, bytes()), (1, MIB as u64, [0, 0]));
}

#[test]
fn a_buffer_is_not_lent_while_any_queue_may_use_it() {
    let folder = folder();
    let rig = Rig::new(folder.path());
    let Rig { manager, session, counters } = &rig;
    let kernel = rig.kernel(ANSWER, "-DVALUE=1");
    let other = CommandQueue::create_default(&session.context, 0).unwrap();
    for (queue, launch) in [(&session.queue, false), (&other, false), (&other, true)] {
        let acquire = || manager.acquire::<u8>(&session.context, MIB).unwrap();
        let mut buffer = acquire();
        let (memory, hits) = (beneath(&buffer), counters.get("pool.hits"));
        let gate = create_user_event(session.context.get()).unwrap();
        // SAFETY: the event and the buffer are alive, and both commands stay in bounds.
        let blocked = unsafe {
            kernel.set_arg(0, &buffer.get()).unwrap();
            match launch {
                true => queue.enqueue_nd_range_kernel(kernel.get(), 1, null(), &1, null(), &[gate]),
                false => queue.enqueue_fill_buffer(&mut buffer, &[1], 0, MIB, &[gate]),
            }
        };
        drop(blocked.unwrap());
        manager.recycle(buffer).unwrap();
        assert_ne!(beneath(&acquire()), memory);
        assert_eq!(counters.get("pool.hits"), hits);
        set_user_event_status(gate, CL_COMPLETE).unwrap();
        queue.finish().unwrap();
        assert!(soon(|| beneath(&acquire()) == memory));
    }
}

/// Intel's and NVIDIA's drivers show a pending command only by delaying the callback, and NVIDIA's
/// may call it after the view's address has been used again.
#[test]
fn a_late_destructor_callback_delays_reuse_and_ends_no_other_loan() {
    type Callback = unsafe extern "C" fn(cl_mem, *mut c_void);
    static WITHHELD: Mutex<Vec<(Callback, usize)>> = Mutex::new(Vec::new());
    unsafe extern "C" fn withhold(_: cl_mem, callback: Option<Callback>, data: *mut c_void) -> i32 {
        WITHHELD.lock().unwrap().push((callback.unwrap(), data as usize));
        CL_SUCCESS
    }
    // Every view gets the same address, and one exists at a time.
    const VIEW: cl_mem = std::ptr::dangling_mut();
    static BENEATH: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    unsafe extern "C" fn view(buffer: cl_mem, _: u64, _: u32, _: *const c_void, status: *mut i32) -> cl_mem {
        BENEATH.store(buffer, SeqCst);
        // SAFETY: the buffer is alive, and the manager always asks for the status.
        unsafe { *status = raw::loader().unwrap().clRetainMemObject.unwrap()(buffer) };
        VIEW
    }
    unsafe extern "C" fn release(buffer: cl_mem) -> i32 {
        let buffer = if buffer == VIEW { BENEATH.load(SeqCst) } else { buffer };
        // SAFETY: this is a real buffer, and the caller has a reference to it.
        unsafe { raw::loader().unwrap().clReleaseMemObject.unwrap()(buffer) }
    }
    let (policy, counters) = policy_with(folder().path(), |table| {
        table.clSetMemObjectDestructorCallback = Some(withhold);
        table.clCreateSubBuffer = Some(view);
        table.clReleaseMemObject = Some(release);
    });
    let handles = policy.context("pocl").unwrap();
    let acquire = || policy.acquire(handles.context.handle().raw(), 1).unwrap().into_raw();
    policy.recycle(acquire()).unwrap();
    let second = acquire();
    assert_eq!(counters.get("pool.hits"), 0);
    let (callback, data) = WITHHELD.lock().unwrap().remove(0);
    // SAFETY: the first view is gone, and this is its only callback.
    unsafe { callback(VIEW, data as *mut c_void) };
    policy.recycle(second).unwrap();
    acquire();
    assert_eq!(counters.get("pool.hits"), 1);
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
    let context = handles.context.handle().raw();
    let buffer = policy.acquire(context, MIB).unwrap().into_raw();
    policy.recycle(buffer).unwrap();
    assert!(matches!(policy.recycle(buffer), Err(Error::Foreign(_))));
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
        // SAFETY: forwards the call.
        assert_eq!(unsafe { raw::loader().unwrap().clFinish.unwrap()(queue) }, CL_SUCCESS);
        CL_MEM_OBJECT_ALLOCATION_FAILURE
    }
    let (policy, counters) = policy_with(folder().path(), |table| {
        table.clGetDeviceInfo = Some(as_gpu);
        table.clFinish = Some(out_of_memory);
    });
    let handles = policy.context("pocl").unwrap();
    let context = handles.context.handle().raw();
    policy.recycle(policy.acquire(context, MIB).unwrap().into_raw()).unwrap();
    policy.acquire(context, 2 * MIB).unwrap();
    assert_eq!((counters.get("pool.trims"), counters.get("pool.pooled_bytes")), (1, 0));
}
