//! Each fault that people report gets the right answer, under the layer on PoCL.

use clmem_tests::*;
use serde_json::{Value, json};

fn report_of(scenario: &str) -> Value {
    layered(program("faults.c")).arg(scenario).report()
}

fn at(mark: &str) -> String {
    marked_line("faults.c", mark)
}

#[test]
fn a_clean_program_gets_one_line() {
    let Reported { run, reports } = layered(program("faults.c")).arg("clean").reports();
    assert_eq!(run.stdout, "the program's own output\n");
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    assert_has(&run.stderr, "no leaks");
    let report = &reports[0].1;
    assert_eq!((&report["format"], &report["attached"], &report["findings"]), (&json!(1), &json!("layer"), &json!([])));
    assert_eq!((&report["totals"]["live_bytes"], &report["totals"]["peak_bytes"]), (&json!(0), &json!(1 << 20)));
}

#[test]
fn a_findings_message_is_made_of_its_parts() {
    let report = report_of("kernel_cache");
    let finding = &report["findings"][0];
    let text = |part: &Value| part.as_str().unwrap().to_owned();
    let details: String = finding["details"].as_array().unwrap().iter().map(|line| text(line) + "\n  ").collect();
    assert_eq!(
        finding["message"],
        format!("{}\n  {details}fix: {}", text(&finding["headline"]), text(&finding["fix"]))
    );
    assert_has(&text(&finding["headline"]), "5 contexts leaked");
    assert_eq!(finding.get("holder"), Some(&Value::Null));
}

#[test]
fn a_kernel_cache_pins_each_context() {
    for driver in Driver::ALL {
        let Reported { run, reports } = layered(program("faults.c")).arg("kernel_cache").on(driver).reports();
        let (count, message) = the_finding(&reports[0].1, "leaked-context");
        assert_eq!(count, 5);
        assert_has(message, "kernel -> program -> context: 5 kernels (\"twice\")");
        assert_has(
            message,
            &format!("build_kernel ({}) <- kernel_cache ({})", at("cached kernel"), at("caller of the cache")),
        );
        assert_has(message, &marked_line("common.h", "context"));
        assert_has(&run.stderr, "clmem: 1 finding in faults");
        assert_eq!(reports[0].1["contexts"][0]["pinned_by"], json!(["kernel#1", "program#1", "context#1"]));
    }
}

#[test]
fn the_unbalanced_retain_is_named() {
    let report = report_of("retained_key");
    let (count, message) = the_finding(&report, "leaked-context");
    assert_eq!(count, 5);
    assert_has(message, &format!("unbalanced retain at use_as_key ({})", at("key retain")));
    assert_lacks(message, &at("balanced retain"));
}

#[test]
fn a_balanced_retain_is_not_blamed_for_a_forgotten_release() {
    let report = report_of("forgotten_context");
    assert_has(the_finding(&report, "leaked-context").1, "it was never released");
}

#[test]
fn the_bindings_frames_give_way_to_the_users() {
    for level in ["-O0", "-O2"] {
        let report = layered(compile("bindings.cpp", "bindings", &[level, "-lOpenCL"])).report();
        let (count, message) = the_finding(&report, "leaked-context");
        assert_eq!(count, 3);
        assert_has(
            message,
            &format!("unbalanced retain at solver::remember ({})", marked_line("bindings.cpp", "cache")),
        );
        assert_has(message, &format!("created at solver::call ({})", marked_line("bindings.cpp", "context")));
        assert_eq!(message.matches("unbalanced").count(), 1, "{message}");
    }
}

#[test]
fn forgotten_events_are_one_finding() {
    let Reported { run, reports } = layered(program("faults.c")).arg("forgotten_events").reports();
    assert_eq!(the_finding(&reports[0].1, "leak").0, 100);
    assert_has(&run.stderr, "clmem: 1 finding");
    assert_has(&run.stderr, "alive: event -> queue -> context");
    assert_eq!(run.stderr.matches(&at("event")).count(), 1);
}

#[test]
fn a_kernel_for_each_launch_has_a_growth_rate() {
    let report = report_of("kernel_per_launch");
    let kernels = findings(&report, "leak").into_iter().find(|finding| finding["object"] == "kernel").unwrap();
    assert_eq!(kernels["count"], 200);
    assert!(kernels["per_second"].as_f64().unwrap() > 0.0);
    assert_has(kernels["message"].as_str().unwrap(), "growing by 1 kernel a step, with each launch");
}

#[test]
fn repeated_work_is_churn_and_no_leak() {
    let report = report_of("churn");
    let mut churn: Vec<_> =
        findings(&report, "churn").iter().map(|it| format!("{} {}", it["count"], it["object"])).collect();
    churn.sort();
    assert_eq!(churn, ["200 \"buffer\"", "60 \"context\"", "60 \"program\""]);
    assert_eq!(report["findings"].as_array().unwrap().len(), 3);
    let told = layered(program("faults.c")).arg("churn").succeeds().stderr;
    assert_has(&told, "60 contexts created, and 1 source built 60 times in them");
    assert_eq!(told.matches("fix: ").count(), 2, "{told}");
    assert_has(&told, "would have saved");
}

