//! How long `clmem report` takes to merge 1,000 reports: `cargo bench -p clmem --bench merge`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use clmem_report::*;

const RANKS: u32 = 1000;
const ROUNDS: usize = 3;

/// A long run: its timeline is full, and each site has a stack of the default depth.
fn report(sites: u32, objects: u32) -> Report {
    let frame = |site: u32, depth: u32| StackFrame {
        module: "/opt/solver/lib/libsolver.so".to_owned(),
        offset: format!("{:#x}", 0x1000 * depth + site),
        function: format!("solver::Stage{depth}::advance(solver::Grid const&, double)").into(),
        file: format!("/opt/solver/src/stage{depth}.cpp"),
        line: site,
        ..StackFrame::default()
    };
    let site = |id: u32| Site {
        id,
        call: "clCreateBuffer".to_owned(),
        summary: format!("advance (stage0.cpp:{id})"),
        live: 1,
        live_bytes: 1 << 20,
        frames: (0..16).map(|depth| frame(id, depth)).collect(),
        ..Site::default()
    };
    let finding = |id: u32| Finding { kind: FindingKind::Leak, count: 1, sites: vec![id], ..Finding::default() };
    let object =
        |at: u32| ObjectRow { name: format!("buffer#{at}"), kind: "buffer".to_owned(), ..ObjectRow::default() };
    let point = |at: u32| TimelinePoint {
        card_bytes: 0,
        seconds: f64::from(at) * 0.123,
        live_bytes: 1 << 30,
        peak_bytes: 1 << 31,
        contexts: 1,
    };
    Report {
        format: FORMAT,
        saw_calls: true,
        devices: vec![DeviceRow::default()],
        findings: (1..=10).map(finding).collect(),
        sites: (1..=sites).map(site).collect(),
        objects: (0..objects).map(object).collect(),
        timeline: (0..1024).map(point).collect(),
        ..Report::default()
    }
}

fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn main() -> io::Result<()> {
    for (sites, objects) in [(20, 100), (100, 1000)] {
        let (folder, mut report) = (tempfile::tempdir()?, report(sites, objects));
        let mut files: Vec<PathBuf> = Vec::new();
        for rank in 0..RANKS {
            let host = format!("node{}", rank / 8);
            report.process =
                ProcessInfo { pid: 1 + rank, host, rank: Some(rank), ranks: Some(RANKS), ..ProcessInfo::default() };
            files.push(folder.path().join(format!("r{rank}.json")));
            std::fs::write(&files[rank as usize], report.to_json())?;
        }
        let (mut merging, mut reading) = (f64::MAX, f64::MAX);
        for _ in 0..ROUNDS {
            reading = reading.min(timed(|| files.iter().for_each(|file| assert!(std::fs::read(file).is_ok()))));
            merging = merging.min(timed(|| {
                let run = Command::new(env!("CARGO_BIN_EXE_clmem")).arg("report").args(&files).output();
                assert!(run.is_ok_and(|run| run.stdout.starts_with(b"clmem: 10 findings in 1000 processes")));
            }));
        }
        writeln!(
            io::stdout(),
            "{RANKS} reports of {} KiB ({sites} sites, {objects} objects): {merging:.2} s, {:.0} times reading the files",
            report.to_json().len() >> 10,
            merging / reading
        )?;
    }
    Ok(())
}
