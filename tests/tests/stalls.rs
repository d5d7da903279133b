//! Counts stay exact when a thread is paused inside clmem, and when threads take turns.

use clmem_tests::*;
use serde_json::Value;

#[track_caller]
fn assert_complete(report: &Value, live: &str) {
    assert_eq!(report["caveats"], serde_json::json!([]));
    assert_eq!(counts(&report["totals"]["live"]), live);
}

/// The report was made while changes waited in the journal.
#[track_caller]
fn assert_complete_from_journal(report: &Value, live: &str) {
    assert_complete(report, live);
    assert_has(&report["notes"].to_string(), "was paused inside clmem");
}

/// The fixture fails unless some of its pauses send calls to the journal.
#[test]
fn a_paused_thread_loses_no_count() {
    for check in ["0", "1"] {
        let report = layered(program("stalls.c")).arg("paused").env("CLMEM_CHECK", check).report();
        assert_complete(&report, "buffer=200 context=1");
        assert_eq!(counts(&report["totals"]["created"]), "buffer=401 context=201");
        assert_eq!(report["totals"]["peak_bytes"], (1 << 20) + 199 * 1024 + 8);
    }
}

/// The signal lands at another instruction each time, so each of these runs often.
#[test]
fn a_process_can_end_while_a_thread_is_inside_clmem() {
    let stalls = program("stalls.c");
    for _ in 0..15 {
        assert_complete(&layered(&stalls).arg("exit_from_handler").report(), "buffer=1 context=1");
        for mut command in [layered(&stalls), under_run(&[], &stalls)] {
            assert_complete_from_journal(&command.arg("exit_while_paused").report(), "buffer=101 context=1");
        }
    }
}

/// With a limit on address space the ledger is too small for each thread to keep its own records.
#[test]
fn threads_that_take_turns_do_not_fill_the_ledger() {
    let mut shell = layered("sh");
    shell.args(["-c", "ulimit -v 16000000; exec \"$0\" turns"]).arg(program("stalls.c"));
    assert_complete(&shell.report(), "buffer=500 context=1");
}

/// The signal lands at another instruction each time, so this runs often.
#[test]
fn a_handle_that_is_reclaimed_during_a_pause_stays_away_from_the_driver() {
    let stalls = program("stalls.c");
    for _ in 0..15 {
        assert_complete_from_journal(&layered(&stalls).arg("reclaim_while_paused").report(), "buffer=1 context=1");
    }
}

/// It is the one creation that depends on a lookup, which a pause can leave in doubt.
#[test]
fn asking_for_the_default_device_queue_again_counts_as_a_retain() {
    let report = layered(program("stalls.c")).arg("default_queue").env("OCL_ICD_VENDORS", test_driver()).report();
    assert_eq!(counts(&report["totals"]["created"]), "context=1 queue=1");
    assert_complete(&report, "context=1 queue=1");
}
