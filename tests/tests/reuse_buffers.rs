//! `--reuse=buffers`: when a buffer comes from the pool, and that a program cannot tell.

use std::process::Command;

use clmem_tests::*;
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;
const POOLING: [Driver; 2] = [Driver::Pocl, Driver::Oclgrind];

fn scenario(name: &str, options: &[&str]) -> Command {
    let mut command = under_run(options, client("pooled.c"));
    command.arg(name);
    command
}

fn pooled(name: &str) -> Value {
    scenario(name, &["--reuse=buffers"]).report()
}

/// Such as `9 reused; allocated: new=1; not kept: view=2`.
fn choices(report: &Value) -> String {
    let reuse = &report["reuse"];
    let reasons = |member: &str| {
        let rows = reuse[member].as_array().unwrap().iter();
        counts(&rows.map(|row| (row["reason"].as_str().unwrap(), row["count"].clone())).collect())
    };
    let (allocated, not_kept) = (reasons("buffers_allocated"), reasons("buffers_not_kept"));
    format!("{} reused; allocated: {allocated}; not kept: {not_kept}", reuse["buffers_reused"])
}

#[test]
fn a_loop_that_waits_allocates_once() {
    for driver in POOLING {
        let report = scenario("waiting", &["--reuse=buffers"]).on(driver).report();
        assert_eq!(choices(&report), "99 reused; allocated: new=1; not kept: ", "{driver:?}");
        assert_eq!(report["totals"]["created"]["buffer"], 100);
        assert_eq!((counts(&report["totals"]["live"]), &report["findings"]), (String::new(), &json!([])));
        let report = scenario("never_waiting", &["--reuse=buffers"]).on(driver).report();
        assert_eq!(counts(&report["totals"]["live"]), "");
    }
    assert_eq!(pooled("awaiting_events")["reuse"]["buffers_reused"], 99);
    assert_eq!(scenario("waiting", &["--reuse=buffers"]).on_cuda_loader().report()["reuse"]["buffers_reused"], 99);
}

#[test]
fn no_command_is_made_to_wait() {
    assert_eq!(choices(&pooled("stop_flag")), "0 reused; allocated: busy=1 new=1; not kept: ");
}

#[test]
fn images_are_pooled_and_small_buffers_are_not() {
    let report = pooled("images");
    assert_eq!(
        (&*choices(&report), &*counts(&report["totals"]["live"])),
        ("9 reused; allocated: new=4; not kept: ", "")
    );
    assert_eq!(choices(&pooled("small")), "0 reused; allocated: ; not kept: ");
}

#[test]
fn the_pools_bytes_fail_no_gate() {
    for (most, status) in [("--max-peak=100M", 0), ("--max-peak=99M", 23)] {
        let Reported { run, reports } = scenario("near_the_peak", &["--reuse=buffers", most]).reports();
        assert_eq!((run.status.code(), &reports[0].1["totals"]["peak_bytes"]), (Some(status), &json!(119 * MIB)));
    }
}

#[test]
fn a_plain_reuse_pools_nothing() {
    let report = scenario("waiting", &["--reuse", "--cache-size=0"]).report();
    assert_eq!(choices(&report), "0 reused; allocated: ; not kept: ");
}

#[test]
fn the_pool_is_shown_as_kept_and_is_no_leak() {
    let report = pooled("staying");
    assert_eq!(counts(&report["totals"]["kept"]), "buffer=1");
    assert_eq!((&report["totals"]["kept_bytes"], &report["totals"]["peak_bytes"]), (&json!(MIB), &json!(MIB)));
    assert_eq!(
        report["pool"],
        json!({"in_use_bytes": 0, "pooled_bytes": MIB, "hits": 99, "misses": 1, "trims": 0, "own_peak_bytes": MIB})
    );
    assert_lacks(&report["findings"].to_string(), "1 buffer");
}

#[test]
fn no_command_overtakes_one_on_a_released_buffer() {
    for name in ["second_queue", "released_context"] {
        assert_eq!(counts(&pooled(name)["totals"]["live"]), "", "{name}");
    }
    assert_has(&choices(&pooled("failed_user_event")), "0 reused; allocated: new=2 unseen-commands=1");
    assert_eq!(choices(&pooled("user_event")), "0 reused; allocated: new=2; not kept: user-event=1");
    assert_eq!(pooled("out_of_order")["totals"]["created"]["buffer"], 100);
}

