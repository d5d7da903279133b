//! Correct programs at awkward moments get what they would without clmem, and no finding.

use clmem_tests::*;

fn hazard(scenario: &str) -> std::process::Command {
    let mut command = layered(program("hazards.c"));
    command.arg(scenario);
    command
}

#[track_caller]
fn assert_clean(report: &serde_json::Value, created: &str) {
    assert_eq!(counts(&report["totals"]["created"]), created);
    assert_eq!(counts(&report["totals"]["live"]), "");
    assert_eq!(
        report["findings"].as_array().unwrap().iter().filter(|found| found["kind"] == "over-release").count(),
        0
    );
}

#[test]
fn the_hosts_memory_runs_out() {
    let run = hazard("address_space_runs_out").succeeds();
    assert_has(&run.stderr, "clCreateBuffer failed with CL_OUT_OF_HOST_MEMORY");
    assert_has(&run.stderr, "held to exit: 1 context and 1 buffer");
}

#[test]
fn the_hosts_memory_runs_out_with_too_many_objects_to_list() {
    let run = hazard("address_space_runs_out").env("BUFFERS", "100000").succeeds();
    assert_has(&run.stderr, "too little memory left");
    assert_lacks(&run.stderr, "no leaks");
}

#[test]
fn a_pending_cancellation_waits_for_the_hosts_own_cancellation_point() {
    assert_clean(&hazard("cancelled_threads").report(), "buffer=160000 context=1");
    assert_clean(&hazard("cancelled_threads").env("CLMEM_CHECK", "1").report(), "buffer=160000 context=1");
    let reused = hazard("cancelled_threads").env("CLMEM_REUSE", "1").report();
    assert_eq!(reused["totals"]["created"]["buffer"], 160_000);
}

#[test]
fn two_copies_in_one_chain_count_once() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("libclmem.so");
    std::fs::copy(library(), &copy).unwrap();
    let both = std::env::join_paths([library(), copy.clone()]).unwrap();
    assert_clean(&hazard("balanced").env("OPENCL_LAYERS", both).report(), "buffer=1 context=1");
    let mut run = under_run(&[], program("hazards.c"));
    assert_clean(&run.arg("balanced").env("OPENCL_LAYERS", copy).report(), "buffer=1 context=1");
}

#[test]
fn a_call_with_nowhere_to_answer_is_still_the_drivers_to_refuse() {
    let driver = test_driver();
    let alone = bare(program("hazards.c")).arg("nowhere_to_answer").env("OCL_ICD_VENDORS", &driver).succeeds();
    assert_eq!(alone.stdout, "-30\n");
    assert_eq!(hazard("nowhere_to_answer").env("OCL_ICD_VENDORS", &driver).succeeds().stdout, alone.stdout);
}

/// The destructor runs under the dynamic linker's lock, so the purge must wait for no other thread.
#[test]
fn a_purge_from_a_plugins_destructor_does_not_hang() {
    let plugin = plugin("purging_plugin.c", "purging.mex", &["-lOpenCL", "-lclmem"]);
    let cache = tempfile::tempdir().unwrap();
    let mut host = bare(host());
    host.env("CLMEM_CACHE_DIR", cache.path()).arg("local").arg(plugin).args(["call", "build", "close"]);
    assert_eq!(host.succeeds().stdout, "purged\n");
}

#[test]
fn a_link_callback_may_use_and_release_the_new_program() {
    let report = hazard("link_callback").env("CLMEM_CHECK", "1").report();
    assert_clean(&report, "context=1 kernel=3 program=4");
    assert_eq!(report["caveats"], serde_json::json!([]));
}

#[test]
fn a_program_is_left_alone_while_its_build_callback_could_release_it() {
    let report = hazard("late_build_callback").env("OCL_ICD_VENDORS", test_driver()).report();
    assert_clean(&report, "context=1 program=1 queue=1");
    assert_eq!(report["builds"][0]["outcome"], "pending");
}

/// Finding the program's own path reads /proc/self/maps, which takes a millisecond in a large host.
#[test]
fn a_new_site_in_a_known_module_opens_no_file() {
    assert_eq!(hazard("many_sites").succeeds().stdout, "some, then 0 files\n");
}
