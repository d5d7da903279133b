//! `clmem run` and `clmem report` as commands, and the settings.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use clmem_tests::*;

#[test]
fn run_passes_on_status_input_and_output() {
    let line = format!("echo hello | {} run -- sh -c 'cat; exit 42'", release().join("clmem").display());
    let run = bare("sh").args(["-c", &line]).finishes();
    assert_eq!((run.status.code(), run.stdout.as_str()), (Some(42), "hello\n"));
    assert_has(&run.stderr, "saw no OpenCL call");
    assert_lacks(&run.stderr, "no leaks");
}

#[test]
fn run_passes_on_signals() {
    let mut command = under_run(&["--quiet"], "sh");
    command
        .args(["-c", "trap 'exit 7' USR1; echo ready; for i in $(seq 600); do sleep 0.1; done"])
        .stdout(Stdio::piped());
    for (signal, expected) in [(libc::SIGUSR1, (Some(7), None)), (libc::SIGTERM, (None, Some(libc::SIGTERM)))] {
        let mut child = command.spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        // SAFETY: the process is this test's child.
        unsafe { libc::kill(child.id() as i32, signal) };
        let status = child.wait().unwrap();
        assert_eq!((status.code(), status.signal()), expected);
    }
}

#[test]
fn a_signal_reaches_the_program_once_wherever_it_is_sent() {
    for place in ["same_group", "own_group"] {
        let mut command = under_run(&["--quiet"], compile("signal_counter.c", "signal_counter", &[]));
        let mut child =
            command.arg(place).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "ready");
        let (alone, group) = (child.id() as i32, -(child.id() as i32));
        for (signal, targets) in [
            (libc::SIGTERM, &[alone][..]),
            (libc::SIGTERM, &[group]),
            (libc::SIGTERM, &[alone]),
            (libc::SIGINT, &[group]),
            (libc::SIGRTMIN(), &[group; 20]),
            (libc::SIGRTMIN(), &[alone; 20]),
        ] {
            writeln!(child.stdin.as_ref().unwrap(), "{signal}").unwrap();
            for &target in targets {
                // SAFETY: the process is this test's child, and leads a group of its own.
                unsafe { libc::kill(target, signal) };
            }
            assert_eq!(lines.next().unwrap(), targets.len().to_string(), "{place}: {signal} to {targets:?}");
        }
        drop(child.stdin.take());
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn a_stop_that_is_continued_at_once_leaves_nothing_stopped() {
    let mut command = under_run(&["--quiet"], "sh");
    command.args(["-c", "echo ready; read line"]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    for signal in [libc::SIGTSTP, libc::SIGCONT] {
        // SAFETY: the process is this test's child.
        unsafe { libc::kill(child.id() as i32, signal) };
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    writeln!(child.stdin.as_ref().unwrap()).unwrap();
    assert!(eventually(|| child.try_wait().unwrap()).success());
}

#[test]
fn run_leaves_the_signal_state_as_it_found_it() {
    let state = |prefix: &str| {
        bare("bash")
            .args([
                "-c",
                &format!("trap '' PIPE HUP; {prefix} sed -En 's/Sig(Blk|Ign).*(.{{8}})/\\2/p' /proc/self/status"),
            ])
            .succeeds()
            .stdout
    };
    assert_eq!(state(&format!("{} run --", release().join("clmem").display())), state(""));
}

#[test]
fn the_program_has_the_terminal_and_gets_one_interrupt() {
    let run = bare(venv("python")).arg(fixture_path("terminal.py")).arg(release().join("clmem")).succeeds();
    assert_has(&run.stdout, "terminal=True interrupts=1");
}

#[test]
fn a_program_that_cannot_start_gives_the_shells_status() {
    let run = under_run(&[], "no-such-program").finishes();
    assert_eq!(
        (run.status.code(), run.stderr.as_str()),
        (Some(127), "clmem: cannot run no-such-program: program not found\n")
    );
    assert_eq!(under_run(&[], "/dev/null").finishes().status.code(), Some(126));
}

#[test]
fn run_works_from_a_folder_with_a_space() {
    let folder = tempfile::Builder::new().prefix("my tools").tempdir().unwrap();
    bare("cp").arg(release().join("clmem")).arg(library()).arg(folder.path()).succeeds();
    let report = bare(folder.path().join("clmem"))
        .arg("run")
        .arg(program("survival.c"))
        .arg("make_objects")
        .on_cuda_loader()
        .report();
    assert_eq!(report["totals"]["live_bytes"], 1024);
}

#[test]
fn a_bad_variable_warns_once_and_a_bad_option_is_a_usage_error() {
    for mut command in [layered(program("faults.c")), under_run(&[], program("faults.c"))] {
        let told = command.arg("clean").env("CLMEM_STACK_DEPTH", "deep").env("CLMEM_QUIET", "Yes").succeeds().stderr;
        assert_eq!(told, "clmem: ignoring CLMEM_STACK_DEPTH=deep: expected a whole number from 1 to 128\n");
    }
    for options in [["--stack-depth", "0"], ["--limit", "lots"]] {
        let run = under_run(&options, "echo").finishes();
        assert_eq!((run.status.code(), run.stdout.as_str()), (Some(2), ""));
        assert_has(&run.stderr, "expected a");
    }
}

#[test]
fn a_stored_report_reads_as_the_summary_did() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = under_run(&["--report", "r%r.json"], program("faults.c"));
    let summary = command.arg("kernel_cache").current_dir(&folder).succeeds().stderr;
    assert_eq!(clmem(&["report", "r0.json"]).current_dir(&folder).succeeds().stdout, summary);
    let json = clmem(&["report", "--json", "r0.json"]).current_dir(&folder).succeeds().stdout;
    assert_has(&json, "\"kind\": \"leaked-context\"");
}

#[test]
fn report_names_what_is_wrong_with_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let refusal = || {
        let run = clmem(&["report"]).arg(file.path()).finishes();
        assert!(!run.status.success() && run.stdout.is_empty(), "{run:?}");
        run.stderr
    };
    for (contents, cause) in [
        ("", "is empty"),
        ("{\"format\": 1, \"totals\": {", "cut short"),
        ("{\"format\": 1, \"totals\": {\"live_bytes\": \"many\"}}", "is damaged"),
        ("{\"name\": \"other\"}", "not a clmem report"),
        ("\u{7f}ELF", "not a clmem report"),
        ("{\"format\": 2, \"totals\": 5}", "newer"),
        (&"[".repeat(100_000), "nested too deeply: the limit is 32"),
    ] {
        std::fs::write(&file, contents).unwrap();
        assert_has(&refusal(), cause);
    }
    file.as_file().set_len(1 << 30).unwrap();
    assert_has(&refusal(), "too large: the limit is 128 MiB");
}
