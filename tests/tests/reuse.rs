//! `--reuse`: what it keeps, what the report says, and the corners of sharing a context.

use std::process::Command;

use clmem_tests::*;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A scenario under `clmem run`, and its own cache folder.
fn scenario(name: &str, options: &[&str]) -> (Command, TempDir) {
    let cache = tempfile::tempdir().unwrap();
    let mut command = under_run(options, client("reuse.c"));
    command.arg(name).env("CLMEM_CACHE_DIR", cache.path());
    (command, cache)
}

fn report_of(name: &str) -> Value {
    scenario(name, &["--reuse"]).0.report()
}

/// The counts of the `reuse` section that are not zero.
fn served(report: &Value) -> String {
    let numbers = report["reuse"].as_object().unwrap().iter().filter(|(_, value)| value.is_u64());
    counts(&numbers.map(|(name, value)| (name.clone(), value.clone())).collect())
}

#[test]
fn a_thousand_calls_make_one_context_and_compile_once() {
    for loader_has_layers in [true, false] {
        let (mut command, _cache) = scenario("tidy", &["--reuse"]);
        if !loader_has_layers {
            command.on_cuda_loader();
        }
        let Reported { run, reports } = command.reports();
        assert!(run.status.success(), "{run:?}");
        let report = &reports[0].1;
        assert_eq!(served(report), "builds_compiled=1 builds_from_memory=999 contexts_created=1 contexts_reused=999");
        assert_eq!(report["totals"]["created"]["context"], 1);
        assert_eq!(counts(&report["totals"]["live"]), "context=1 program=1");
        assert_eq!(report["totals"]["live"], report["totals"]["kept"]);
        assert_eq!(report["findings"], json!([]));
        assert_eq!(report["builds"][0]["count"], 1000);
        assert!(report["reuse"]["seconds_saved"].as_f64().unwrap() > 0.0);
        assert_has(&run.stderr, "reuse: 999 contexts and 999 builds reused, saving perhaps more than the run took");
    }
}

#[test]
fn the_programs_own_leak_is_still_reported() {
    let report = scenario("leaking", &["--reuse"]).0.env("PROBES", "1").report();
    let (count, message) = the_finding(&report, "leak");
    assert_eq!(count, 5);
    assert_has(message, &marked_line("reuse.c", "kernel"));
    let request = message.lines().find(|line| line.contains("in a shared context, asked for at")).unwrap();
    assert_has(request, &marked_line("reuse.c", "request"));
    assert_eq!(counts(&report["totals"]["live"]), "context=1 kernel=5 program=6");
    assert!(findings(&report, "leaked-context").is_empty());
}

#[test]
fn it_is_off_by_default_and_the_findings_suggest_it() {
    let Reported { run, reports } = scenario("leaking", &[]).0.reports();
    assert_eq!(served(&reports[0].1), "");
    assert_lacks(&run.stderr, "reuse:");
    assert_has(the_finding(&reports[0].1, "leaked-context").1, "make the context once (static), or run with --reuse");
    // On PoCL a bare context takes next to no time, so there reuse would save nothing.
    assert_has(the_finding(&scenario("churning", &[]).0.report(), "churn").1, "fix: make the context once (static)");
}

#[test]
fn each_part_can_be_had_alone() {
    let contexts = scenario("leaking", &["--reuse=contexts"]).0.report();
    assert_eq!(served(&contexts), "contexts_created=1 contexts_reused=4");

    let (mut command, cache) = scenario("once", &["--reuse=programs"]);
    for _marked_then_stored in 0..2 {
        assert_eq!(served(&command.report()), "builds_compiled=1");
    }
    let mut next = layered(client("reuse.c"));
    let programs = next.arg("leaking").env("CLMEM_REUSE", "programs").env("CLMEM_CACHE_DIR", cache.path()).report();
    assert_eq!(served(&programs), "builds_from_disk=5");
    assert_eq!(the_finding(&programs, "leaked-context").0, 5);

    let refused = scenario("once", &["--reuse=kernels"]).0.finishes();
    assert_eq!(refused.status.code(), Some(2));
    assert_has(&refused.stderr, "expected contexts, programs");
}

#[test]
fn threads_share_one_context() {
    let reuse = &report_of("threads")["reuse"];
    let count = |name: &str| reuse[name].as_u64().unwrap();
    assert_eq!(count("contexts_created"), 1, "{reuse}");
    assert_eq!(count("contexts_created") + count("contexts_reused"), 200);
    assert_eq!(count("builds_compiled") + count("builds_from_disk"), count("contexts_created"));
}

