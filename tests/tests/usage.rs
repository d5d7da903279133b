//! `--usage`, and the total of several processes.

use clmem_tests::*;
use serde_json::{Value, json};

/// In use, never used, not yet used, never used again, and the lowest possible peak.
fn mebibytes(report: &Value) -> [u64; 5] {
    ["in_use_bytes", "never_used_bytes", "not_yet_used_bytes", "never_used_again_bytes", "least_peak_bytes"]
        .map(|field| report["usage"][field].as_u64().unwrap() >> 20)
}

#[test]
fn each_byte_at_the_peak_is_classed_by_its_uses() {
    for driver in Driver::ALL {
        let report = under_run(&["--usage"], program("usage.c")).arg("phases").on(driver).report();
        assert_eq!(mebibytes(&report), [2 + 4, 16, 1, 8, 8], "{driver:?}");
        let message = the_finding(&report, "idle-memory").1;
        assert_has(message, "25 MiB of the 31 MiB at the peak was not in use");
        assert_has(message, &format!("16 MiB never used, from phases ({})", marked_line("usage.c", "spare")));
    }
    let report = layered(program("usage.c")).arg("phases").report();
    assert_eq!((&report["usage"], &report["findings"]), (&Value::Null, &json!([])));
}

#[test]
fn images_views_and_svm_count_as_used() {
    let report = layered(program("usage.c")).arg("every_way").env("CLMEM_USAGE", "1").report();
    assert_eq!((mebibytes(&report), &report["findings"]), ([63, 0, 0, 0, 63], &json!([])));
}

#[test]
fn usage_survives_a_kill() {
    let report = under_run(&["--usage"], program("usage.c")).arg("killed").reports().reports.remove(0).1;
    assert_eq!(mebibytes(&report), [1, 8, 0, 0, 1]);
    assert_has(the_finding(&report, "idle-memory").1, "going by the uses so far");
}

#[test]
fn the_page_draws_the_memory_in_use_and_lists_failed_calls() {
    let folder = tempfile::tempdir().unwrap();
    let [json, page] = ["run.json", "run.html"].map(|name| folder.path().join(name));
    under_run(&["--usage", "--report", json.to_str().unwrap()], program("usage.c")).arg("phases").succeeds();
    clmem(&["report"]).arg(&json).arg("--html").arg(&page).succeeds();
    let page = std::fs::read_to_string(page).unwrap();
    for part in [
        "<path class=\"in-use\"",
        "<details class=\"finding\" data-kind=\"idle-memory\"",
        "never used again</th>",
        "CL_DEVICE_NOT_FOUND",
    ] {
        assert_has(&page, part);
    }
}

#[test]
fn a_tree_of_processes_gets_one_total() {
    // The second process keeps its buffer until the first has ended. The first waits until the second has one.
    let script = r#"mkfifo "$1/fifo"
        "$0" holds_for_a_while <"$1/fifo" | "$0" holds_for_a_while | { read -r _; } 3>"$1/fifo"
        "$0" holds_for_a_while </dev/null"#;
    let folder = tempfile::tempdir().unwrap();
    let mut run = under_run(&["--limit", "10M"], "sh");
    let text = run.args(["-c", script]).arg(program("usage.c")).arg(folder.path()).succeeds().stderr;
    assert_has(&text, "clmem: 3 processes together: 0 B live, peak 16 MiB; the limit of 10 MiB is for each process");
}
