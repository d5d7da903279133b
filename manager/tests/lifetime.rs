//! Contexts and purge.
#![cfg(feature = "opencl3")]

mod common;

use clmem_manager::opencl3::context::Context;
use clmem_manager::opencl3::memory::Buffer;
use clmem_manager::raw;
use clmem_manager::{DeviceKind, Error, Manager, Purge};
use common::*;
use opencl_sys::*;
use std::ffi::c_void;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;

#[test]
fn every_thread_and_spelling_gets_the_same_context() {
    let counters = Counters::leaked();
    let mut config = config(folder().path());
    config.device = Some("pocl".into());
    let manager = Manager::with_observer(config, counters).unwrap();
    let threads = ["", "PoCL", "portable:0", " pocl "]
        .map(|selector| std::thread::spawn(move || manager.context(selector).unwrap().queue.get() as usize));
    let queues = threads.map(|thread| thread.join().unwrap());
    assert_eq!((queues, counters.get("contexts.created")), ([queues[0]; 4], 1));

    let devices = clmem_manager::devices().unwrap();
    let pocl = devices.iter().find(|device| device.platform.contains("Portable")).unwrap();
    assert!(pocl.kind == DeviceKind::Cpu && pocl.memory_bytes > 0);
    assert!(manager.context("abacus").unwrap_err().to_string().contains(&pocl.name));
}

#[test]
fn a_failed_context_can_be_tried_again() {
    static FAIL: AtomicBool = AtomicBool::new(true);
    type Notify = Option<unsafe extern "C" fn(*const std::ffi::c_char, *const c_void, usize, *mut c_void)>;
    unsafe extern "C" fn create(
        properties: *const isize,
        count: u32,
        devices: *const cl_device_id,
        notify: Notify,
        data: *mut c_void,
        status: *mut i32,
    ) -> cl_context {
        let count = if FAIL.swap(false, SeqCst) { 0 } else { count };
        // SAFETY: forwards the call, the first time with no devices.
        unsafe { raw::loader().unwrap().clCreateContext.unwrap()(properties, count, devices, notify, data, status) }
    }
    let (policy, _) = policy_with(folder().path(), |table| table.clCreateContext = Some(create));
    assert!(matches!(policy.context("pocl"), Err(Error::OpenCl { call: "clCreateContext", .. })));
    assert!(policy.context("pocl").is_ok());
}

#[test]
fn foreign_handles_are_refused() {
    let folder = folder();
    let rig = Rig::new(folder.path());
    let foreign = Context::from_device(&rig.session.device).unwrap();
    assert!(matches!(rig.manager.kernel(&foreign, ANSWER, ONE, "answer"), Err(Error::Foreign(_))));
    assert!(matches!(rig.manager.acquire::<u8>(&foreign, 1), Err(Error::Foreign(_))));
    // SAFETY: there is no host pointer.
    let buffer = unsafe { Buffer::<u8>::create(&rig.session.context, CL_MEM_READ_WRITE, 1, std::ptr::null_mut()) };
    assert!(matches!(rig.manager.recycle(buffer.unwrap(), &[]), Err(Error::Foreign(_))));
}

#[test]
fn held_handles_outlive_a_purge_and_are_reported() {
    let folder = folder();
    let rig = Rig::new(folder.path());
    let manager = rig.manager;
    let kernel = rig.kernel(ANSWER, ONE);
    let buffer = manager.acquire::<u8>(&rig.session.context, MIB).unwrap();
    let purged = manager.purge(Purge::CONTEXTS).unwrap();
    assert_eq!((purged.contexts, purged.programs, entries(folder.path()).len()), (1, 1, 1));
    assert_eq!(purged.pinned[0].context, rig.session.context.get() as usize);
    assert_eq!(purged.pinned[0].in_use_bytes, MIB as u64);

    assert_eq!((run(&rig.session, &kernel), rig.answer(ANSWER, ONE)), (1, 1));
    manager.recycle(buffer, &[]).unwrap();
    assert_eq!((rig.counters.get("cache.programs"), rig.counters.get("pool.pooled_bytes")), (0, 0));
    assert_ne!(manager.context("pocl").unwrap().context.get(), rig.session.context.get());
    drop((kernel, rig));
    assert!(soon(|| manager.shutdown().unwrap().pinned.is_empty()));
    assert_eq!(manager.shutdown().unwrap().contexts, 0);
}

#[test]
fn a_purge_of_one_context_leaves_the_others() {
    let folder = folder();
    let (policy, counters) = policy_with(folder.path(), |table| table.clSetContextDestructorCallback = None);
    let first = policy.context("pocl").unwrap();
    let second = policy.hand_out_context(&policy.persistent(&[first.device], &[]).unwrap()).unwrap();
    let contexts = [first.context.pointer(), second.pointer()];
    for context in contexts {
        policy.kernel(context, ANSWER.as_bytes(), c"-DVALUE=1", c"answer").unwrap();
        policy.recycle(policy.acquire(context, 1).unwrap().hand_over().pointer(), &[]).unwrap();
    }
    let purged = policy.purge(Purge::ALL, Some(contexts[1])).unwrap();
    assert_eq!([purged.contexts, purged.programs, purged.buffers, purged.disk.entries], [1; 4]);
    assert_eq!(purged.pinned.len(), 1);
    assert_eq!(["contexts.kept", "cache.programs"].map(|name| counters.get(name)), [1, 1]);
    drop(first);
    assert!(policy.shutdown().unwrap().pinned.is_empty());
}

