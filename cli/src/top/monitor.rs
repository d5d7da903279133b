//! Reads the processes again and again, and measures the growth between the readings.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use clmem_ledger::{Ledger, Snapshot, Stats};
use clmem_report::symbols::Symbols;
use clmem_report::{self as report, ProcessInfo, Sites};

use crate::discovery::{self, FoundLedger};
use crate::ledger_file::LedgerFile;

const SAMPLES_KEPT: usize = 120;
/// Growth is the mean over this long, or over all the readings so far.
const GROWTH_WINDOW: Duration = Duration::from_secs(5);
/// Only this many sites of a process are given names.
const SITES_NAMED: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum SortOrder {
    Bytes,
    Growth,
    Objects,
}

/// What something holds, and how fast that changes each second.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    pub bytes: u64,
    pub objects: u64,
    pub byte_growth: f64,
    pub object_growth: f64,
}

type BytesAndObjects = (u64, u64);

impl Footprint {
    fn between(then: BytesAndObjects, now: BytesAndObjects, apart: Duration) -> Footprint {
        let rate = |then: u64, now: u64| (now as f64 - then as f64) / apart.as_secs_f64().max(1e-3);
        Footprint { bytes: now.0, objects: now.1, byte_growth: rate(then.0, now.0), object_growth: rate(then.1, now.1) }
    }

    /// Sorts the largest first.
    fn rank(&self, order: SortOrder) -> [i64; 2] {
        let figures = match order {
            SortOrder::Bytes => [self.bytes as f64, self.objects as f64],
            SortOrder::Growth => [self.byte_growth, self.object_growth],
            SortOrder::Objects => [self.objects as f64, self.bytes as f64],
        };
        figures.map(|figure| -figure as i64)
    }
}

#[derive(Default)]
pub struct MonitoredProcess {
    pub pid: u32,
    pub inode: u64,
    pub process: ProcessInfo,
    pub stats: Stats,
    pub is_unreliable: bool,
    pub usage: Footprint,
    /// The latest readings, with the oldest first.
    pub samples: VecDeque<(Instant, BytesAndObjects)>,
    pub sites: Vec<(String, Footprint)>,
    /// The headline and the site of each finding on what piles up.
    pub piles: Vec<String>,
    /// What made up its highest figure on each card.
    pub breakdown: Vec<String>,
    site_samples: VecDeque<(Instant, Vec<BytesAndObjects>)>,
    /// `None` once the process has ended, so that its ledger's memory is freed.
    file: Option<LedgerFile>,
}

pub struct Monitor {
    pub processes: Vec<MonitoredProcess>,
    pub order: SortOrder,
    pid: Option<u32>,
    symbols: Symbols,
}

impl Monitor {
    pub fn new(pid: Option<u32>) -> Monitor {
        Monitor { processes: Vec::new(), order: SortOrder::Bytes, pid, symbols: Symbols::default() }
    }

    fn find(&self) -> Result<Vec<FoundLedger>, String> {
        let Some(pid) = self.pid else {
            return discovery::all_ledgers().map_err(|error| format!("cannot list the processes: {error}"));
        };
        match discovery::ledgers_under(pid) {
            Ok(found) if found.is_empty() => Err(format!(
                "process {pid} has no ledger: it has not used OpenCL or CUDA yet, or was not started with `clmem run` or the layer"
            )),
            Ok(found) => Ok(found),
            Err(error) => Err(match error.kind() {
                ErrorKind::NotFound => format!("there is no process {pid}"),
                ErrorKind::PermissionDenied => {
                    format!("cannot read process {pid}: permission denied; only its own user can")
                }
                _ => format!("cannot read process {pid}: {error}"),
            }),
        }
    }

