//! Tests that need a process of their own: exit, fork, a killed writer, the environment and a shared folder.
#![cfg(feature = "opencl3")]

mod common;

use clmem_manager::{Config, Error};
use common::*;
use std::ffi::{c_int, c_void};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

/// The cache folder, if this process is a test's child.
fn as_child() -> Option<PathBuf> {
    std::env::var_os("TEST_CHILD_FOLDER").map(Into::into)
}

/// Runs the current test again, as a child.
fn child(folder: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env("TEST_CHILD_FOLDER", folder).stdout(Stdio::null());
    command
}

fn role() -> String {
    std::env::var("TEST_ROLE").unwrap()
}

/// What happens halfway through writing an entry: a signal, or `-errno`.
static FAULT: AtomicI32 = AtomicI32::new(0);

/// Takes the place of the C library's `write` in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: c_int, bytes: *const c_void, length: usize) -> isize {
    // SAFETY: C's `write` requires `length` readable bytes at `bytes`.
    unsafe {
        let is_entry = length > 8 && *bytes.cast::<[u8; 8]>() == *b"CLMEMBIN";
        let fault = if is_entry { FAULT.load(SeqCst) } else { 0 };
        let written = libc::syscall(libc::SYS_write, file, bytes, if fault == 0 { length } else { length / 2 });
        match fault {
            0 => return written as isize,
            1.. => drop(libc::raise(fault)),
            _ => *libc::__errno_location() = -fault,
        }
        -1
    }
}

#[test]
fn a_program_that_ends_at_once_leaves_its_entry() {
    if let Some(folder) = as_child() {
        let rig = Rig::new(&folder);
        if role() == "exits" {
            rig.kernel(ANSWER, ONE);
            std::process::exit(0);
        }
        // The thread that built lives on, and the first thread calls `exit`.
        let (built, wait) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            built.send(run(&rig.session, &rig.kernel(ANSWER, ONE))).unwrap();
            std::thread::park();
        });
        return assert_eq!(wait.recv(), Ok(1));
    }
    for role in ["exits", "lingers"] {
        // With PoCL's own cache empty, fetching the binary needs the whole compiler.
        let (cache, pocl) = (folder(), folder());
        assert!(
            child(cache.path()).env("TEST_ROLE", role).env("POCL_CACHE_DIR", pocl.path()).status().unwrap().success()
        );
        let stats = disk(cache.path()).stats();
        assert_eq!((stats.entries, stats.misses["new"]), (1, 1), "{role}");
    }
}

#[test]
fn a_writer_that_dies_stops_or_runs_out_of_space_harms_nobody() {
    if let Some(folder) = as_child() {
        FAULT.store(role().parse().unwrap(), SeqCst);
        let rig = Rig::new(&folder);
        return assert_eq!((rig.answer(ANSWER, ONE), rig.counters.get("cache.store_failures")), (1, 1));
    }
    let folder = folder();
    let writer = |fault: i32| child(folder.path()).env("TEST_ROLE", fault.to_string()).spawn().unwrap();
    assert!(writer(-libc::ENOSPC).wait().unwrap().success());
    assert_eq!(writer(libc::SIGKILL).wait().unwrap().signal(), Some(libc::SIGKILL));
    let (mut stopped, mut status) = (writer(libc::SIGSTOP), 0);
    // SAFETY: `status` is a live local, and the process is a child of this one.
    unsafe { libc::waitpid(stopped.id() as i32, &mut status, libc::WUNTRACED) };
    let rig = Rig::new(folder.path());
    let answer = rig.answer(ANSWER, ONE);
    stopped.kill().and_then(|()| stopped.wait()).unwrap();
    assert!(libc::WIFSTOPPED(status));
    assert_eq!((answer, rig.counters.misses(), rig.counters.get("cache.stores")), (1, vec!["new"], 1));

    let source_folder = entries(folder.path())[0].parent().unwrap().to_owned();
    assert_eq!(source_folder.read_dir().unwrap().count(), 3, "the entry and two halves");
    assert_eq!(disk(folder.path()).purge().entries, 1);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_file_size_limit_does_not_kill_the_host() {
    if let Some(folder) = as_child() {
        let rig = Rig::new(&folder);
        rig.answer(ANSWER, ONE);
        rig.kernel(ANSWER, ONE);
        // SAFETY: the limit is a valid value.
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 1, rlim_max: 1 }) };
        return rig.manager.flush().unwrap();
    }
    assert!(child(folder().path()).stderr(Stdio::null()).status().unwrap().success());
}