#[test]
fn the_pools_own_marker_pins_no_context() {
    let folder = folder();
    let (policy, _) = policy_with(folder.path(), |_| {});
    for _ in 0..50 {
        let handles = policy.context("pocl").unwrap();
        policy.recycle(policy.acquire(handles.context.pointer(), 1).unwrap().hand_over().pointer(), &[]).unwrap();
        drop(handles);
        assert!(policy.shutdown().unwrap().pinned.is_empty());
    }
}

#[test]
fn a_disk_purge_deletes_only_entries() {
    let (cache, elsewhere) = (folder(), folder());
    let rig = Rig::new(cache.path());
    rig.answer(ANSWER, ONE);
    let entry = entries(cache.path()).remove(0);
    let behind_a_link = elsewhere.path().join(entry.file_name().unwrap());
    std::os::unix::fs::symlink(elsewhere.path(), cache.path().join("0".repeat(32))).unwrap();
    let others =
        [cache.path().join("thesis.clmem"), cache.path().join("a.1.tmp"), entry.with_file_name("notes"), behind_a_link];
    others.iter().for_each(|path| fs::write(path, "mine").unwrap());
    rig.kernel(ANSWER, "-DVALUE=2");
    assert!(rig.manager.purge(Purge::DISK).unwrap().disk.entries >= 1);
    rig.manager.flush().unwrap();
    assert!(entries(cache.path()).is_empty() && others.iter().all(|path| path.exists()));
    assert!(disk(cache.path()).stats().misses.is_empty());
}

#[test]
fn hooks_may_purge_and_can_be_removed() {
    let folder = folder();
    let Rig { manager, session, .. } = Rig::new(folder.path());
    let (sender, calls) = mpsc::channel();
    let hook = move |context: Option<cl_context>| {
        sender.send(context.map(|context| context as usize)).unwrap();
        assert_eq!(manager.purge(Purge::KERNELS).unwrap().hooks, 0);
    };
    let id = manager.add_purge_hook(hook).unwrap();
    assert_eq!(manager.purge(Purge::POOL).unwrap().hooks, 0);
    assert_eq!(manager.purge(Purge::KERNELS).unwrap().hooks, 1);
    manager.purge_context(&session.context, Purge::CONTEXTS).unwrap();
    assert!(manager.remove_purge_hook(id).unwrap());
    manager.shutdown().unwrap();
    assert_eq!(calls.iter().collect::<Vec<_>>(), [None, Some(session.context.get() as usize)]);
}

#[test]
fn a_hook_that_is_running_on_one_thread_is_called_by_a_purge_on_another() {
    let folder = folder();
    let manager = Rig::new(folder.path()).manager;
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let (sender, hooks_of_other_purge) = mpsc::channel();
    let hook = move |_: Option<cl_context>| {
        if calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 0 {
            let other = std::thread::spawn(move || manager.purge(Purge::KERNELS).unwrap().hooks);
            sender.send(other.join().unwrap()).unwrap();
        }
    };
    manager.add_purge_hook(hook).unwrap();
    assert_eq!(manager.purge(Purge::KERNELS).unwrap().hooks, 1);
    assert_eq!(hooks_of_other_purge.try_recv(), Ok(1));
}

#[test]
fn purge_races_with_use() {
    let folder = folder();
    let rig = Rig::new(folder.path());
    rig.answer(ANSWER, ONE);
    let manager = rig.manager;
    let work = move || {
        for _ in 0..100 {
            let session = manager.context("pocl").unwrap();
            let buffer = manager.acquire::<u8>(&session.context, MIB).unwrap();
            assert_eq!(run(&session, &manager.kernel(&session.context, ANSWER, ONE, "answer").unwrap()), 1);
            manager.recycle(buffer, &[]).unwrap();
        }
    };
    let workers = [(); 3].map(|()| std::thread::spawn(work));
    for what in [Purge::KERNELS, Purge::POOL, Purge::CONTEXTS].into_iter().cycle() {
        manager.purge(what).unwrap();
        if workers.iter().all(|worker| worker.is_finished()) {
            break;
        }
        std::thread::yield_now();
    }
    workers.into_iter().for_each(|worker| worker.join().unwrap());
    manager.shutdown().unwrap();
    let held = ["contexts.kept", "cache.programs", "pool.pooled_bytes", "pool.in_use_bytes"];
    assert_eq!(held.map(|name| rig.counters.get(name)), [0; 4]);
}