    /// After an error, the processes stay as they last were, marked as ended.
    pub fn refresh(&mut self) -> Result<(), String> {
        self.processes.iter_mut().for_each(|monitored| monitored.file = None);
        let found = self.find()?;
        let mut known: BTreeMap<_, _> =
            self.processes.drain(..).map(|monitored| (monitored.inode, monitored)).collect();
        for FoundLedger { pid, inode, process, file } in found {
            let Ok((stats, is_unreliable)) = file.read(|ledger| (ledger.stats(), ledger.is_unreliable())) else {
                continue;
            };
            let earlier = known.remove(&inode).unwrap_or_default();
            let mut monitored =
                MonitoredProcess { pid, inode, process, stats, is_unreliable, file: Some(file), ..earlier };
            monitored.add_sample();
            self.processes.push(monitored);
        }
        self.processes.sort_by_key(|monitored| (monitored.usage.rank(self.order), monitored.pid));
        Ok(())
    }

    /// Reads the sites of the process at `only`, or of all. Symbolising is slow, so the screen asks for just one.
    pub fn read_sites(&mut self, only: Option<usize>) {
        for (_, monitored) in
            self.processes.iter_mut().enumerate().filter(|(at, _)| only.is_none_or(|only| only == *at))
        {
            let read = |ledger: &Ledger| {
                let snapshot = ledger.snapshot_unlocked();
                let sites = read_sites(ledger, &snapshot, &mut monitored.site_samples, &mut self.symbols, self.order);
                let breakdown = report::breakdown::tables_of(ledger, &snapshot, &mut self.symbols);
                (sites, report::what_piles_up(ledger, &snapshot, &mut self.symbols), breakdown)
            };
            if let Some(Ok(found)) = monitored.file.as_ref().map(|file| file.read(read)) {
                (monitored.sites, monitored.piles, monitored.breakdown) = found;
            }
            monitored.sites.sort_by_key(|(_, usage)| usage.rank(self.order));
        }
    }
}

impl MonitoredProcess {
    fn add_sample(&mut self) {
        let (now, held) = (Instant::now(), (self.stats.live_bytes, self.stats.live.sum()));
        let &(then, earlier) = self.samples.iter().find(|(at, _)| now - *at <= GROWTH_WINDOW).unwrap_or(&(now, held));
        self.usage = Footprint::between(earlier, held, now - then);
        self.samples.push_back((now, held));
        self.samples.drain(..self.samples.len().saturating_sub(SAMPLES_KEPT));
    }

    pub fn has_ended(&self) -> bool {
        self.file.is_none()
    }
}

fn read_sites(
    ledger: &Ledger,
    snapshot: &Snapshot,
    samples: &mut VecDeque<(Instant, Vec<BytesAndObjects>)>,
    symbols: &mut Symbols,
    order: SortOrder,
) -> Vec<(String, Footprint)> {
    let figures = snapshot.sites.iter().zip(&snapshot.histories);
    let held: Vec<BytesAndObjects> = figures.map(|((gauge, _), history)| (gauge.live_bytes, history.live)).collect();
    let now = Instant::now();
    samples.retain(|(at, _)| now - *at <= GROWTH_WINDOW);
    let (apart, earlier) = samples.front().map_or((Duration::ZERO, &held), |(then, earlier)| (now - *then, earlier));
    let usage = |(id, &held): (u32, &BytesAndObjects)| {
        (id, Footprint::between(earlier.get(id as usize).copied().unwrap_or_default(), held, apart))
    };
    let mut largest: Vec<_> = (0..).zip(&held).map(usage).filter(|(_, usage)| usage.objects > 0).collect();
    largest.sort_by_key(|(_, usage)| usage.rank(order));
    largest.truncate(SITES_NAMED);
    samples.push_back((now, held));

    // Stacks that read the same are one row.
    let sites = Sites::resolve(ledger, symbols, largest.iter().map(|&(id, _)| id));
    let mut rows: BTreeMap<String, Footprint> = BTreeMap::new();
    for (id, usage) in largest {
        let sum = rows.entry(format!("{} at {}", sites.get(id).call, sites.summary(id))).or_default();
        sum.bytes = sum.bytes.saturating_add(usage.bytes);
        sum.objects += usage.objects;
        sum.byte_growth += usage.byte_growth;
        sum.object_growth += usage.object_growth;
    }
    rows.into_iter().collect()
}
