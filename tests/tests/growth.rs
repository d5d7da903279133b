//! What piles up is found, whatever frees it at exit, and healthy programs that look alike are left alone.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use clmem_tests::*;
use serde_json::{Value, json};

/// The report at exit, the one from inside before the clean-up, and that of the program killed at the same point.
fn three_reports(scenario: &str) -> [Value; 3] {
    let Reported { run, mut reports } = layered(program("growth.c")).arg(scenario).env("THEN", "report").reports();
    assert!(run.status.success(), "{run:?}");
    let mut killed = under_run(&[], program("growth.c")).arg(scenario).env("THEN", "die").reports();
    [reports.remove(0).1, serde_json::from_str(&run.stdout).unwrap(), killed.reports.remove(0).1]
}

/// All but the harmless findings.
fn summary(report: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {} {}", it["kind"], it["count"], it["object"]).replace('"', "");
    report["findings"].as_array().unwrap().iter().filter(|it| it["made_once"] == false).map(line).collect()
}

#[test]
fn each_kind_of_growth_gets_one_finding_with_its_rate_however_the_run_is_seen() {
    for (scenario, expected, rate) in [
        ("history", "growth 50 buffer", "growing by 1 buffer (1 MiB) a step, every 2 launches"),
        ("slow_leak", "growth 40 buffer", "growing by 1 buffer (1 KiB) a step, every 50 launches"),
        ("late_leak", "growth 30 buffer", "growing by 1 buffer (1 KiB) a step, with each launch"),
        ("few_calls", "growth 7 buffer", "growing by 1 buffer (240 MiB) a step, with each launch"),
        ("staging", "growth 5 buffer", "growing by 1 buffer (1 MiB) a step\n"),
        ("ever_larger", "growth 1 buffer", "kept getting larger, growing by 1 KiB a step"),
        ("queue_for_each_thread", "growth 100 queue", "growing by 1 queue a step, with each launch"),
    ] {
        for report in three_reports(scenario) {
            assert_eq!(summary(&report), [expected], "{scenario}, {}", report["process"]["state"]);
            assert_has(the_finding(&report, "growth").1, rate);
        }
    }
}

#[test]
fn growth_has_its_figures_and_its_line() {
    let report = layered(program("growth.c")).arg("history").report();
    let figures = ["bytes", "per_step", "bytes_per_step", "launches_per_step"].map(|key| &report["findings"][0][key]);
    assert_eq!(json!(figures), json!([50 << 20, 1.0, 1048576.0, 2.0]));
    assert_has(
        the_finding(&report, "growth").1,
        &format!("created at history ({})", marked_line("growth.c", "history")),
    );
}

#[test]
fn a_pile_is_told_once_while_there_is_still_room() {
    let Reported { run, reports } = under_run(&["--limit", "2G"], program("growth.c")).arg("few_calls").reports();
    let (before, after) = run.stderr.split_once("clmem: warning").expect(&run.stderr);
    assert!(before.ends_with("call 3 is done\n"), "{}", run.stderr);
    let warning = after.split_once("call 4 is done").unwrap().0;
    for part in ["4 buffers (960 MiB) piled up", &marked_line("growth.c", "field"), "after about 4 more steps"] {
        assert_has(warning, part);
    }
    assert_lacks(after, "clmem: warning");
    assert_eq!(reports[0].1["findings"][0]["steps_until_full"], 1);

    let said = |options: &[&str], scenario| under_run(options, program("growth.c")).arg(scenario).succeeds().stderr;
    assert_lacks(&said(&["--limit", "2G", "--quiet"], "few_calls"), "clmem");
    assert_lacks(&said(&["--limit", "300M"], "set_up"), "warning");
}

#[test]
fn an_early_exit_is_one_finding() {
    let said = layered(program("growth.c")).arg("early_exit").succeeds().stderr;
    for part in ["clmem: 1 finding", "10 buffers (40 MiB) leaked", "10 of 30 passes", "clean up on every way out"] {
        assert_has(&said, part);
    }
    ["volume", "weights", "own queue"].into_iter().for_each(|mark| assert_has(&said, &marked_line("growth.c", mark)));
}

