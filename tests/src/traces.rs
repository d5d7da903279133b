//! Runs a program with a trace, and reads it.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Finished, Run};

pub struct Trace {
    pub run: Finished,
    /// The header first.
    pub records: Vec<Value>,
    /// Holds `trace.jsonl` and `report.json`.
    pub folder: TempDir,
}

/// Every line must be whole, and JSON.
#[track_caller]
pub fn read_trace(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    assert!(text.ends_with('\n'), "the last line is cut");
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    let records: Vec<Value> = text.lines().map(parse).collect();
    assert_eq!((&records[0]["type"], &records[0]["format"]), (&"trace".into(), &1.into()));
    assert!(records[0]["ending"].is_null() || records[0]["ending"]["bytes"] == text.len(), "{}", records[0]);
    records
}

impl Trace {
    /// Whatever the program's status.
    #[track_caller]
    pub fn of_any(command: &mut Command) -> Trace {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let (trace, report) = (folder.path().join("trace.jsonl"), folder.path().join("report.json"));
        let run = command.env("CLMEM_TRACE", &trace).env("CLMEM_REPORT", report).env("CLMEM_QUIET", "1").finishes();
        Trace { run, records: read_trace(&trace), folder }
    }

    /// A complete trace of a program that succeeded.
    #[track_caller]
    pub fn of(command: &mut Command) -> Trace {
        let trace = Trace::of_any(command);
        assert!(trace.run.status.success(), "{command:?}: {:?}", trace.run);
        assert_eq!(trace.records[0]["ending"]["how"], "exit", "{:?}", trace.run);
        assert!(trace.having("unfinished").is_empty());
        trace
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("trace.jsonl")
    }

    pub fn report(&self) -> Value {
        let json = std::fs::read(self.folder.path().join("report.json")).expect("there is a report");
        serde_json::from_slice(&json).expect("the report is JSON")
    }

    pub fn calls(&self, name: &str) -> Vec<&Value> {
        self.records.iter().filter(|record| record["call"] == name).collect()
    }

    /// The records that have a member.
    pub fn having(&self, member: &str) -> Vec<&Value> {
        self.records.iter().filter(|record| record.get(member).is_some()).collect()
    }

    /// That member of each record that has it.
    pub fn members(&self, member: &str) -> Vec<&Value> {
        self.records.iter().filter_map(|record| record.get(member)).collect()
    }
}