#[test]
fn pocl_is_asked_for_a_binary_on_the_second_run_and_other_drivers_on_the_first() {
    let runs = |name: &str, driver: Driver| {
        let (mut command, cache) = scenario(name, &["--reuse"]);
        let runs = [(); 3].map(|()| {
            let cache = &command.on(driver).report()["cache"];
            format!("{} {}", cache["misses"][0]["reason"].as_str().unwrap_or("hit"), cache["stores"])
        });
        clmem(&["cache", "purge"]).env("CLMEM_CACHE_DIR", cache.path()).succeeds();
        assert_eq!(cache.path().read_dir().unwrap().count(), 0, "a purge leaves no marker");
        runs
    };
    assert_eq!(runs("once", Driver::Pocl), ["new 0", "not-stored 1", "hit 0"]);
    assert_eq!(runs("ask_for_the_binary", Driver::Pocl), ["new 1", "hit 0", "hit 0"]);
    assert_eq!(runs("many_kernels", Driver::Pocl), ["new 0", "not-stored 0", "not-stored 0"]);
    assert_eq!(runs("many_kernels", Driver::Rusticl), ["new 1", "hit 0", "hit 0"]);
}

#[test]
fn nothing_goes_on_behind_the_hosts_back() {
    for name in ["waits", "children_exit", "counts_threads"] {
        // With its own cache empty, PoCL starts a linker for a binary.
        let [cache, pocl] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let output = |mut command: Command| {
            command.arg(name).env("CLMEM_CACHE_DIR", cache.path()).env("POCL_CACHE_DIR", pocl.path()).succeeds().stdout
        };
        let expected = output(bare(program("own_children.c")));
        for _marked_then_stored in 0..2 {
            assert_eq!(output(under_run(&["--reuse"], program("own_children.c"))), expected, "{name}");
        }
    }
}

#[test]
fn check_finds_no_fault_in_what_is_served() {
    let report = scenario("threads", &["--reuse", "--check"]).0.report();
    assert_eq!(report["findings"], json!([]));
}

#[test]
fn an_over_release_is_reported_and_destroys_nothing() {
    let report = report_of("over_release");
    let excess: Vec<_> = findings(&report, "over-release").iter().map(|finding| &finding["count"]).collect();
    assert_eq!(excess, [4, 1]);
    assert_eq!(report["totals"]["created"]["context"], 1);
}

#[test]
fn it_switches_in_a_running_process_and_a_purge_gives_everything_back() {
    let linked_only = bare(client("reuse.c"));
    for mut command in [layered(client("reuse.c")), linked_only] {
        let cache = tempfile::tempdir().unwrap();
        let report = command.arg("switching").env("CLMEM_CACHE_DIR", cache.path()).report();
        assert_eq!(served(&report), "builds_compiled=1 builds_from_memory=2 contexts_created=1 contexts_reused=2");
        assert_eq!(report["reuse"]["contexts"], false);
        assert_eq!(counts(&report["totals"]["live"]), "");
        assert_eq!(report["findings"], json!([]));
    }
}

#[test]
fn only_equal_requests_share_a_context() {
    let report = report_of("requests");
    assert_eq!(served(&report), "contexts_created=2 contexts_reused=3");
    assert_eq!(report["reuse"]["contexts_not_shared"], json!([{"reason": "sub-device", "count": 2}]));
}

#[test]
fn destructor_callbacks_come_when_they_would_have() {
    for options in [&[][..], &["--reuse"], &["--reuse=programs"]] {
        assert_eq!(scenario("destructors", options).0.succeeds().stdout, "<ba><ba>ba<>", "{options:?}");
    }
}

#[test]
fn callbacks_never_reach_an_unloaded_module() {
    let plugin = plugin("reuse_plugin.c", "reuse_plugin.so", &["-lOpenCL"]);
    // Oclgrind is the driver that calls error callbacks.
    scenario("error_callbacks", &["--reuse"]).0.on(Driver::Oclgrind).env("PLUGIN", &plugin).succeeds();
    scenario("unloaded_destructor", &["--reuse"]).0.env("PLUGIN", &plugin).succeeds();
}

#[test]
fn a_reclaim_takes_no_other_requests_reference() {
    let report = report_of("reclaiming");
    assert_eq!((&report["totals"]["live"]["context"], findings(&report, "failed-call").len()), (&json!(1), 0));
}

#[test]
fn what_was_served_survives_an_internal_fault_and_a_fork() {
    let run = scenario("fault", &["--reuse"]).0.with_fault_in("clFlush").succeeds();
    assert_has(&run.stderr, "internal fault");
    scenario("forking", &["--reuse"]).0.succeeds();
}
