//! `clmem run` on programs that cannot share their ledger in the usual way. Their reports must not be lost.

use std::process::Command;

use clmem_tests::*;

/// A scenario of `gated.c` under a leak gate. `prefix` is the start of a shell command.
fn confined(prefix: &str, scenario: &str) -> Command {
    let mut command = under_run(&["--fail-on", "leaks"], "bash");
    command.args(["-c", &format!("{prefix} $0 {scenario}")]).arg(program("gated.c"));
    command
}

#[test]
fn the_report_and_the_gate_are_right_under_limits_and_in_namespaces() {
    for prefix in [
        "ulimit -f 1000000; exec",
        "ulimit -f 1000; exec",
        "ulimit -f 1000; true |",
        "exec unshare -rn",
        "exec unshare -rnpf",
        // As in a sandbox from which neither socket can be reached.
        "CLMEM_RUN_SOCKET= exec",
    ] {
        for (scenario, status) in [("clean", 0), ("pinned", 23)] {
            let Reported { run, reports } = confined(prefix, scenario).reports();
            assert_eq!((run.status.code(), reports.len()), (Some(status), 1), "{prefix}: {run:?}");
            assert_eq!(reports[0].1["totals"]["peak_bytes"], 4 << 20, "{prefix}");
            assert_lacks(&run.stderr, "saw no OpenCL call");
        }
    }
}

#[test]
fn a_clean_gate_passes_without_a_report_file_too() {
    for prefix in ["ulimit -f 1000000; exec", "ulimit -f 1000; exec", "exec unshare -rn"] {
        assert_has(&confined(prefix, "clean").succeeds().stderr, "no leaks");
    }
}

#[test]
fn a_confined_process_that_skips_its_exit_handlers_passes_no_gate() {
    for (prefix, said) in [
        ("ulimit -f 1000000; true |", "cut short with 2 objects live"),
        ("true | unshare -rn", "cut short with 2 objects live"),
        ("ulimit -f 1000; true |", "raise `ulimit -f`"),
    ] {
        let run = confined(prefix, "cut_short").finishes();
        assert_eq!(run.status.code(), Some(23), "{prefix}: {run:?}");
        assert_has(&run.stderr, said);
    }
}

#[test]
fn a_report_that_a_child_wrote_for_itself_is_kept() {
    let Reported { run, reports } = confined("true | CLMEM_RUN_SOCKET=", "clean").reports();
    let (_, kept) = reports.iter().find(|(name, _)| name == "report.json").unwrap();
    assert_eq!(kept["totals"]["peak_bytes"], 4 << 20, "{run:?}");
}

#[test]
fn an_earlier_runs_report_is_replaced_and_the_socket_is_removed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    confined("exec", "clean").env("CLMEM_REPORT", file.path()).succeeds();
    let run = confined("echo $CLMEM_RUN_SOCKET; exec true", "").env("CLMEM_REPORT", file.path()).finishes();
    assert_eq!(run.status.code(), Some(23));
    assert_has(&std::fs::read_to_string(&file).unwrap(), "\"saw_calls\": false");
    assert!(run.stdout.starts_with('/') && !std::path::Path::new(run.stdout.trim()).exists(), "{run:?}");
}
