//! `diff`: what changed between two censuses, which the caller has kept as JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clmem_ledger::{Counts, Kind, Snapshot};
use serde::{Deserialize, Serialize};

use super::stretch::{end_point, page_of};
use crate::model::Totals;
use crate::words::{bytes, counted, printable_lines, seconds};

const ROWS_SHOWN: usize = 12;

/// The fields of a `Census` that are compared.
#[derive(Deserialize)]
struct StoredCensus {
    pid: u32,
    seconds: f64,
    caveats: Vec<String>,
    totals: Totals,
    holdings: Vec<StoredHolding>,
}

#[derive(Clone, Deserialize, Serialize)]
struct StoredHolding {
    kind: String,
    state: String,
    site: String,
    #[serde(skip_serializing)]
    site_key: Option<String>,
    count: i64,
    bytes: i64,
    references: i64,
}

/// Each number is the later one minus the earlier. Python's `diff` lists the fields, which are only ever added.
#[derive(Serialize)]
struct Difference {
    seconds: f64,
    live_bytes: i64,
    live: BTreeMap<&'static str, i64>,
    created: BTreeMap<&'static str, i64>,
    holdings: Vec<StoredHolding>,
    message: String,
    html: String,
}

/// The answer as JSON. `run` is this process's ledger, which has the timeline.
pub fn difference(before: &str, after: &str, run: &Snapshot) -> Result<String, String> {
    let read =
        |json| serde_json::from_str::<StoredCensus>(json).map_err(|error| format!("that is no snapshot: {error}"));
    let (before, after) = (read(before)?, read(after)?);
    if before.pid != after.pid {
        return Err("the two snapshots come from different processes".to_owned());
    }
    let by_kind = |before: &Counts, after: &Counts| {
        Kind::ALL.iter().map(|&kind| (kind.key(), after[kind].wrapping_sub(before[kind]) as i64)).collect()
    };
    let mut change = Difference {
        seconds: after.seconds - before.seconds,
        live_bytes: after.totals.live_bytes.wrapping_sub(before.totals.live_bytes) as i64,
        live: by_kind(&before.totals.live, &after.totals.live),
        created: by_kind(&before.totals.created, &after.totals.created),
        holdings: changed_rows(&before.holdings, &after.holdings),
        message: String::new(),
        html: String::new(),
    };
    let lines = explain(&change, &after.caveats);
    change.message = printable_lines(&lines);
    let mut ends = [&before, &after].map(|it| end_point(it.seconds, it.totals.live_bytes, it.totals.live.context));
    ends.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let ([first, last], another_run) = (ends, Snapshot::default());
    change.html = page_of(&lines, first, last, if run.process.pid == after.pid { run } else { &another_run });
    Ok(serde_json::to_string(&change).unwrap_or_default())
}

/// Rows that differ only in their context are merged, because they would read the same. So are those of objects
/// that have only gone from held to pinned, or back.
fn changed_rows(before: &[StoredHolding], after: &[StoredHolding]) -> Vec<StoredHolding> {
    let mut rows: BTreeMap<_, StoredHolding> = BTreeMap::new();
    for (row, sign) in before.iter().map(|row| (row, -1)).chain(after.iter().map(|row| (row, 1))) {
        let empty = || StoredHolding { count: 0, bytes: 0, references: 0, ..row.clone() };
        let sum = rows
            .entry((&row.kind, row.state == "kept", row.site_key.as_ref().unwrap_or(&row.site)))
            .or_insert_with(empty);
        sum.state.clone_from(&row.state);
        sum.site.clone_from(&row.site);
        let add = |sum: i64, amount: i64| sum.saturating_add(amount.saturating_mul(sign));
        (sum.count, sum.bytes) = (add(sum.count, row.count), add(sum.bytes, row.bytes));
        sum.references = add(sum.references, row.references);
    }
    let mut rows: Vec<_> = rows.into_values().filter(|row| [row.count, row.bytes, row.references] != [0; 3]).collect();
    rows.sort_by_key(|row| Reverse((row.bytes.unsigned_abs(), row.count.unsigned_abs())));
    rows
}

fn signed(amount: i64, in_words: impl Fn(u64) -> String) -> String {
    format!("{}{}", ["-", "", "+"][(amount.signum() + 1) as usize], in_words(amount.unsigned_abs()))
}

fn explain(change: &Difference, caveats: &[String]) -> Vec<String> {
    let (size, time) = (signed(change.live_bytes, bytes), seconds(change.seconds.abs()));
    let mut lines = vec![match change.holdings.is_empty() {
        true => "clmem: no change in what is alive".to_owned(),
        false => format!("clmem: live memory changed by {size} in {time}"),
    }];
    for row in change.holdings.iter().take(ROWS_SHOWN) {
        let noun = Kind::from_key(&row.kind).map_or("object", Kind::noun);
        let objects = signed(row.count, |count| counted(count, noun));
        let amount = match (row.count, row.bytes) {
            (0, 0) => format!("{} to {noun}s", signed(row.references, |count| counted(count, "reference"))),
            (0, size) => format!("{} in the size of {noun}s", signed(size, bytes)),
            (_, 0) => objects,
            (_, size) => format!("{objects} ({})", signed(size, bytes)),
        };
        let state = match row.state.as_str() {
            "kept" => ", kept by clmem",
            "pinned" => ", released but pinned",
            _ => "",
        };
        lines.push(format!("  {amount}{state} from {}", row.site));
    }
    if let more @ 1.. = change.holdings.len().saturating_sub(ROWS_SHOWN) {
        lines.push(format!("  and {}, in the result's holdings", counted(more as u64, "more row")));
    }
    lines.extend(caveats.iter().map(|caveat| format!("  this answer is {caveat}")));
    lines
}
