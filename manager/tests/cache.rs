//! The program cache: hits, staleness and damage.
#![cfg(feature = "opencl3")]

mod common;

use clmem_manager::raw;
use clmem_manager::{Error, Purge};
use common::*;
use opencl_sys::*;
use std::ffi::c_void;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::ptr::{null, null_mut};

#[test]
fn a_program_comes_from_memory_and_then_from_disk() {
    let folder = folder();
    let cache = folder.path().join("new/cache");
    let first = Rig::new(&cache);
    assert_eq!(first.answer(ANSWER, ONE), 1);
    assert_ne!(first.kernel(ANSWER, ONE).get(), first.kernel(ANSWER, ONE).get());
    assert_eq!((first.counters.misses(), first.counters.get("cache.hits.memory")), (vec!["new"], 2));
    first.manager.flush().unwrap();

    let second = Rig::new(&cache);
    assert_eq!(second.answer(ANSWER, ONE), 1);
    assert_eq!((second.counters.get("cache.hits.disk"), second.counters.get("build")), (1, 0));
    assert_eq!(second.answer(ANSWER, "-DVALUE=2"), 2);
    assert_eq!(second.counters.get("open spans"), 0);

    let stats = disk(&cache).stats();
    assert_eq!((stats.entries, stats.memory_hits, stats.disk_hits), (2, 2, 1));
    assert_eq!(stats.misses, [("new".into(), 1), ("options-changed".into(), 1)].into());
    assert!(stats.seconds_saved > 0.0);
    let newest = &disk(&cache).list()[0];
    assert_eq!((&*newest.options, &*newest.kernels[0]), ("-DVALUE=2", "answer"));
    for path in [&cache, &entries(&cache)[0]] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn threads_share_one_build() {
    let folder = folder();
    let rig = Rig::new(folder.path());
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| assert_eq!(run(&rig.session, &rig.kernel(ANSWER, ONE)), 1));
        }
    });
    assert_eq!((rig.counters.get("build"), rig.counters.get("cache.hits.memory")), (1, 7));
}

#[test]
fn failures_explain_themselves_and_are_not_kept() {
    let folder = folder();
    let Rig { manager, session, counters } = Rig::new(folder.path());
    for _ in 0..2 {
        let error = manager.kernel(&session.context, ANSWER, "", "answer").unwrap_err();
        assert!(matches!(&error, Error::Build { log, .. } if log.contains("VALUE")), "{error}");
    }
    manager.flush().unwrap();
    assert_eq!((counters.get("build"), entries(folder.path()).len()), (2, 0));
    let error = manager.kernel(&session.context, ANSWER, ONE, "question").unwrap_err();
    assert!(error.to_string().ends_with("it has: answer"), "{error}");
}

#[test]
fn a_caller_cannot_rebuild_the_shared_program() {
    let folder = folder();
    let rig = Rig::new(folder.path());
    let program = rig.manager.program(&rig.session.context, ANSWER, ONE).unwrap();
    let build = raw::loader().unwrap().clBuildProgram.unwrap();
    // SAFETY: the program is alive.
    let status = unsafe { build(program.get(), 0, null(), c"-DVALUE=2".as_ptr(), None, null_mut()) };
    assert_eq!((status, rig.answer(ANSWER, ONE)), (CL_INVALID_OPERATION, 1));
}

#[test]
fn an_edited_or_shadowed_header_is_a_miss() {
    let (cache, headers) = (folder(), folder());
    let (early, late) = (headers.path().join("early"), headers.path().join("late"));
    fs::create_dir_all(&early).and(fs::create_dir_all(late.join("sub"))).unwrap();
    fs::write(late.join("sub/outer.h"), "#pragma once\n#include \"inner.h\"\n#include \"outer.h\"\n").unwrap();
    let source = format!("#include <sub/outer.h>\n{ANSWER}");
    let options = format!("-I {} -I{}", early.display(), late.display());
    let rig = Rig::new(cache.path());
    for value in [1, 2, 1] {
        fs::write(late.join("sub/inner.h"), format!("#define VALUE {value}\n")).unwrap();
        assert_eq!(rig.answer(&source, &options), value);
    }
    assert_eq!(Rig::new(cache.path()).answer(&source, &options), 1);
    fs::create_dir(early.join("sub")).unwrap();
    fs::write(early.join("sub/outer.h"), "#define VALUE 3\n").unwrap();
    assert_eq!(rig.answer(&source, &options), 3);
    assert_eq!(rig.counters.misses(), ["header-changed", "header-changed", "new"]);
    assert_eq!(disk(cache.path()).stats().disk_hits, 1);
}

#[test]
fn a_header_saved_during_the_build_is_not_stored() {
    struct Editor(std::path::PathBuf);
    impl clmem_manager::Observer for Editor {
        fn begin(&self, span: &'static str, _: u64) {
            if span == "build" {
                fs::write(&self.0, "#define VALUE 2\n").unwrap();
            }
        }
    }
    let (cache, headers) = (folder(), folder());
    let header = headers.path().join("value.h");
    fs::write(&header, "#define VALUE 1\n").unwrap();
    let source = format!("#include {header:?}\n{ANSWER}");
    let editor = Box::leak(Box::new(Editor(header)));
    let manager = clmem_manager::Manager::with_observer(config(cache.path()), editor).unwrap();
    manager.kernel(&manager.context("pocl").unwrap().context, &source, "", "answer").unwrap();
    assert_eq!(manager.purge(Purge::KERNELS).unwrap().programs, 0);
    assert!(entries(cache.path()).is_empty());
}

