//! Memory that outlives its release, work that is left unfinished, and retains that have no release.

use clmem_tests::*;
use serde_json::{Value, json};

fn report_of(scenario: &str) -> Value {
    under_run(&[], program("unfinished.c")).arg(scenario).report()
}

fn at(mark: &str) -> String {
    format!("({})", marked_line("unfinished.c", mark))
}

fn peaks(report: &Value) -> Value {
    json!([report["totals"]["peak_bytes"], report["totals"]["peak_resident_bytes"]])
}

#[test]
fn memory_of_every_kind_is_resident_while_its_commands_wait() {
    for scenario in ["queued_buffers", "queued_sub_buffers", "queued_images", "queued_svm"] {
        let report = report_of(scenario);
        assert_eq!(peaks(&report), json!([4096, 50 * 4096]), "{scenario}");
        let (count, message) = the_finding(&report, "backlog");
        assert_eq!(count, 50);
        assert_has(message, &format!("waiting for the user event created at close_gate {}", at("gate")));
        assert_eq!(report["not_yet_freed"], json!([]));
    }
}

#[test]
fn memory_that_was_waited_for_is_not_resident() {
    for driver in Driver::ALL {
        let report = under_run(&[], program("unfinished.c")).arg("waited_buffers").on(driver).report();
        assert_eq!((peaks(&report), &report["findings"]), (json!([4096, 4096]), &json!([])), "{driver:?}");
    }
}

#[test]
fn a_post_mortem_names_what_holds_released_memory_up() {
    let report = under_run(&["--limit", "512K"], program("unfinished.c")).arg("queued_and_short").report();
    let message = report["out_of_memory"]["message"].as_str().unwrap();
    for part in ["200 KiB more is released but not yet freed", &at("queued buffer"), &at("gate"), "use --device-size"] {
        assert_has(message, part);
    }
}

#[test]
fn a_program_that_never_waits_has_a_backlog() {
    let report = report_of("never_waits");
    let (depth, message) = the_finding(&report, "backlog");
    assert_eq!(depth, 6000);
    assert_has(message, &format!("clEnqueueNDRangeKernel at launch {}", at("launch")));
    for scenario in ["waits", "polls", "waits_elsewhere"] {
        assert_eq!(report_of(scenario)["findings"], json!([]), "{scenario}");
    }
}

#[test]
fn a_map_without_an_unmap_is_named_and_the_driver_is_not_blamed() {
    for (scenario, maps, mark) in [
        ("mapped_buffers", 3, "map"),
        ("mapped_image", 1, "image map"),
        ("mapped_svm", 1, "svm map"),
        ("mapped_again_and_again", 40, "map"),
    ] {
        let report = report_of(scenario);
        let (count, message) = the_finding(&report, "never-unmapped");
        assert_eq!(count, maps, "{scenario}");
        assert_has(message, &at(mark));
        assert!(findings(&report, "not-destroyed").is_empty(), "{scenario}");
    }
    for scenario in ["mapped_once", "mapped_in_parts"] {
        assert!(findings(&report_of(scenario), "never-unmapped").is_empty(), "{scenario}");
    }
}

#[test]
fn pinned_memory_may_be_released_while_mapped_unless_it_piles_up_in_the_driver() {
    assert_eq!(report_of("pinned_for_life")["findings"], json!([]));
    assert_eq!(the_finding(&report_of("pinned_for_each_step"), "never-unmapped").0, 4);
}

#[test]
fn a_program_that_waits_is_not_told_to_wait_for_what_the_driver_keeps() {
    for scenario in ["kept_after_a_wait", "kept_through_a_wait"] {
        let Reported { run, reports } = under_run(&[], program("unfinished.c")).arg(scenario).reports();
        assert_has(&run.stderr, "clmem: 1 finding");
        let message = the_finding(&reports[0].1, "not-destroyed").1;
        for part in ["the driver kept 5 buffers (80 MiB)", "nothing was queued", &at("kept buffer")] {
            assert_has(message, part);
        }
        assert_lacks(&run.stderr, "clFinish");
        assert_lacks(&run.stderr, "queued commands");
    }
}

