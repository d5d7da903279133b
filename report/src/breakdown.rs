//! What a device held at its highest figure, as rows of the report and as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clmem_ledger::{Cause, DeviceState, DriverView, Ledger, Payer, Snapshot};

use crate::function_name::short_function;
use crate::model::{BreakdownRow, DeviceRow, Report, Site};
use crate::sites::Sites;
use crate::sums::group_by_key;
use crate::symbols::{Symbols, demangle_anywhere};
use crate::words::{bytes, counted, printable};

const ROWS_SHOWN: usize = 8;
/// A smaller row is not worth a line of its own.
const PARTS_OF_FIGURE: u64 = 200;
/// Without a finding, the text explains the figure if this much of it is neither requested nor a context's.
const NOTABLE_BYTES: i64 = 256 << 20;

/// The largest comes first.
pub(crate) fn rows(ledger: &Ledger, snapshot: &Snapshot, device: &DeviceState) -> Vec<BreakdownRow> {
    let mut payers = Vec::from_iter(device.breakdown());
    if snapshot.devices.iter().filter(|it| it.gauge.peak_bytes > 0).count() == 1 {
        share_out_pools(ledger, snapshot, &mut payers);
    }
    let alike = group_by_key(payers.into_iter().map(|(payer, bytes)| (Payer { owner: 0, ..payer }, bytes)));
    rows_of(ledger, alike.into_iter().map(|(payer, bytes)| (payer, bytes.into_iter().fold(0, i64::saturating_add))))
}

/// The meter sees only a pool's blocks. If the pool had just as many at the peak, they go to the lines that held them then.
fn share_out_pools(ledger: &Ledger, snapshot: &Snapshot, payers: &mut Vec<(Payer, i64)>) {
    let at_peak = (0..).zip(&snapshot.sites).filter(|(_, (gauge, _))| gauge.bytes_at_peak > 0);
    let with_pool = at_peak.filter_map(|(site, (gauge, _))| {
        Some((ledger.pool_of(site)?.pool, (Payer::new(Cause::Requested, site), gauge.bytes_at_peak.cast_signed())))
    });
    for (pool, parts) in group_by_key(with_pool) {
        let is_block = |(payer, _): &(Payer, i64)| {
            payer.cause == Cause::Requested && ledger.pool_of(payer.site).is_some_and(|it| it.pool == pool)
        };
        let sum = |rows: &mut dyn Iterator<Item = &(Payer, i64)>| rows.map(|it| it.1).fold(0, i64::saturating_add);
        if sum(&mut payers.iter().filter(|it| is_block(it))) == sum(&mut parts.iter()) {
            payers.retain(|it| !is_block(it));
            payers.extend(parts);
        }
    }
}

pub(crate) fn rows_of(ledger: &Ledger, payers: impl Iterator<Item = (Payer, i64)>) -> Vec<BreakdownRow> {
    let mut rows = Vec::from_iter(payers.map(|(payer, bytes)| BreakdownRow {
        what: payer.cause.key().to_owned(),
        bytes,
        site: Some(payer.site).filter(|&site| site != 0),
        kernel: printable(&short_function(&demangle_anywhere(&ledger.kernel_name(&payer)))),
        private_bytes: payer.kernel.1.into(),
    }));
    rows.sort_by_key(|row| Reverse(row.bytes));
    rows
}

pub(crate) fn figure(rows: &[BreakdownRow]) -> u64 {
    rows.iter().map(|row| row.bytes).fold(0, i64::saturating_add).max(0).cast_unsigned()
}

pub(crate) fn words_for(row: &BreakdownRow) -> String {
    let words = match Cause::ALL.iter().find(|cause| cause.key() == row.what) {
        Some(Cause::Requested) => "requested",
        Some(Cause::Untouched) => "not allocated until its first use",
        Some(Cause::Rounding) => "rounding of what was requested",
        Some(Cause::Pool) => "kept by the driver's pool, after allocations",
        Some(Cause::Context) => "for contexts",
        Some(Cause::Queue) => "for queues",
        Some(Cause::Stream) => "for streams",
        Some(Cause::Program) => "for programs built",
        Some(Cause::Module) => "for modules loaded",
        Some(Cause::Kernel) if row.kernel.is_empty() => "for kernels first launched",
        Some(Cause::Kernel) => return format!("for kernel {}, first launched", row.kernel),
        Some(Cause::Graph) => "for graphs",
        Some(Cause::Limit) => "for a limit set",
        Some(Cause::Unexplained) | None => &row.what,
    };
    words.to_owned()
}

pub(crate) fn signed_bytes(size: i64) -> String {
    format!("{}{}", if size < 0 { "-" } else { "" }, bytes(size.unsigned_abs()))
}

/// The words and the bytes of the rows, with the largest first. Rows that read the same are one.
fn in_words<'r, 's>(
    rows: impl Iterator<Item = &'r BreakdownRow>,
    summary_of: impl Fn(u32) -> Option<&'s str>,
) -> Vec<(String, i64)> {
    let mut sums = BTreeMap::<String, i64>::new();
    for row in rows {
        let place = row.site.and_then(&summary_of).map(|site| format!(" at {site}")).unwrap_or_default();
        let sum = sums.entry(words_for(row) + &place).or_default();
        *sum = sum.saturating_add(row.bytes);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, size)| Reverse(size.unsigned_abs()));
    sums
}

