//! Never harm the host.

use std::process::Command;

use clmem_tests::*;
use serde_json::json;

/// The layer alone, interposition alone, and `clmem run`.
fn each_way(program: impl AsRef<std::ffi::OsStr>) -> [Command; 3] {
    let mut preloaded = bare(&program);
    preloaded.env("LD_PRELOAD", library()).on_cuda_loader();
    [layered(&program), preloaded, under_run(&[], &program)]
}

fn scenario(name: &str) -> [Command; 3] {
    each_way(program("survival.c")).map(|mut command| {
        command.arg(name);
        command
    })
}

/// The host prints how much its memory grew after the first hundred cycles.
#[track_caller]
fn assert_flat(run: &Finished) {
    assert!(run.status.success(), "{run:?}");
    let grown_kib: i64 = run.stdout.parse().unwrap();
    assert!(grown_kib < 512, "grew by {grown_kib} KiB");
}

#[test]
fn a_thousand_cycles_of_a_plugin_and_its_loader() {
    let plugin = plugin("plugin.c", "libleaky.so", &["-lOpenCL"]);
    for mut command in each_way(host()) {
        // The test driver, because PoCL takes a tenth of a second to start afresh, and grows each time.
        command.env("OCL_ICD_VENDORS", test_driver()).args(["repeat", "1000", "local"]).arg(&plugin);
        let Reported { run, reports } =
            command.args(["call", "plugin_clean", "call", "plugin_keep", "close"]).reports();
        assert_flat(&run);
        let totals = &reports[0].1["totals"];
        assert_eq!(
            (counts(&totals["created"]), counts(&totals["live"])),
            ("buffer=2000 context=2000".into(), String::new())
        );
        assert!(reports[0].1["sites"].as_array().unwrap().len() < 10);
    }
}

#[test]
fn a_thousand_cycles_of_a_plugin_that_links_clmem_on_pocl() {
    let anchor = plugin("plugin.c", "libleaky.so", &["-lOpenCL"]);
    let linked = plugin("plugin.c", "linked.mex", &["-Wl,--no-as-needed", "-lOpenCL", "-lclmem"]);
    let mut command = layered(host());
    command.arg("local").arg(anchor).args(["call", "plugin_keep", "repeat", "1000", "local"]).arg(linked);
    let Reported { run, reports } = command.args(["call", "plugin_clean", "close"]).reports();
    assert_flat(&run);
    assert_eq!(counts(&reports[0].1["totals"]["created"]), "buffer=1001 context=1001");
}

#[test]
fn a_thousand_cycles_of_the_library_itself() {
    let mut command = bare(host());
    command.args(["repeat", "1000", "local"]).arg(library()).args([
        "call",
        "clmem_start",
        "call",
        "clmem_report",
        "close",
    ]);
    assert_flat(&command.finishes());
}

#[test]
fn releases_at_exit_are_no_leak() {
    let plugin = plugin("plugin.c", "libleaky.so", &["-lOpenCL"]);
    let destructors = each_way(host()).map(|mut command| {
        command.arg("local").arg(&plugin).args(["call", "plugin_keep"]);
        command
    });
    for mut command in scenario("exit_handler").into_iter().chain(destructors) {
        let report = command.report();
        assert_eq!((&report["findings"], &report["totals"]["peak_bytes"]), (&json!([]), &json!(1024)), "{command:?}");
    }
}

#[test]
fn exit_while_other_threads_are_in_calls() {
    for mut command in scenario("exit_among_threads") {
        for _ in 0..5 {
            let report = command.report();
            assert!((1..=5).contains(&report["totals"]["live"]["buffer"].as_u64().unwrap()), "{}", report["totals"]);
        }
    }
}

#[test]
fn a_forked_child_leaves_its_parents_ledger_alone() {
    for mut command in scenario("fork_among_threads") {
        let Reported { run, reports } = command.reports();
        assert!(run.status.success(), "{run:?}");
        let [(_, child), (plain_name, parent)] = &reports[..] else { panic!("{run:?}") };
        assert_eq!(plain_name, "report.json");
        assert_eq!((&parent["findings"], counts(&parent["totals"]["live"])), (&json!([]), String::new()));
        assert_eq!((&child["totals"]["live_bytes"], &child["complete"]), (&json!(3072), &json!(false)));
    }
}

#[test]
fn sixteen_threads_give_exact_counts() {
    for mut command in scenario("sixteen_threads") {
        let report = command.report();
        assert_eq!(counts(&report["totals"]["created"]), "buffer=160001 context=1");
        // What is left on the eight shelves.
        assert_eq!(counts(&report["totals"]["live"]), "buffer=16 context=1");
        assert_eq!(report["totals"]["live_bytes"], 8 * 1024);
        assert!(report["totals"]["peak_bytes"].as_u64().unwrap() <= (1 + 8 + 16) * 1024);
        assert!(findings(&report, "over-release").is_empty());
    }
}

#[test]
fn callbacks_may_call_opencl() {
    for mut command in scenario("callbacks") {
        for check in ["0", "1"] {
            let report = command.env("CLMEM_CHECK", check).report();
            assert_eq!(counts(&report["totals"]["live"]), "");
            assert_eq!(report["totals"]["created"]["buffer"], 5);
            assert!(findings(&report, "over-release").is_empty() && findings(&report, "use-after-release").is_empty());
        }
    }
}

#[test]
fn a_useless_standard_error_does_no_harm() {
    for name in ["broken_stderr", "stuck_stderr", "reused_stderr"] {
        let Reported { run, reports } = layered(program("survival.c")).arg(name).reports();
        assert!(run.status.success() && run.stdout.is_empty() && reports.len() == 1, "{name}: {run:?}");
    }
    for redirection in ["2>&-", "2>/dev/full", "<&- >&- 2>&-"] {
        for prefix in [String::new(), format!("{} run --", release().join("clmem").display())] {
            let line = format!("exec {prefix} {} make_objects {redirection}", program("survival.c").display());
            assert_eq!(layered("sh").args(["-c", &line]).report()["totals"]["live_bytes"], 1024);
        }
    }
}

