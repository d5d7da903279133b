//! `--reuse` gives a context to one user at a time.

use clmem_tests::*;
use serde_json::{Value, json};

fn report_of(name: &str) -> Value {
    let cache = tempfile::tempdir().unwrap();
    under_run(&["--reuse"], client("reuse_users.c")).arg(name).env("CLMEM_CACHE_DIR", cache.path()).report()
}

#[test]
fn users_that_may_be_at_work_together_get_a_context_each() {
    for (name, reason) in [
        ("queues_come_later", "still-held"),
        ("only_queues_are_held", "in-use"),
        ("a_queue_for_each_operation", "still-held"),
        ("context_from_a_queue", "still-held"),
        ("context_from_a_program", "still-held"),
        ("during_a_destructor", "destructor-callback"),
        ("program_with_variables", "program-variables"),
    ] {
        let reuse = &report_of(name)["reuse"];
        assert_eq!([&reuse["contexts_created"], &reuse["contexts_reused"]], [2, 0], "{name}");
        assert_eq!(reuse["contexts_not_shared"], json!([{"reason": reason, "count": 1}]), "{name}");
    }
    for name in ["each_makes_its_own", "beside_the_manager"] {
        assert_eq!(report_of(name)["totals"]["created"]["context"], 2, "{name}");
    }
}

#[test]
fn a_caches_eviction_does_not_end_a_users_turn() {
    let reuse = &report_of("after_an_eviction")["reuse"];
    assert_eq!(reuse["contexts_not_shared"], json!([{"reason": "still-held", "count": 1}]));
}

#[test]
fn a_context_that_only_a_cache_holds_is_given_out_again() {
    for (name, workers) in [("loop", 1), ("loop_on_workers", 2)] {
        let report = report_of(name);
        assert_eq!(
            [&report["totals"]["created"]["context"], &report["totals"]["created"]["queue"]],
            [workers, 20 * workers]
        );
        assert_eq!(report["reuse"]["contexts_reused"], 19 * workers, "{name}");
        assert_eq!(report["findings"], json!([]), "{name}");
    }
}

#[test]
fn a_destructor_callback_does_not_wait_for_another_users_context() {
    assert_eq!(report_of("beside_one_that_stays")["reuse"]["contexts_created"], 3);
}

#[test]
fn few_of_a_crowd_of_contexts_are_kept() {
    let report = report_of("crowd");
    let reasons = json!([{"reason": "still-held", "count": 63}, {"reason": "too-many", "count": 6}]);
    assert_eq!(report["reuse"]["contexts_not_shared"], reasons);
    assert_eq!(counts(&report["totals"]["live"]), "context=4");
}

#[test]
fn threaded_pyopencl_computes_the_same() {
    let cache = tempfile::tempdir().unwrap();
    let mut command = under_run(&["--reuse"], venv("python"));
    let Reported { run, reports } =
        command.arg(fixture_path("threaded.py")).env("CLMEM_CACHE_DIR", cache.path()).reports();
    assert!(run.status.success(), "{run:?}");
    assert_eq!(run.stdout, "32000 64000 96000\n");
    assert_eq!(reports[0].1["reuse"]["contexts_created"], 3);
}
