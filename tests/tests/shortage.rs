//! Post-mortems, `--limit`, `--check`, and reports that outlive their process.

use std::os::unix::process::ExitStatusExt;

use clmem_tests::*;
use serde_json::json;

fn at(mark: &str) -> String {
    marked_line("shortage.c", mark)
}

#[test]
fn a_buffer_past_the_devices_limit_is_explained_at_once_and_once() {
    let Reported { run, reports } = under_run(&[], program("shortage.c")).arg("too_large").reports();
    let (post_mortem, rest) = run.stderr.split_once("the program goes on").unwrap();
    for part in [
        "clCreateBuffer failed with CL_INVALID_BUFFER_SIZE",
        &at("too large"),
        "3 MiB in 1 buffer from",
        &at("holder"),
        "split it",
    ] {
        assert_has(post_mortem, part);
    }
    assert_eq!(post_mortem.matches("failed with").count(), 1);
    assert_lacks(rest, "failed with");
    assert_eq!(reports[0].1["findings"][0]["kind"], "out-of-memory");
    assert_eq!(reports[0].1["out_of_memory"]["live_bytes"], 3 << 20);
}

#[test]
fn a_failure_at_first_use_names_the_command_the_limits_and_the_holders() {
    let report = layered(program("shortage.c")).arg("fill_the_device").env("OCL_ICD_VENDORS", test_driver()).report();
    for part in [
        "clEnqueueFillBuffer failed with CL_MEM_OBJECT_ALLOCATION_FAILURE, asking for 8 MiB",
        &at("fill"),
        "72 MiB live, peak 72 MiB",
        "has 64 MiB, and allows 16 MiB in one buffer",
        &format!("72 MiB in 9 buffers from fill_the_device ({})", at("grid")),
        "3 contexts leaked",
        "buffer#9 (8 MiB)",
    ] {
        assert_has(the_finding(&report, "out-of-memory").1, part);
    }
}

#[test]
fn refusals_that_the_program_gets_over_neither_lead_nor_hide_the_last_one() {
    for refusals in [2, 20_000] {
        let run = |variable: &str| {
            let mut command = under_run(&["--limit", "4M"], program("shortage.c"));
            command.arg("pool_that_retries").env("REFUSALS", refusals.to_string()).env(variable, "1").reports()
        };
        let Reported { run: healthy, reports } = run("HEALTHY");
        assert_has(&healthy.stderr, "clmem: no leaks");
        assert_has(&healthy.stderr, &format!("the program recovered from {refusals} failures for lack of memory"));
        assert_eq!(healthy.stderr.matches("failed with").count(), 1);
        assert_eq!(reports[0].1["complete"], true);

        let Reported { run: fatal, reports } = run("FATAL");
        let (count, message) = the_finding(&reports[0].1, "out-of-memory");
        assert_eq!((count, &reports[0].1["findings"][0]["recovered"]), (refusals + 1, &json!(false)));
        for part in ["asking for 2 MiB", &at("fatal"), "3 MiB in 1 buffer from", &at("recovered")] {
            assert_has(message, part);
        }
        assert_has(&fatal.stderr, "asking for 2 MiB");
        let requests = ["out_of_memory", "last_out_of_memory"].map(|key| &reports[0].1[key]["requested_bytes"]);
        assert_eq!(requests, [3 << 20, 2 << 20]);
    }
}

#[test]
fn a_failure_with_memory_to_spare_points_elsewhere() {
    let mut command = layered(program("rare_calls.c"));
    let told = command.arg("failure_with_memory_to_spare").env("OCL_ICD_VENDORS", test_driver()).succeeds().stderr;
    assert_has(&told, "probably something else");
}

#[test]
fn the_limit_is_exact_under_threads() {
    let report = under_run(&["--limit", "100M"], program("shortage.c")).arg("race_to_the_limit").report();
    assert_eq!(report["totals"]["peak_bytes"], 100 << 20);
    assert_has(the_finding(&report, "out-of-memory").1, "--limit of 100 MiB");
}

#[test]
fn a_buffer_that_a_command_still_uses_is_not_yet_freed() {
    let Reported { run, reports } = layered(program("shortage.c")).arg("released_while_queued").reports();
    let report = &reports[0].1;
    assert_eq!(
        report["not_yet_freed"].as_array().unwrap().iter().map(|it| &it["bytes"]).collect::<Vec<_>>(),
        [32 << 20]
    );
    assert_eq!(report["totals"]["live"]["buffer"], 0);
    assert_has(&run.stderr, "released but not yet freed: 1 large buffer (32 MiB)");
}

/// PoCL 3.1 has this leak, and later ones do not; the fixture's own callback says which this is.
#[test]
fn a_context_that_the_driver_keeps_is_flagged() {
    let Reported { run, reports } = layered(program("shortage.c")).arg("image_from_buffer").reports();
    assert_eq!(findings(&reports[0].1, "not-destroyed").len(), usize::from(run.stdout.is_empty()), "{run:?}");
    assert!(findings(&reports[0].1, "leaked-context").is_empty());
}

#[test]
fn check_keeps_dead_handles_from_the_driver() {
    let mut on_cuda = under_run(&["--check"], program("shortage.c"));
    on_cuda.on_cuda_loader();
    for mut command in [under_run(&["--check"], program("shortage.c")), on_cuda] {
        let report = command.arg("dead_handles").report();
        let uses = findings(&report, "use-after-release");
        assert_eq!(uses.len(), 9);
        let launch =
            uses.iter().map(|it| it["message"].as_str().unwrap()).find(|it| it.contains(&at("launched"))).unwrap();
        for (message, used) in [(the_finding(&report, "over-release").1, "released again"), (launch, "launched")] {
            for mark in ["made", "released", used] {
                assert_has(message, &at(mark));
            }
        }
    }
}

#[test]
fn the_report_outlives_the_process() {
    for signal in [libc::SIGABRT, libc::SIGSEGV, libc::SIGKILL] {
        let Reported { run, reports } =
            under_run(&[], program("survival.c")).arg("dies_of_signal").env("SIGNAL", signal.to_string()).reports();
        assert_eq!(run.status.signal(), Some(signal));
        assert_eq!(
            json!([reports[0].1["process"]["signal"], reports[0].1["totals"]["live_bytes"]]),
            json!([signal, (1 << 20) + 1024])
        );
        assert_has(&run.stderr, &format!("killed by signal {signal}"));
        assert_has(&run.stderr, &marked_line("survival.c", "buffer"));
    }
}

#[test]
fn a_kill_in_mid_update_still_gives_a_report() {
    for _ in 0..5 {
        let Reported { run, reports } = under_run(&[], program("survival.c")).arg("killed_among_threads").reports();
        assert_eq!(run.status.signal(), Some(libc::SIGKILL));
        assert!((1024..=5 * 1024).contains(&reports[0].1["totals"]["live_bytes"].as_u64().unwrap()));
    }
}