#[test]
fn what_the_key_cannot_cover_is_built_each_time() {
    let folder = folder();
    let rig = Rig::new(folder.path());
    let named = format!("#if 0\n#include NAME\n#endif\n{ANSWER}");
    let timed = format!("#ifdef __TIME__\n#endif\n{ANSWER}");
    for source in [&named, &named, &timed] {
        assert_eq!(rig.answer(source, ONE), 1);
    }
    assert_eq!(rig.counters.misses(), ["macro-include", "macro-include", "time-macro"]);
    assert!(entries(folder.path()).is_empty());
}

#[test]
fn each_kind_of_damage_means_a_build_that_repairs_it() {
    let folder = folder();
    let rig = Rig::new(folder.path());
    rig.answer(ANSWER, "-DVALUE=2");
    let another_entry = fs::read(&entries(folder.path())[0]).unwrap();
    rig.answer(ANSWER, ONE);
    let path = &entries(folder.path())[0];
    let good = fs::read(path).unwrap();
    let flipped = |at: usize| [&good[..at], &[!good[at]], &good[at + 1..]].concat();
    let check = |reason| {
        let rig = Rig::new(folder.path());
        assert_eq!(rig.answer(ANSWER, ONE), 1);
        assert_eq!(rig.counters.misses(), [reason]);
        assert_eq!(rig.counters.get("build from binary"), 0, "the driver saw the bytes");
        assert!(disk(folder.path()).list().iter().all(|entry| entry.problem.is_empty()));
    };
    for (bytes, reason) in [
        (Vec::new(), "damaged"),
        (good[..good.len() / 2].to_vec(), "damaged"),
        (vec![0; good.len()], "damaged"),
        (flipped(good.len() - 1), "damaged"),
        ([&good[..], b"more"].concat(), "damaged"),
        (another_entry, "damaged"),
        (flipped(8), "other-format"),
    ] {
        fs::write(path, bytes).unwrap();
        check(reason);
    }
    fs::set_permissions(path, fs::Permissions::from_mode(0o666)).unwrap();
    check("untrusted");
    fs::remove_file(path).and_then(|()| symlink("/dev/zero", path)).unwrap();
    check("unreadable");
    fs::remove_file(path).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success());
    check("damaged");
}

#[test]
fn a_shared_or_unusable_folder_means_a_normal_build() {
    let folder = folder();
    Rig::new(folder.path()).answer(ANSWER, ONE);
    let entry = entries(folder.path()).remove(0);
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    // Not even root can make a folder beneath a file, or in /proc.
    for (cache, reason) in
        [(folder.path(), "untrusted"), (&entry.join("x"), "unreadable"), ("/proc/clmem".as_ref(), "new")]
    {
        let rig = Rig::new(cache);
        assert_eq!(rig.answer(ANSWER, ONE), 1);
        assert_eq!((rig.counters.misses(), rig.counters.get("cache.store_failures")), (vec![reason], 1));
    }
    assert_eq!(disk(folder.path()).stats().problem, "untrusted");
}

#[test]
fn both_caches_evict_the_least_recently_used() {
    let folder = folder();
    Rig::new(folder.path()).answer(ANSWER, ONE);
    let mut config = config(folder.path());
    config.cache_size = disk(folder.path()).stats().bytes * 5 / 2;
    config.programs_per_context = 1;
    let rig = Rig::with(config);
    for options in ["-DVALUE=2", ONE, "-DVALUE=3"] {
        rig.answer(ANSWER, options);
    }
    let left: Vec<_> = disk(folder.path()).list().into_iter().map(|entry| entry.options).collect();
    assert_eq!(left, ["-DVALUE=3", ONE]);
    assert_eq!(rig.counters.get("cache.programs"), 1);
}

#[test]
fn a_new_driver_or_a_rejected_binary_is_a_miss() {
    unsafe extern "C" fn upgraded(
        device: cl_device_id,
        what: u32,
        size: usize,
        out: *mut c_void,
        needed: *mut usize,
    ) -> i32 {
        let what = if what == CL_DRIVER_VERSION { CL_DEVICE_PROFILE } else { what };
        // SAFETY: forwards a query for one text as a query for another.
        unsafe { raw::loader().unwrap().clGetDeviceInfo.unwrap()(device, what, size, out, needed) }
    }
    let folder = folder();
    Rig::new(folder.path()).answer(ANSWER, ONE);
    for ((policy, counters), reason) in [
        (policy_with(folder.path(), |table| table.clGetDeviceInfo = Some(upgraded)), "driver-changed"),
        (policy_with(folder.path(), |table| table.clCreateProgramWithBinary = None), "rejected-by-driver"),
    ] {
        let context = policy.context("pocl").unwrap().context;
        policy.kernel(context.pointer(), ANSWER.as_bytes(), c"-DVALUE=1", c"answer").unwrap();
        policy.flush().unwrap();
        assert_eq!(counters.misses(), [reason]);
    }
}