#[test]
fn eight_processes_share_one_folder() {
    if let Some(folder) = as_child() {
        let rig = Rig::new(&folder);
        for value in [1, 2] {
            assert_eq!(rig.answer(ANSWER, &format!("-DVALUE={value}")), value);
        }
        return assert_eq!(rig.counters.get("cache.store_failures"), 0);
    }
    // Warms PoCL's own cache, so that the eight spend their time on ours.
    assert!(child(folder().path()).status().unwrap().success());
    let folder = folder();
    let cache = folder.path().join("not yet made");
    let children = [(); 8].map(|()| child(&cache).spawn().unwrap());
    assert_eq!(children.map(|mut child| child.wait().unwrap().success()), [true; 8]);
    let stats = disk(&cache).stats();
    assert_eq!((stats.entries, stats.disk_hits + stats.misses.values().sum::<u64>()), (2, 16));
    assert!(!stats.misses.contains_key("damaged"));
}

#[test]
fn the_drivers_variables_and_the_working_folder_are_in_the_key() {
    if let Some(folder) = as_child() {
        let source = format!("#include \"value.h\"\n{ANSWER}");
        return assert_eq!(Rig::new(&folder).answer(&source, "").to_string(), role());
    }
    let (cache, here) = (folder(), folder());
    for (base, flags, expected) in [(10, "-DMORE=1", "11"), (10, "-DMORE=2", "12"), (20, "-DMORE=2", "22")] {
        std::fs::write(here.path().join("value.h"), format!("#define VALUE {base} + MORE\n")).unwrap();
        let mut command = child(cache.path());
        command.current_dir(here.path()).env("POCL_EXTRA_BUILD_FLAGS", format!("-I. {flags}"));
        assert!(command.env("TEST_ROLE", expected).status().unwrap().success());
    }
    let reasons: Vec<_> = disk(cache.path()).stats().misses.into_keys().collect();
    assert_eq!(reasons, ["environment-changed", "header-changed", "new"]);
}

#[test]
fn a_forked_child_gets_an_error_and_can_exit() {
    let Some(folder) = as_child() else {
        let folder = folder();
        assert!(child(folder.path()).status().unwrap().success());
        return assert_eq!(disk(folder.path()).stats().misses["new"], 1);
    };
    let rig = Rig::new(&folder);
    rig.kernel(ANSWER, ONE);
    // SAFETY: the forked child makes no driver call.
    unsafe {
        let (forked, mut status) = (libc::fork(), -1);
        if forked == 0 {
            let refused = matches!(rig.manager.context(""), Err(Error::Forked))
                && matches!(rig.manager.kernel(&rig.session.context, ANSWER, ONE, "answer"), Err(Error::Forked))
                && matches!(rig.manager.shutdown(), Err(Error::Forked));
            libc::exit(i32::from(!refused));
        }
        libc::waitpid(forked, &mut status, 0);
        assert_eq!(status, 0);
    }
    assert_eq!(rig.answer(ANSWER, ONE), 1);
}

#[test]
fn settings_come_from_the_environment() {
    if as_child().is_some() {
        return match Config::from_env() {
            Ok(config) => {
                assert_eq!((config.cache_size.to_string(), config.device), (role(), Some("GPU:1".into())));
                assert_eq!(config.cache_dir, Some("/cache/clmem".into()));
            }
            Err(error) => assert!(error.to_string().contains(&role()), "{error}"),
        };
    }
    for (size, expected) in [("1.5gb", "1610612736"), ("512 MiB", "536870912"), ("lots", "not a size")] {
        let mut command = child(Path::new("unused"));
        command.env_remove("CLMEM_CACHE_DIR").env("XDG_CACHE_HOME", "/cache").env("CLMEM_DEVICE", "GPU:1");
        assert!(command.env("CLMEM_CACHE_SIZE", size).env("TEST_ROLE", expected).status().unwrap().success());
    }
}