#[test]
fn what_may_still_be_reached_is_left_to_the_driver() {
    for (name, expected) in [
        ("views", "0 reused; allocated: new=3; not kept: view=2"),
        ("left_mapped", "0 reused; allocated: new=2; not kept: mapped=1"),
        ("destructor", "1 reused; allocated: new=1; not kept: destructor-callback=1"),
        ("unknown_setter", "0 reused; allocated: unseen-commands=1; not kept: "),
        ("command_buffer", "0 reused; allocated: new=1 unseen-commands=1; not kept: unseen-commands=1"),
    ] {
        assert_eq!(choices(&pooled(name)), expected, "{name}");
    }
}

#[test]
fn two_threads_can_release_one_buffer() {
    let report = pooled("two_owners");
    assert!(findings(&report, "over-release").is_empty() && report["reuse"]["buffers_reused"].as_u64() > Some(0));
}

/// Its `clFinish` does not wait for commands that have been flushed.
#[test]
fn an_early_rusticl_gets_no_pool() {
    let report = scenario("waiting", &["--reuse=buffers"]).on(Driver::Rusticl).report();
    assert_eq!(choices(&report), "0 reused; allocated: old-driver=100; not kept: ");
}

#[test]
fn first_contents_are_copied_during_the_call() {
    assert_eq!(choices(&pooled("first_contents")), "9 reused; allocated: new=1; not kept: ");
    assert_eq!(pooled("first_contents_after_a_destructor")["reuse"]["buffers_reused"], 0);
}

#[test]
fn queries_and_errors_are_as_without() {
    for driver in POOLING {
        let expected = bare(client("pooled.c")).arg("queries").on(driver).succeeds().stdout;
        let Reported { run, reports } = scenario("queries", &["--reuse=buffers"]).on(driver).reports();
        assert_eq!(run.stdout, expected, "{driver:?}");
        assert!(reports[0].1["reuse"]["buffers_reused"].as_u64() >= Some(8), "{driver:?}: {}", run.stderr);
    }
}

#[test]
fn the_pool_keeps_no_released_context_alive() {
    assert_eq!(counts(&pooled("context_ends")["totals"]["live"]), "");
}

#[test]
fn the_pool_is_bounded_and_lets_go_of_old_sizes() {
    let peak = |report: Value| report["totals"]["peak_bytes"].as_f64().unwrap();
    assert!(peak(pooled("growing")) <= 1.25 * peak(scenario("growing", &[]).report()));
    assert_eq!(pooled("moving_on")["reuse"]["buffers_reused"], 400);
    let small = scenario("waiting", &["--reuse=buffers", "--pool-size=1000K"]).report();
    assert_eq!(choices(&small), "0 reused; allocated: new=100; not kept: too-large=100");
}

#[test]
fn it_can_be_switched_and_purged_at_run_time() {
    assert_eq!(scenario("switched", &[]).report()["reuse"]["buffers_reused"], 1);
}

#[test]
fn the_pool_gives_way_to_a_limit() {
    assert_eq!(pooled("limited")["totals"]["peak_bytes"], 10 * MIB);
}

#[test]
fn a_command_that_fails_for_the_pools_memory_is_tried_again() {
    // The layer that is listed first is nearest to the driver.
    let layers = std::env::join_paths([plugin("small_card.c", "libsmall_card.so", &[]), library()]).unwrap();
    let mut command = bare(client("pooled.c"));
    let report = command.arg("short_of_memory").env("OPENCL_LAYERS", layers).env("CLMEM_REUSE", "buffers").report();
    assert_eq!((&report["pool"]["trims"], &report["findings"]), (&json!(1), &json!([])));
}

#[test]
fn a_few_large_temporaries_are_worth_a_finding() {
    let report = scenario("large_temporaries", &[]).report();
    let (count, message) = the_finding(&report, "churn");
    assert_eq!(count, 60);
    assert_has(message, &marked_line("pooled.c", "large"));
    assert_has(message, "--reuse=buffers");
    assert_eq!(pooled("large_temporaries")["findings"], json!([]));
}

#[test]
fn random_programs_on_several_queues_give_the_bare_results() {
    for (driver, programs) in [(Driver::Pocl, "24"), (Driver::Oclgrind, "2")] {
        let fixture = program("random_queues.c");
        let expected = bare(&fixture).args(["0", programs]).on(driver).succeeds().stdout;
        assert_eq!(expected.matches(" 0 wrong").count().to_string(), programs, "{driver:?}: {expected}");
        let Reported { run, reports } =
            under_run(&["--reuse=buffers"], &fixture).args(["0", programs]).on(driver).reports();
        assert_eq!(run.stdout, expected, "{driver:?}");
        let report = &reports[0].1;
        assert!(report["reuse"]["buffers_reused"].as_u64() > Some(0), "{driver:?}: {}", choices(report));
        assert_eq!(counts(&report["totals"]["live"]), "", "{driver:?}");
    }
}
