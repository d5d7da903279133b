//! One total for all the processes of a run.

use clmem_report::Report;
use clmem_report::settings::Settings;
use clmem_report::sums::SaturatingSum;
use clmem_report::words::bytes;

/// A point is open for a millisecond, by a clock that can be a scheduler tick behind.
const OPEN_SECONDS: f64 = 0.012;
/// A timeline with this many points may have had them merged, and those are open for longer.
const LEAST_MERGED_POINTS: usize = 512;

/// There is no line for a single process.
pub fn line(reports: &[Report], settings: &Settings) -> Option<String> {
    let live = bytes(reports.iter().map(|report| report.totals.live_bytes).saturating_sum());
    let (least, most) = peak_bounds(reports);
    let peak =
        if bytes(least) == bytes(most) { bytes(most) } else { format!("between {} and {}", bytes(least), bytes(most)) };
    let limit = settings.effective_limit();
    let limit = limit.map(|size| format!("; the limit of {} is for each process", bytes(size))).unwrap_or_default();
    (reports.len() > 1)
        .then(|| format!("clmem: {} processes together: {live} live, peak {peak}{limit}\n", reports.len()))
}

/// Processes need not peak together, so their timelines are laid side by side. Those give bounds and not one figure,
/// because a point tells only the most that was held while it was open, and what was held afterwards.
fn peak_bounds(reports: &[Report]) -> (u64, u64) {
    // Each change has its time, its process, and the least and the most that the process holds from then on.
    let mut changes = Vec::new();
    for (process, report) in reports.iter().enumerate() {
        let (start, points) = (report.process.started_unix_seconds, &report.timeline);
        let ends = points.iter().skip(1).map(|next| next.seconds).chain([report.process.seconds]);
        for (point, end) in points.iter().zip(ends) {
            changes.push((start + point.seconds, process, [0, point.peak_bytes]));
            if points.len() < LEAST_MERGED_POINTS && point.seconds + OPEN_SECONDS < end {
                changes.push((start + point.seconds + OPEN_SECONDS, process, [point.live_bytes; 2]));
            }
        }
        changes.push((start + report.process.seconds, process, [0, 0]));
    }
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let highest = reports.iter().map(|report| report.totals.peak_bytes).max().unwrap_or(0);
    let (mut held, mut sums, mut peaks) = (vec![[0; 2]; reports.len()], [0_u64; 2], [highest; 2]);
    for (_, process, bounds) in changes {
        for at in 0..2 {
            sums[at] = sums[at].saturating_sub(held[process][at]).saturating_add(bounds[at]);
            peaks[at] = peaks[at].max(sums[at]);
        }
        held[process] = bounds;
    }
    peaks.into()
}