#[test]
fn a_report_that_cannot_be_written_goes_to_standard_error() {
    for path in ["/dev/full", "/no/such/folder/report.json"] {
        for mut command in scenario("make_objects") {
            let told = command.env("CLMEM_REPORT", path).env("CLMEM_QUIET", "1").succeeds().stderr;
            assert_has(&told, &format!("cannot write {path}"));
            assert_has(&told, "1 context leaked");
            assert_has(&told, "\"live_bytes\":1024");
        }
    }
}

#[test]
fn resource_limits_do_not_kill_the_host() {
    let Reported { run, reports } = layered(program("survival.c")).arg("no_room_for_files").reports();
    assert!(run.status.success() && reports.is_empty(), "{run:?}");
    for limit in ["-f 1000", "-v 400000"] {
        let line = format!("ulimit {limit}; exec {} make_objects", program("survival.c").display());
        assert_eq!(
            layered("sh").args(["-c", &line]).env("OCL_ICD_VENDORS", test_driver()).report()["totals"]["live_bytes"],
            1024
        );
    }
}

#[test]
fn the_host_may_close_every_descriptor() {
    for mut command in scenario("closes_every_descriptor") {
        assert_eq!(command.report()["totals"]["live_bytes"], 2048);
    }
}

#[test]
fn the_release_build_cannot_be_made_to_panic() {
    let mut command = layered(program("faults.c"));
    assert_eq!(command.arg("clean").env("CLMEM_INJECT_FAULT", "clCreateBuffer").report()["complete"], true);
    assert!(!std::fs::read(library()).unwrap().windows(12).any(|bytes| bytes == b"INJECT_FAULT"));
}

#[test]
fn after_a_panic_calls_are_forwarded_and_the_report_is_incomplete() {
    for call in ["clCreateBuffer", "clReleaseMemObject", "clBuildProgram"] {
        for mut command in each_way(program("faults.c")) {
            let Reported { run, reports } = command.arg("clean").with_fault_in(call).reports();
            assert!(run.status.success() && run.stdout == "the program's own output\n", "{run:?}");
            assert_eq!((&reports[0].1["complete"], &reports[0].1["findings"]), (&json!(false), &json!([])));
            assert_has(&run.stderr, "this report is incomplete");
            assert_lacks(&run.stderr, "no leaks");
        }
    }
}

#[test]
fn a_sanitized_program_runs() {
    let sanitized = compile("survival.c", "sanitized", &["-fsanitize=address", "-lOpenCL"]);
    let report = under_run(&[], sanitized).arg("make_objects").env("ASAN_OPTIONS", "detect_leaks=0").report();
    assert_eq!(report["totals"]["live_bytes"], 1024);
}

#[test]
fn a_program_with_the_thread_sanitizer_runs() {
    let sanitized = compile("survival.c", "thread-sanitized", &["-fsanitize=thread", "-lOpenCL"]);
    let cache = tempfile::tempdir().unwrap();
    for options in [&[][..], &["--reuse"]] {
        // This sanitizer cannot cope with every kernel's random addresses.
        let mut command = under_run(options, "setarch");
        command.arg("-R").arg(&sanitized).arg("make_objects").env("CLMEM_CACHE_DIR", cache.path());
        assert_eq!(command.report()["totals"]["created"]["buffer"], 1, "{options:?}");
    }
}

#[test]
fn a_clean_program_stays_clean_under_a_leak_checker() {
    let plugin = plugin("list_heads.c", "list_heads.so", &["-lOpenCL"]);
    let folder = tempfile::tempdir().unwrap();
    let options = [("CLMEM_CHECK", "1".into()), ("CLMEM_DUMP_DATA", folder.path().to_owned())];
    for sanitizer in ["-fsanitize=address", "-fsanitize=leak"] {
        for mut command in each_way(compile("sanitized.c", "sanitized", &[sanitizer, "-lOpenCL"])) {
            // The test driver, because PoCL's compiler has leaks of its own.
            command.arg(&plugin).env("OCL_ICD_VENDORS", test_driver()).env("ASAN_OPTIONS", "verify_asan_link_order=0");
            assert_eq!(command.report()["totals"]["created"]["context"], 4);
            command.env_remove("CLMEM_REPORT").envs(options.clone()).succeeds();
        }
    }
}

#[test]
fn a_data_file_that_takes_descriptor_2_gets_nothing() {
    let data = tempfile::NamedTempFile::new().unwrap();
    for (how, when) in [("open", "after"), ("fopen", "after"), ("fopen", "before"), ("cloexec", "before")] {
        for mut command in each_way(program("data_file.c")) {
            let report = command.arg(data.path()).args([how, when]).env("CLMEM_LOG", "1").report();
            assert_eq!(report["totals"]["live_bytes"], 1024);
            assert_eq!(std::fs::read_to_string(&data).unwrap(), "data", "{command:?}");
        }
    }
}

#[test]
fn the_summary_is_printed_once_a_captured_standard_error_is_back() {
    let script = format!(
        "import os, runpy; saved = os.dup(2); os.dup2(1, 2); runpy.run_path({:?}); os.dup2(saved, 2)",
        fixture_path("leaky.py")
    );
    let run = layered("sh").args(["-c", "\"$0\" -c \"$1\"; true"]).arg(venv("python")).arg(script).succeeds();
    assert_has(&run.stderr, "clmem:");
}
