//! The verdict on random programs whose leaks are known: every leak gets `growth`, and no other line does.
//!
//! To try more of them, and see the counts: `SEEDS=0..1000 cargo test --workspace --test e2e seeded:: -- --nocapture`.

#![expect(clippy::print_stdout, reason = "the counts and the descriptions are the test's output")]

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use clmem_tests::*;
use serde_json::Value;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..40 };
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("SEEDS is a range such as 0..1000")
}

/// The lines, such as `seeded_objects.h:70`, of the program's rows that start with this word.
fn lines_called(word: &str, truth: &str) -> BTreeSet<String> {
    let line = |row: &str| Some(row.strip_prefix(word)?.split_whitespace().next()?.to_owned());
    truth.lines().filter_map(line).collect()
}

/// The user's lines of the sites that the `growth` findings list in this field.
fn lines_in(field: &str, report: &Value) -> BTreeSet<String> {
    let line = |id: &Value| {
        let site = report["sites"].as_array().unwrap().iter().find(|site| site["id"] == *id).expect("a listed site");
        let frame = &site["frames"][site["user_frame"].as_u64().expect("a line of the user's") as usize];
        format!("{}:{}", frame["file"].as_str().unwrap().rsplit('/').next().unwrap(), frame["line"])
    };
    findings(report, "growth").iter().flat_map(|finding| finding[field].as_array().unwrap()).map(line).collect()
}

#[derive(Default)]
struct Score {
    leaks: usize,
    healthy: usize,
    misses: usize,
    false_alarms: usize,
    failing_seeds: Vec<u64>,
}

impl Score {
    /// Runs one program, and describes it if the verdict is wrong.
    fn judge(&mut self, program: &Path, seed: u64) {
        let Reported { run, reports } = under_run(&[], program).arg(seed.to_string()).reports();
        let was_killed = run.status.signal() == Some(libc::SIGKILL) || run.status.code() == Some(128 + libc::SIGKILL);
        assert!(if run.stdout.contains("SIGKILL") { was_killed } else { run.status.success() }, "seed {seed}: {run:?}");
        let [(_, report)] = &reports[..] else { panic!("seed {seed} did not leave one report: {run:?}") };
        assert!(findings(report, "failed-call").is_empty(), "seed {seed} is not a valid program: {}", run.stderr);

        let (leaks, healthy) = (lines_called("leak ", &run.stdout), lines_called("healthy ", &run.stdout));
        assert!(leaks.len() + healthy.len() > 0, "seed {seed} printed no truth: {run:?}");
        let blamed = lines_in("sites", report);
        // One finding may cover several piles that grew together.
        let named = &blamed | &lines_in("related_sites", report);
        let (misses, false_alarms) = (&leaks - &named, &blamed - &leaks);
        self.leaks += leaks.len();
        self.healthy += healthy.len();
        self.misses += misses.len();
        self.false_alarms += false_alarms.len();
        if !misses.is_empty() || !false_alarms.is_empty() {
            self.failing_seeds.push(seed);
            describe(seed, &run.stdout, report, &misses, &false_alarms);
        }
    }
}

fn describe(seed: u64, truth: &str, report: &Value, misses: &BTreeSet<String>, false_alarms: &BTreeSet<String>) {
    println!("seed {seed}: missed {misses:?}, falsely blamed {false_alarms:?}");
    for row in truth.lines() {
        let is_in = |lines: &BTreeSet<String>| row.split(' ').nth(1).is_some_and(|line| lines.contains(line));
        let marks = [(misses, "MISS "), (false_alarms, "FALSE ALARM ")];
        println!("  {}{row}", marks.iter().find(|(lines, _)| is_in(lines)).map_or("", |(_, mark)| mark));
    }
    for finding in findings(report, "growth") {
        println!("  clmem said: {}", finding["message"].as_str().unwrap().replace('\n', "\n    "));
    }
}

#[test]
fn every_leak_is_growth_and_nothing_else_is() {
    let (program, mut score) = (program("seeded.c"), Score::default());
    for seed in seeds() {
        score.judge(&program, seed);
    }
    let Score { leaks, healthy, misses, false_alarms, failing_seeds } = score;
    println!(
        "seeds {:?}: {misses} misses in {leaks} leaks, {false_alarms} false alarms in {healthy} healthy lines",
        seeds()
    );
    assert!(failing_seeds.is_empty(), "the verdict is wrong for `{} SEED` with {failing_seeds:?}", program.display());
}
