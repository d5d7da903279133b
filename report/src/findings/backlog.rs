//! `backlog`: the program runs far ahead of the device. Either a queue gets very deep, or the memory that the program has
//! released piles up because queued commands still hold it.

use clmem_ledger::{Backlog, Kind};

use super::rule::{Facts, FindingRule};
use crate::analysis::Evidence;
use crate::analysis::lingering::{Delay, LEAST_BYTES, kept_by_driver};
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::sums::{distinct, group_by_key, largest_sums};
use crate::words::{bytes, printable};

pub const RULE: FindingRule =
    FindingRule { kind: FindingKind::Backlog, suppression: Some("growth"), gate: None, needs_exact_counts: true, find };

fn find(facts: &Facts) -> Vec<Finding> {
    let evidence = facts.evidence;
    let by_queue = group_by_key(evidence.snapshot.backlogs.iter().map(|row| (evidence.canonical(row.queue_site), row)));
    let mut findings: Vec<_> = by_queue.values().filter_map(|rows| deep_queue(evidence, rows)).collect();
    match (released_memory(facts), &mut findings[..]) {
        // With one deep queue, both have the same cause.
        (Some(memory), [queue]) => {
            let Explanation { headline, details, .. } = memory.explanation;
            queue.explanation.details.extend([headline].into_iter().chain(details));
            queue.bytes = memory.bytes;
            queue.related_sites.extend(memory.sites.into_iter().chain(memory.related_sites));
        }
        (memory, _) => findings.extend(memory),
    }
    findings
}

fn deep_queue(evidence: &Evidence, rows: &[&Backlog]) -> Option<Finding> {
    let depth = rows.iter().map(|row| row.greatest_depth).max()?;
    let (site, _) = largest_sums(rows.iter().map(|row| (evidence.canonical(row.site), row.commands))).next()?;
    let (busiest, queue_site) = (evidence.sites.get(site), rows[0].queue_site);
    let headline = format!("{depth} commands enqueued on one queue without a wait{}", evidence.by_mex(site));
    let details = [
        format!("most often by {} at {}", printable(&busiest.call), busiest.summary),
        format!("the queue was created at {}", evidence.sites.summary(queue_site)),
        "each command that the device has not reached takes host memory, and keeps its buffers allocated".to_owned(),
    ];
    let fix = "wait every few hundred commands, with clFinish or for the event of an earlier command";
    let explanation = Explanation::new(headline, details, fix);
    let sites = distinct([site].into_iter().chain(rows.iter().map(|row| row.site)));
    Some(Finding { sites, related_sites: vec![queue_site], ..RULE.finding(None, depth, explanation) })
}

fn released_memory(facts: &Facts) -> Option<Finding> {
    let evidence = facts.evidence;
    let (peak, resident) = (evidence.snapshot.stats.peak_bytes, evidence.snapshot.resident_peak);
    let (site, history) = (0..).zip(&evidence.snapshot.histories).max_by_key(|(_, it)| it.most_lingering.bytes)?;
    let (extra, most) = (resident.saturating_sub(peak), history.most_lingering);
    let delay = Delay::of(evidence, most.blocker);
    let is_notable = match delay {
        // That is `not-destroyed`.
        _ if kept_by_driver(evidence).contains_key(&evidence.canonical(site)) => false,
        Delay::Device | Delay::Driver | Delay::DeviceOrUserEvent(_) => extra >= peak.max(LEAST_BYTES),
        Delay::UserEvent(event) => {
            let has_own_finding = facts.earlier_of(FindingKind::UnsetUserEvent).any(|it| it.sites.contains(&event));
            extra >= peak.saturating_mul(3).min(peak.max(LEAST_BYTES)) && !has_own_finding
        }
        Delay::Map(_) => false,
    };
    let headline =
        format!("{} existed at once, although the program never held more than {}", bytes(resident), bytes(peak));
    let mut details = vec![
        format!(
            "{} kept up to {} after its release, from {}",
            if delay == Delay::Driver { "the driver" } else { "queued commands" },
            bytes(most.bytes),
            evidence.sites.summary(site)
        ),
        delay.line(evidence),
    ];
    details.extend(evidence.lazy_allocation_line());
    let explanation = Explanation::new(headline, details, delay.fix());
    let average = history.allocated_bytes / evidence.gauge(site).objects.max(1);
    is_notable.then(|| Finding {
        bytes: extra,
        sites: vec![site],
        related_sites: [most.blocker.site()].into_iter().filter(|&site| site != 0).collect(),
        ..RULE.finding(history.kind.or(Some(Kind::Buffer)), most.bytes / average.max(1), explanation)
    })
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::made_up::{MIB, MadeUpObject, MadeUpRun};
    use crate::model::Ending::Running;

    /// Releases this many buffers of 32 MiB, which the driver keeps.
    fn run_ahead(buffers: u64) -> (MadeUpRun, MadeUpObject) {
        let (run, context, queue) = MadeUpRun::with_queue();
        run.steps(buffers, queue, |_| run.release_undestroyed(run.buffer(7, context, 32 * MIB), 1.0, 0));
        (run, queue)
    }

    #[test]
    fn released_memory_is_a_backlog_from_64_mib_on() {
        let finding = run_ahead(3).0.finding(FindingKind::Backlog, Running);
        assert_eq!((finding.count, finding.bytes), (3, 64 * MIB));
        assert_eq!(
            finding.explanation.headline,
            "96 MiB existed at once, although the program never held more than 32 MiB"
        );
        assert_eq!(run_ahead(2).0.findings(FindingKind::Backlog, Running), []);
    }

    #[test]
    fn a_deep_queue_tells_of_the_memory_behind_it() {
        let (run, queue) = run_ahead(3);
        run.deepen(queue, run.site("clEnqueueNDRangeKernel", 8), 5000);
        let finding = run.finding(FindingKind::Backlog, Running);
        assert_eq!((finding.count, finding.bytes), (5000, 64 * MIB));
        let Explanation { headline, details, fix, .. } = finding.explanation;
        assert_eq!(headline, "5000 commands enqueued on one queue without a wait");
        assert_eq!(details[0], "most often by clEnqueueNDRangeKernel at main (app.c:8)");
        assert_eq!(details[4], "queued commands kept up to 96 MiB after its release, from main (app.c:7)");
        assert!(fix.unwrap().starts_with("wait every few hundred commands"));
    }
}
