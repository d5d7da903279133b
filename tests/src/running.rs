//! Runs programs, bare or under clmem, and reads what they leave.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{Driver, cuda_loader, debug, library, release, scratch};

/// Only there to turn a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(240);

/// A command on PoCL, untouched by the developer's own settings.
pub fn bare(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let is_ours = |name: &str| {
        ["CLMEM_", "OCL_ICD_", "OPENCL_", "LD_", "SLURM_", "FLUX_", "PALS_"].iter().any(|start| name.starts_with(start))
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        command.env_remove(name);
    }
    command.env("XDG_CACHE_HOME", scratch().join("cache")).env("RUSTICL_ENABLE", "llvmpipe").on(Driver::Pocl);
    command.stdin(Stdio::null());
    command
}

/// The program with the layer alone.
pub fn layered(program: impl AsRef<OsStr>) -> Command {
    let mut command = bare(program);
    command.env("OPENCL_LAYERS", library());
    command
}

/// The `clmem` command.
pub fn clmem(arguments: &[&str]) -> Command {
    let mut command = bare(release().join("clmem"));
    command.args(arguments);
    command
}

/// `clmem run OPTIONS -- PROGRAM`
pub fn under_run(options: &[&str], program: impl AsRef<OsStr>) -> Command {
    let mut command = clmem(&["run"]);
    command.args(options).arg("--").arg(program);
    command
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// A finished program, and the JSON reports that it left, by file name.
#[derive(Debug)]
pub struct Reported {
    pub run: Finished,
    pub reports: Vec<(String, Value)>,
}

pub trait Run {
    fn on(&mut self, driver: Driver) -> &mut Self;
    fn on_cuda_loader(&mut self) -> &mut Self;
    /// Switches to the debug build of clmem, and has that panic in this OpenCL call.
    fn with_fault_in(&mut self, call: &str) -> &mut Self;
    fn finishes(&mut self) -> Finished;
    fn succeeds(&mut self) -> Finished;
    /// Runs with `CLMEM_REPORT` set to `report.json` in a new folder, whatever the status.
    fn reports(&mut self) -> Reported;
    /// The one report of a program that succeeded.
    fn report(&mut self) -> Value;
}

impl Run for Command {
    fn on(&mut self, driver: Driver) -> &mut Self {
        // The CUDA loader needs the final slash.
        self.env("OCL_ICD_VENDORS", driver.vendors().join(""))
    }

    fn on_cuda_loader(&mut self) -> &mut Self {
        self.env("LD_LIBRARY_PATH", cuda_loader())
    }

    fn with_fault_in(&mut self, call: &str) -> &mut Self {
        let swap =
            |path: &OsStr| Path::new(path).strip_prefix(release()).map_or(path.into(), |file| debug().join(file));
        let mut faulty = Command::new(swap(self.get_program()));
        faulty.args(self.get_args()).stdin(Stdio::null()).env("CLMEM_INJECT_FAULT", call);
        for (name, value) in self.get_envs() {
            match value {
                Some(value) => faulty.env(name, swap(value)),
                None => faulty.env_remove(name),
            };
        }
        *self = faulty;
        self
    }

    fn finishes(&mut self) -> Finished {
        let files = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
        let [out, err] = files.each_ref().map(|file| file.try_clone().expect("a second descriptor"));
        let mut child = self.stdout(out).stderr(err).spawn().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let deadline = Instant::now() + PATIENCE;
        while child.try_wait().expect("the child is ours").is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        let hung = child.try_wait().expect("the child is ours").is_none() && child.kill().is_ok();
        let [stdout, stderr] = files.map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("the output is readable");
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let finished = Finished { status: child.wait().expect("the child is ours"), stdout, stderr };
        assert!(!hung, "{self:?} hung: {finished:?}");
        [&finished.stdout, &finished.stderr].into_iter().for_each(|text| assert_is_rendered(text));
        finished
    }

    #[track_caller]
    fn succeeds(&mut self) -> Finished {
        let run = self.finishes();
        assert!(run.status.success(), "{self:?}: {}\n{}\n{}", run.status, run.stdout, run.stderr);
        run
    }

    fn reports(&mut self) -> Reported {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let run = self.env("CLMEM_REPORT", folder.path().join("report.json")).finishes();
        let read = |file: std::fs::DirEntry| {
            let text = std::fs::read_to_string(file.path()).expect("the report is readable");
            assert_is_rendered(&text);
            let json = serde_json::from_str(&text);
            (file.file_name().to_string_lossy().into_owned(), json.expect("the report is JSON"))
        };
        let mut reports: Vec<_> = folder.path().read_dir().expect("the folder exists").flatten().map(read).collect();
        reports.sort_by(|a: &(String, Value), b| a.0.cmp(&b.0));
        Reported { run, reports }
    }

    #[track_caller]
    fn report(&mut self) -> Value {
        let Reported { run, mut reports } = self.reports();
        assert!(run.status.success(), "{self:?}: {}\n{}\n{}", run.status, run.stdout, run.stderr);
        assert_eq!(reports.len(), 1, "{self:?}: {run:?}");
        reports.remove(0).1
    }
}

/// A finding's template marks the names of sites with these characters, which no reader may get.
fn assert_is_rendered(text: &str) {
    assert!(!text.contains(['\u{fdd0}', '\u{fdd1}']), "a template was not filled in:\n{text}");
}

pub fn findings<'r>(report: &'r Value, kind: &str) -> Vec<&'r Value> {
    report["findings"]
        .as_array()
        .expect("a report has findings")
        .iter()
        .filter(|finding| finding["kind"] == kind)
        .collect()
}

/// The count and the message of the only finding of a kind.
#[track_caller]
pub fn the_finding<'r>(report: &'r Value, kind: &str) -> (u64, &'r str) {
    let [finding] = findings(report, kind)[..] else { panic!("expected one {kind}: {:#}", report["findings"]) };
    (finding["count"].as_u64().expect("a count"), finding["message"].as_str().expect("a message"))
}

/// The kinds with a count above zero, such as `context=1 kernel=3`, by name.
pub fn counts(by_kind: &Value) -> String {
    let mut present: Vec<_> = by_kind
        .as_object()
        .expect("counts by kind")
        .iter()
        .filter(|(_, count)| **count != 0)
        .map(|(kind, count)| format!("{kind}={count}"))
        .collect();
    present.sort();
    present.join(" ")
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "did not expect {part:?} in:\n{text}");
}

/// Asks until there is an answer.
#[track_caller]
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE / 4;
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(50));
    }
}
