//! A small web page on one stretch of a run, for a notebook: a few lines of text, and the timeline of that stretch.

use clmem_ledger::{ScopeSpan, Snapshot, TimelinePoint};

use crate::html::timeline::Chart;
use crate::html::{page, preformatted, section, timeline};

/// The state of the process at one end of a stretch.
pub fn end_point(seconds: f64, live_bytes: u64, contexts: u64) -> TimelinePoint {
    TimelinePoint { seconds, live_bytes, peak_bytes: live_bytes, contexts, card_bytes: 0 }
}

/// The chart's clock starts at `first`. The first of `lines` is the title. The timeline of `run` covers the stretch.
pub fn page_of(lines: &[String], first: TimelinePoint, last: TimelinePoint, run: &Snapshot) -> String {
    let (start, end) = (first.seconds, last.seconds);
    let inside = run.timeline.iter().filter(|point| (start..end).contains(&point.seconds)).cloned();
    let shifted = |point: TimelinePoint| TimelinePoint { seconds: point.seconds - start, ..point };
    let points: Vec<_> = [first].into_iter().chain(inside).chain([last]).map(shifted).collect();
    let spans = run.spans.iter().filter(|span| span.start_seconds >= start && span.start_seconds < end);
    let shifted = |span: &ScopeSpan| ScopeSpan {
        name: span.name.clone(),
        start_seconds: span.start_seconds - start,
        end_seconds: span.end_seconds - start,
    };
    // The margin gives the last point some width.
    let spans = &Vec::from_iter(spans.map(shifted));
    let chart = timeline::chart(Chart { points: &points, end: 1.03 * (end - start), spans, ..Chart::default() });
    let (headline, details) = lines.split_first().map_or(("", lines), |(first, rest)| (first, rest));
    page(
        headline,
        &[section("change", headline, "the chart is of the whole process", &(preformatted(details) + &chart))],
    )
}
