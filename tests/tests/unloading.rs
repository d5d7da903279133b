//! Plugins that are unloaded: OpenCL calls from their destructors, and what clmem leaves behind for each.

use clmem_tests::*;

fn last_moment() -> std::path::PathBuf {
    plugin("last_moment.c", "last_moment.so", &["-lOpenCL"])
}

#[test]
fn the_first_call_may_come_from_the_dlclose_that_unloads_the_loader() {
    let mut preloaded = bare(host());
    preloaded.env("LD_PRELOAD", library());
    let mut on_cuda = under_run(&[], host());
    on_cuda.on_cuda_loader();
    for mut command in [layered(host()), preloaded, under_run(&[], host()), on_cuda] {
        // More cycles than there are routes. Then another library takes the loader's address.
        command.env("OCL_ICD_VENDORS", test_driver());
        for _ in 0..12 {
            command.arg("local").arg(last_moment()).arg("close");
        }
        command.args(["local", "libm.so.6", "local"]).arg(last_moment()).args(["call", "plugin_keep", "close"]);
        let report = command.report();
        assert_eq!(counts(&report["totals"]["created"]), "buffer=13 context=13", "{command:?}");
        assert_eq!(counts(&report["totals"]["live"]), "");
    }
}

#[test]
fn the_first_call_after_a_late_start_may_come_from_a_destructor() {
    let mut command = bare(host());
    command.env("OCL_ICD_VENDORS", test_driver()).arg("local").arg(last_moment()).args(["call", "plugin_keep"]);
    command.arg("local").arg(library()).args(["call", "clmem_start", "close", "close", "local", "libm.so.6"]);
    let report = command.arg("local").arg(last_moment()).args(["call", "plugin_keep", "close"]).report();
    assert_eq!(counts(&report["totals"]["created"]), "buffer=2 context=1");
}

#[test]
fn octave_clears_a_mex_file_that_ran_before_a_late_start() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |program: &str| {
        let mut command = bare(program);
        command.current_dir(&folder).env("HOME", folder.path());
        command
    };
    let include = format!("-I{}", repository().join("ffi/include").display());
    in_folder("mkoctfile").arg("--mex").arg(fixture_path("toolbox/session_keeper.cpp")).arg("-lOpenCL").succeeds();
    let mut starter = in_folder("mkoctfile");
    starter
        .args(["--mex", &include])
        .arg(fixture_path("toolbox/starter.c"))
        .arg(format!("-L{}", release().display()))
        .arg("-lclmem")
        .succeeds();
    let script = "session_keeper; starter; clear session_keeper; session_keeper; clear session_keeper; disp alive";
    let mut octave = in_folder("octave-cli");
    octave.env("LD_LIBRARY_PATH", release()).args(["--norc", "--no-history", "--quiet", "--eval", script]);
    let Reported { run, reports } = octave.reports();
    assert!(run.status.success() && run.stdout == "alive\n", "{run:?}");
    assert_eq!(counts(&reports[0].1["totals"]["created"]), "context=1");
}

fn counter() -> std::path::PathBuf {
    plugin("exit_handlers.c", "libexit_handlers.so", &[])
}

/// The host, with a preload that counts exit handlers. That is the newest library when the script starts.
fn counting_host() -> std::process::Command {
    let mut command = layered(host());
    command.env("OCL_ICD_VENDORS", test_driver()).env("LD_PRELOAD", counter()).arg("local").arg(counter());
    command
}

fn list_heads() -> std::path::PathBuf {
    plugin("list_heads.c", "list_heads.so", &["-lOpenCL"])
}

#[test]
fn reloading_a_plugin_with_list_heads_leaves_no_exit_handlers_behind() {
    let mut command = counting_host();
    for _ in 0..10 {
        command.arg("local").arg(list_heads()).args(["call", "plugin_clean", "close", "call", "print_waiting"]);
    }
    let run = command.succeeds();
    let waiting: Vec<_> = run.stdout.lines().collect();
    assert_eq!(waiting, [waiting[0]; 10]);
}

#[test]
fn a_plugins_exit_handlers_keep_their_turn_at_exit() {
    let mut command = counting_host();
    command.env("FAREWELL", "the plugin's").arg("local").arg(list_heads());
    command.arg("local").arg(counter()).args(["call", "register_handler", "close", "call", "plugin_clean"]);
    assert_eq!(command.succeeds().stdout, "the host's handler, the plugin's");
}