#[test]
fn a_user_event_that_holds_commands_up_is_named() {
    for (scenario, state) in [("abandoned_event", "released without being set"), ("hangs_on_an_event", "cut short")] {
        let report = under_run(&[], program("unfinished.c")).arg(scenario).reports().reports.remove(0).1;
        let (count, message) = the_finding(&report, "unset-user-event");
        assert_eq!((count, report["findings"].as_array().unwrap().len()), (1, 1));
        for part in [state, &at("gate"), &at("barrier")] {
            assert_has(message, part);
        }
    }
    for scenario in ["harmless_events", "cancelled", "gate_on_another_queue", "lists_that_are_too_short"] {
        let report = report_of(scenario);
        assert!(
            findings(&report, "unset-user-event").is_empty() && findings(&report, "backlog").is_empty(),
            "{scenario}"
        );
    }
}

#[test]
fn the_unbalanced_retain_of_any_kind_is_named() {
    let report = report_of("extra_retains");
    for kind in ["buffer", "event", "kernel", "queue"] {
        let line = format!("unbalanced retain at extra_retains {}", at(&format!("retain {kind}")));
        assert_has(the_finding(&report, "leaked-context").1, &line);
        let leak = findings(&report, "leak").into_iter().find(|leak| leak["object"] == kind).unwrap();
        assert_has(leak["message"].as_str().unwrap(), &line);
    }
    assert_lacks(&report_of("balanced_retains")["findings"].to_string(), "unbalanced");
}

#[test]
fn a_retain_on_an_object_that_is_not_followed_needs_check() {
    assert_has(the_finding(&report_of("late_retain"), "leak").1, "with --check");
    let report = under_run(&["--check"], program("unfinished.c")).arg("late_retain").report();
    assert_has(the_finding(&report, "leak").1, &format!("unbalanced retain at late_retain {}", at("late retain")));
}

#[test]
fn a_release_too_many_names_both_releases() {
    let report = report_of("two_owners");
    let message = the_finding(&report, "over-release").1;
    assert_has(message, &format!("released at two_owners {}", at("first owner")));
    assert_has(message, &format!("released again by clReleaseMemObject at two_owners {}", at("second owner")));
}

#[test]
fn a_sub_buffer_that_keeps_its_released_parent_is_told_as_such() {
    let leaked = report_of("leaked_corners");
    assert_has(the_finding(&leaked, "leak").1, "they cover 3 KiB in all, but keep 3 released buffers (24 MiB) alive");
    assert_has(the_finding(&leaked, "leaked-context").1, &at("parent"));

    let piled = report_of("piled_corners");
    for part in [&at("part"), "these sub-buffers kept 40 released buffers (320 MiB) alive", &at("parent")] {
        assert_has(the_finding(&piled, "growth").1, part);
    }

    let text = under_run(&[], program("unfinished.c")).arg("corners_at_the_peak").succeeds().stderr;
    assert_has(
        &text,
        &format!("104 MiB of it was released, but kept alive by sub-buffers from part_of {}", at("part")),
    );
}

#[test]
fn each_new_kind_can_be_suppressed_by_its_word_or_by_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("suppressions");
    for (source, scenario, kind, word) in [
        ("unfinished.c", "mapped_image", "never-unmapped", "leak"),
        ("unfinished.c", "abandoned_event", "unset-user-event", "leak"),
        ("unfinished.c", "queued_buffers", "backlog", "growth"),
        ("unfinished.c", "harmless_events", "failed-call", "failure"),
        ("usage.c", "phases", "idle-memory", "churn"),
    ] {
        for keyword in [kind, word] {
            std::fs::write(&file, format!("{keyword}:{source}\n")).unwrap();
            let options =
                ["--suppress", file.to_str().unwrap(), if kind == "idle-memory" { "--usage" } else { "--quiet" }];
            let report = under_run(&options, program(source)).arg(scenario).report();
            assert_eq!(
                (&report["findings"], &report["suppressions"][0]["findings"]),
                (&json!([]), &json!(1)),
                "{keyword}"
            );
        }
    }
}