#[test]
fn the_hosts_memory_is_blamed_on_the_events_of_transfers() {
    let Reported { run, reports } = layered(program("growth.c")).arg("timings").reports();
    let first = &reports[0].1["findings"][0];
    assert_eq!(first["count"], 40, "{}", run.stderr);
    assert!((100 << 20..=170 << 20).contains(&first["host_bytes"].as_u64().unwrap()), "{}", run.stderr);
    for part in ["clmem: 1 finding", &marked_line("growth.c", "upload"), "resident memory rose", "160 events"] {
        assert_has(&run.stderr, part);
    }
}

#[test]
fn uses_that_clmem_cannot_see_give_neither_an_alarm_nor_an_all_clear() {
    let run = under_run(&["--fail-on", "growth"], program("growth.c")).arg("reached_through_pointers").succeeds();
    assert_has(&run.stderr, "cannot tell whether 6 SVM allocations (6 MiB)");
    assert_lacks(&run.stderr, "no leaks");

    let [at_exit, while_mapped, _] = three_reports("mapped");
    assert_eq!(summary(&at_exit), [""; 0]);
    assert_eq!(findings(&while_mapped, "growth").len(), 0);
    assert_has(the_finding(&while_mapped, "leak").1, "cannot tell whether they are needed");
}

#[test]
fn a_large_sawtooth_is_idle_memory() {
    for report in three_reports("large_sawtooth") {
        assert_eq!(summary(&report), ["idle-memory 7 buffer"]);
    }
}

#[test]
fn contexts_that_pile_up_are_one_finding_whatever_frees_them() {
    for (scenario, count, fate) in [
        ("contexts", 6, "until exit"),
        ("contexts_freed_early", 6, "until they were freed later"),
        ("contexts_from_several_callers", 3, "until exit"),
    ] {
        let reports = three_reports(scenario);
        for report in &reports {
            assert_eq!(summary(report), [format!("leaked-context {count} context")], "{scenario}");
            assert_has(the_finding(report, "leaked-context").1, "only the newest was in use");
            assert_has(the_finding(report, "leaked-context").1, &marked_line("growth.c", "kernel"));
        }
        assert_has(the_finding(&reports[0], "leaked-context").1, fate);
    }
}

#[test]
fn reuse_is_offered_for_a_pile_of_contexts_and_cures_it() {
    assert_has(
        the_finding(&under_run(&[], program("growth.c")).arg("contexts").report(), "leaked-context").1,
        "--reuse",
    );
    let report = under_run(&["--reuse=contexts"], program("growth.c")).arg("contexts").report();
    assert_eq!((findings(&report, "leaked-context").len(), &report["totals"]["created"]["context"]), (0, &json!(1)));
}

#[test]
fn healthy_programs_have_no_finding_however_the_run_is_seen() {
    for scenario in [
        "set_up",
        "set_up_with_launches",
        "full_cache",
        "sawtooth",
        "worked_off",
        "inputs_become_results",
        "different_programs",
        "workers",
        "bound_early",
    ] {
        for report in three_reports(scenario) {
            assert_eq!(report["findings"], json!([]), "{scenario}, {}", report["process"]["state"]);
        }
    }
}

#[test]
fn growth_and_piled_contexts_each_fail_their_own_gate() {
    for (scenario, failed) in [
        ("history", [false, true]),
        ("contexts", [true, false]),
        ("never_freed", [true, true]),
        ("sawtooth", [false, false]),
    ] {
        for (gate, fails) in ["leaks", "growth"].into_iter().zip(failed) {
            let run = under_run(&["--fail-on", gate], program("growth.c")).arg(scenario).finishes();
            assert_eq!(run.status.code(), Some(if fails { 23 } else { 0 }), "{scenario} at {gate}: {run:?}");
            assert_eq!(run.stderr.contains("no leaks"), scenario == "sawtooth", "{run:?}");
            assert!(run.stderr.contains("at the peak of") || !fails, "{run:?}");
        }
    }
}