#[test]
fn the_saving_of_threads_that_waste_time_side_by_side_fits_into_the_run() {
    let report = report_of("churn_on_threads");
    let (_, message) = the_finding(&report, "churn");
    let (figure, unit) = message.split_once("saved about ").expect(message).1.split_once(' ').unwrap();
    let saved = figure.parse::<f64>().unwrap() / if unit == "ms" { 1e3 } else { 1.0 };
    // The figure is rounded to one decimal.
    assert!(saved <= report["process"]["seconds"].as_f64().unwrap() + 0.05, "{message}");
}

#[test]
fn an_extra_release_is_found_and_still_forwarded() {
    let report = report_of("over_release");
    let (count, message) = the_finding(&report, "over-release");
    assert_eq!(count, 1);
    assert_has(message, &at("over-released"));
    assert_has(message, &at("extra release"));
    assert_eq!(report["findings"][0]["kind"], "over-release");
}

#[test]
fn a_parent_from_a_query_may_be_retained() {
    for check in ["0", "1"] {
        let report = layered(program("faults.c")).arg("parent_from_query").env("CLMEM_CHECK", check).report();
        assert_eq!((&report["findings"], counts(&report["totals"]["live"])), (&json!([]), String::new()));
    }
}

#[test]
fn failed_calls_and_unknown_handles_change_no_count() {
    let report = report_of("bad_calls");
    assert_eq!(counts(&report["totals"]["created"]), "context=1 queue=1");
    assert_eq!(
        (json!(findings(&report, "failed-call")), &report["complete"]),
        (report["findings"].clone(), &json!(true))
    );
    assert_has(&report["findings"].to_string(), "it asks for 0 bytes");
}

#[test]
fn builds_are_listed_with_their_outcome_and_size() {
    let Reported { run, reports } = layered(program("faults.c")).arg("builds").reports();
    let size: u64 = run.stdout.parse().unwrap();
    let build = |options: &str| {
        let row = reports[0].1["builds"].as_array().unwrap().iter().find(|build| build["options"] == options).unwrap();
        assert!(row["seconds"].as_f64().unwrap() > 0.0 && row["source_hash"].as_str().unwrap().len() == 16);
        json!([row["count"], row["outcome"], row["from_binary"], row["binary_bytes"]])
    };
    assert_eq!(build(""), json!([2, "built", false, size]));
    assert_eq!(build("-DLOADED"), json!([1, "built", true, size]));
    assert_eq!(build("-DBROKEN"), json!([1, "failed", false, null]));
}

#[test]
fn every_kind_is_counted_with_the_bytes_requested() {
    let report = report_of("every_kind");
    let totals = &report["totals"];
    assert_eq!(
        counts(&totals["live"]),
        "buffer=3 context=2 event=2 image=3 kernel=2 program=2 queue=1 sampler=1 sub_device=1 svm=1"
    );
    assert_eq!(totals["live_bytes"], (1 << 20) + 16 * 8 * 16 + 4 * 4 * 4 * 16 + 4096 + 512);
    assert_eq!(totals["host_bytes"], 4096);
    assert_eq!(report["devices"].as_array().unwrap().len(), 1);
    assert_eq!(report["devices"][0]["live_bytes"], totals["live_bytes"]);
    assert_eq!(report["contexts"][0]["live_bytes"], totals["live_bytes"]);
}

#[test]
fn graphics_objects_and_pipes_are_counted() {
    let report =
        layered(program("rare_calls.c")).arg("graphics_and_pipes").env("OCL_ICD_VENDORS", test_driver()).report();
    assert_eq!(counts(&report["totals"]["live"]), "buffer=1 context=1 event=6 image=5 pipe=1 program=1 queue=1");
    assert_eq!(report["totals"]["live_bytes"], 16 * 64);
}

#[test]
fn a_release_that_fails_is_taken_back() {
    let report = layered(program("rare_calls.c")).arg("failed_release").env("OCL_ICD_VENDORS", test_driver()).report();
    assert_eq!(report["contexts"][0]["pinned_by"], json!(["sampler#1", "context#1"]));
}

#[test]
fn the_ledger_agrees_with_the_drivers_destructor_callbacks() {
    for seed in ["1", "2", "3", "4"] {
        let report = under_run(&[], env!("CARGO_BIN_EXE_random_program")).arg(seed).report();
        assert_eq!(counts(&report["totals"]["live"]), "context=1");
        assert!(report["totals"]["created"]["buffer"].as_u64().unwrap() > 100);
    }
}

#[test]
fn rows_suit_jsondecode() {
    fn check(value: &Value) {
        let keys = |row: &Value| row.as_object().map(|row| row.keys().cloned().collect::<Vec<_>>());
        if let Some(rows) = value.as_array() {
            assert!(rows.iter().all(|row| keys(row) == keys(&rows[0])), "{value}");
        }
        value
            .as_array()
            .into_iter()
            .flatten()
            .chain(value.as_object().into_iter().flat_map(|it| it.values()))
            .for_each(check);
    }
    let report = report_of("every_kind");
    check(&report);
    assert!(report["objects"][0]["handle"].as_str().unwrap().starts_with("0x"));
}