fn summary_in(sites: &[Site], id: u32) -> Option<&str> {
    sites.iter().find(|site| site.id == id).map(|site| site.summary.as_str())
}

/// The same for all the devices of a process together.
pub fn parts(devices: &[DeviceRow], sites: &[Site]) -> Vec<(String, i64)> {
    in_words(devices.iter().flat_map(|device| &device.breakdown), |id| summary_in(sites, id))
}

/// A line for each large row, and one for the rest.
pub(crate) fn lines<'s>(rows: &[BreakdownRow], summary_of: impl Fn(u32) -> Option<&'s str>) -> Vec<String> {
    let sums = in_words(rows.iter(), summary_of);
    let least = figure(rows) / PARTS_OF_FIGURE;
    let large = sums.iter().take(ROWS_SHOWN).take_while(|(_, size)| size.unsigned_abs() >= least).count();
    let (large, small) = sums.split_at(if large + 1 == sums.len() { sums.len() } else { large });
    let rest = small.iter().map(|(_, size)| *size).fold(0, i64::saturating_add);
    let rest = (!small.is_empty()).then(|| (format!("in {}", counted(small.len() as u64, "smaller row")), rest));
    large.iter().chain(&rest).map(|(words, size)| format!("{} {words}", signed_bytes(*size))).collect()
}

/// How sure a breakdown is, if it does not come from the process's own figure.
pub(crate) fn doubt(view: &DriverView) -> Option<String> {
    let drift = match view.drift_bytes? {
        0 if view.neighbours.is_some() => {
            "other processes used the device too, and may have added to any row".to_owned()
        }
        0 => "nothing else was seen to change it between the measured calls".to_owned(),
        drift => format!(
            "it also moved by {} for no known cause, which is left out, so others may have added to any row",
            bytes(drift)
        ),
    };
    Some(format!("this comes from the whole device's figure, as the driver does not list this process; {drift}"))
}

/// A title and indented lines, or nothing for a device without a figure.
pub(crate) fn table<'s>(
    rows: &[BreakdownRow],
    place: &str,
    view: &DriverView,
    summary_of: impl Fn(u32) -> Option<&'s str>,
) -> Vec<String> {
    let title = (!rows.is_empty()).then(|| format!("at the most, {} on {place}:", bytes(figure(rows))));
    let body = lines(rows, summary_of).into_iter().chain(doubt(view).filter(|_| title.is_some()));
    title.iter().cloned().chain(body.map(|line| format!("  {line}"))).collect()
}

/// The tables of a running process, for `clmem top`.
pub fn tables_of(ledger: &Ledger, snapshot: &Snapshot, symbols: &mut Symbols) -> Vec<String> {
    let of_device = |device: &DeviceState| {
        let rows = rows(ledger, snapshot, device);
        let sites = Sites::resolve(ledger, symbols, rows.iter().filter_map(|row| row.site));
        table(&rows, &device.info.name, &device.driver, |site| Some(sites.summary(site)))
    };
    snapshot.devices.iter().flat_map(of_device).collect()
}

impl DeviceRow {
    /// The highest figure that the driver has shown for this process, or 0.
    pub fn card_bytes(&self) -> u64 {
        figure(&self.breakdown)
    }

    /// Without a finding, only a figure that is in doubt, or well above the requests and the contexts, is worth a table.
    pub fn breakdown_table(&self, sites: &[Site], has_findings: bool) -> Vec<String> {
        let is_usual = |row: &&BreakdownRow| [Cause::Requested, Cause::Context].iter().any(|it| it.key() == row.what);
        let hidden = self.breakdown.iter().filter(|row| !is_usual(row)).map(|row| row.bytes.saturating_abs());
        let is_in_doubt =
            self.driver.neighbours.is_some() || self.driver.drift_bytes > Some(NOTABLE_BYTES.cast_unsigned());
        if !has_findings && !is_in_doubt && hidden.fold(0, i64::saturating_add) < NOTABLE_BYTES {
            return Vec::new();
        }
        table(&self.breakdown, &self.info.name, &self.driver, |id| summary_in(sites, id))
    }
}

impl Report {
    /// `, 3 GiB on the card`, or nothing if no driver gave a figure.
    pub(crate) fn on_the_card(&self) -> String {
        let about = if self.devices.iter().any(|it| it.driver.drift_bytes.is_some()) { "about " } else { "" };
        match self.devices.iter().map(DeviceRow::card_bytes).fold(0, u64::saturating_add) {
            0 => String::new(),
            size => format!(", {about}{} on the card", bytes(size)),
        }
    }

    pub(crate) fn breakdown_tables(&self, has_findings: bool) -> Vec<String> {
        self.devices.iter().flat_map(|device| device.breakdown_table(&self.sites, has_findings)).collect()
    }
}