#[test]
fn growth_has_its_own_suppression() {
    for (rule, scenario, left) in [
        ("growth:^history$", "history", &[][..]),
        ("leak:^history$", "history", &["growth 50 buffer"]),
        ("growth:never_freed", "never_freed", &["leak 50 buffer"]),
        ("leak:never_freed", "never_freed", &[]),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, rule).unwrap();
        let mut run = under_run(&["--suppress", file.path().to_str().unwrap()], program("growth.c"));
        assert_eq!(summary(&run.arg(scenario).report()), left, "{rule}");
    }
}

#[test]
fn a_leak_that_grew_is_told_once() {
    let Reported { run, reports } = layered(program("growth.c")).arg("never_freed").reports();
    assert_eq!(summary(&reports[0].1), ["growth 50 buffer", "leak 50 buffer"]);
    assert_has(&run.stderr, "clmem: 1 finding");
    assert_has(&run.stderr, "50 buffers (50 MiB) leaked, growing by 1 buffer (1 MiB) a step");
}

#[test]
fn what_is_made_once_is_one_harmless_line_but_still_fails_the_gate() {
    let Reported { run, reports } = layered(program("growth.c")).arg("singletons").reports();
    let lines: Vec<_> = run.stderr.lines().collect();
    assert!(lines.len() == 2 && lines[0].contains("nothing is piling up"), "{}", run.stderr);
    assert_has(
        lines[1],
        "harmless, as they were made once or stayed in use: 1 context, 1 queue, 1 buffer and 1 kernel",
    );
    assert_eq!(findings(&reports[0].1, "leak").len(), 3);
    assert!(reports[0].1["findings"].as_array().unwrap().iter().all(|it| it["per_second"].is_null()));
    let gated = under_run(&["--fail-on", "leaks"], program("growth.c")).arg("singletons").finishes();
    assert_eq!(gated.status.code(), Some(23));
    assert_has(&gated.stderr, &marked_line("growth.c", "kernel"));
}

#[test]
fn a_finding_names_the_scope_that_holds_most() {
    let said = layered(program("growth.c")).arg("two_scopes").env("CLMEM_FULL_STACKS", "1").succeeds().stderr;
    assert_has(&said, "in scope \"train\" (200 MiB) and in scope \"setup\" (1 KiB)");
    let row = said.lines().find(|line| line.ends_with("  \"train\"")).expect(&said);
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>(),
        ["200", "MiB", "200", "MiB", "200", "MiB", "2", "\"train\""]
    );
}

#[test]
fn a_large_peak_is_explained_even_without_a_finding() {
    let said = layered(program("growth.c")).arg("set_up").succeeds().stderr;
    assert_has(&said, "no leaks");
    assert_has(&said, "at the peak of 200 MiB:\n  200 MiB from new_buffer (common.h:");
}

#[test]
fn top_gives_the_same_verdict() {
    for (scenario, verdict) in [
        ("history", Some("growth: 50 buffers (50 MiB) piled up, growing by 1 buffer (1 MiB) a step")),
        ("contexts", Some("leaked-context: 6 contexts piled up")),
        ("sawtooth", None),
    ] {
        let mut command = layered(program("growth.c"));
        command.arg(scenario).env("THEN", "wait").env("CLMEM_QUIET", "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        assert_eq!(BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(), "ready");
        let shown = clmem(&["top", &child.id().to_string()]).succeeds().stdout;
        assert!(child.wait().unwrap().success());
        assert_eq!(shown.matches("piled up").count(), usize::from(verdict.is_some()), "{shown}");
        assert_has(&shown, verdict.unwrap_or_default());
    }
}

#[test]
fn a_python_list_of_arrays_is_one_finding_with_advice_for_python() {
    let run = |arguments: &[&str]| {
        under_run(&[], venv("python")).arg(fixture_path("keeps_steps.py")).args(arguments).succeeds().stderr
    };
    let said = run(&[]);
    let line = "created at <module> (keeps_steps.py:12), through pyopencl\n";
    for part in ["clmem: 1 finding", "1 buffer (256 KiB) a step", line, "with them came"] {
        assert_has(&said, part);
    }
    assert_has(&said, "drop your references to the pyopencl objects");
    assert_lacks(&said, "clRelease");
    assert_has(&run(&["only the last"]), "no leaks");
}
