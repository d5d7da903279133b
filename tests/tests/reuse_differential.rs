//! The same program without reuse, on a miss and on a hit: every result and every query must read the same.

use std::process::Command;

use clmem_tests::*;
use serde_json::Value;

/// Each runs twice in a process, so the first process has memory hits and the last has disk hits too.
const EVERYWHERE: [&str; 6] = ["context_queries", "queries", "rebuild", "failure", "callback", "header"];

/// Returns the `reuse` sections of the process that missed and of the one that hit.
fn compare(option: &str, scenarios: &[&str], prepare: impl Fn(&mut Command) -> &mut Command) -> [Value; 2] {
    let (program, folder) = (program("reuse_queries.c"), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("value.h"), "#define VALUE 11\n").unwrap();
    let ready = |mut command: Command| {
        prepare(&mut command).args(scenarios).env("REUSE_HEADERS", folder.path());
        command.env("CLMEM_CACHE_DIR", folder.path().join("cache"));
        command
    };
    let expected = ready(bare(&program)).succeeds().stdout;
    assert_has(&expected, "result: 0 ");
    let pass = |pass: &str| {
        let Reported { run, mut reports } = ready(under_run(&[option], &program)).reports();
        assert!(run.status.success(), "{pass}: {run:?}");
        for (number, (without, with)) in (1..).zip(expected.lines().zip(run.stdout.lines())) {
            assert_eq!(without, with, "{pass}, line {number}");
        }
        assert_eq!(expected.lines().count(), run.stdout.lines().count(), "{pass}");
        let mut report = reports.remove(0).1;
        assert_eq!(report["totals"]["live"], report["totals"]["kept"], "{pass}");
        report["reuse"].take()
    };
    let miss = pass("miss");
    // On PoCL the disk cache fills over several runs.
    let hit = (0..20).map(|_| pass("later")).find(|reuse| reuse["builds_compiled"] == 0);
    [miss, hit.expect("the disk cache fills")]
}

fn assert_served([miss, hit]: &[Value; 2]) {
    assert!(miss["builds_compiled"].as_u64() > Some(0) && miss["builds_from_memory"].as_u64() > Some(0), "{miss}");
    assert!(hit["builds_compiled"] == 0 && hit["builds_from_disk"].as_u64() > Some(0), "{hit}");
}

fn reasons(reuse: &Value) -> Vec<&str> {
    reuse["builds_not_served"].as_array().unwrap().iter().map(|row| row["reason"].as_str().unwrap()).collect()
}

#[test]
fn on_pocl() {
    let scenarios = [&EVERYWHERE[..], &["arguments", "linking", "binaries"]].concat();
    let passes = compare("--reuse", &scenarios, |command| command);
    assert_served(&passes);
    assert_eq!(reasons(&passes[1]), ["build-failed", "compile-and-link", "no-source", "rebuild"]);
}

/// PoCL 3.1 compiles them, counts none, and lets programs share them even without reuse, so only the choice is checked.
#[test]
fn programs_that_may_hide_variables_are_built_normally() {
    let cache = tempfile::tempdir().unwrap();
    let mut command = under_run(&["--reuse"], program("reuse_queries.c"));
    let reuse = command.arg("variables").env("CLMEM_CACHE_DIR", cache.path()).report()["reuse"].take();
    assert_eq!(reasons(&reuse), ["build-failed", "program-variables"]);
    assert!(reuse["builds_compiled"] == 0 && reuse["builds_from_memory"] == 0, "{reuse}");
}

#[test]
fn on_two_devices() {
    let scenarios = ["queries", "callback", "first_device_only"];
    let passes = compare("--reuse", &scenarios, |command| command.env("POCL_DEVICES", "pthread basic"));
    assert_served(&passes);
    assert_eq!(reasons(&passes[1]), ["some-devices"]);
}

#[test]
fn on_rusticl_without_layers() {
    let scenarios = [&EVERYWHERE[..], &["arguments", "linking", "binaries"]].concat();
    assert_served(&compare("--reuse", &scenarios, |command| command.on(Driver::Rusticl).on_cuda_loader()));
}

#[test]
fn on_oclgrind_in_contexts_of_the_programs_own() {
    // Oclgrind answers with uninitialised memory for the binary type of a program that has not been built.
    let [_, hit] =
        compare("--reuse=programs", &EVERYWHERE, |command| command.on(Driver::Oclgrind).env("MALLOC_PERTURB_", "165"));
    assert!(hit["builds_from_disk"].as_u64() > Some(0) && hit["contexts_created"] == 0, "{hit}");
}

#[test]
fn an_edited_header_is_compiled_again() {
    let folder = tempfile::tempdir().unwrap();
    for value in [21, 22] {
        std::fs::write(folder.path().join("value.h"), format!("#define VALUE {value}\n")).unwrap();
        let mut command = under_run(&["--reuse"], program("reuse_queries.c"));
        command.arg("header").env("REUSE_HEADERS", folder.path()).env("CLMEM_CACHE_DIR", folder.path().join("cache"));
        assert_eq!(command.succeeds().stdout.matches(&format!("result: 0 {value}\n")).count(), 2);
    }
}
