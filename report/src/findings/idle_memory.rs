//! `idle-memory`: much of what the program held at its peak was not in use. It needs `--usage`.

use std::cmp::Reverse;

use clmem_ledger::Uses;

use super::rule::{Facts, FindingRule};
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::sums::{add, group_by_key};
use crate::words::{bytes, counted, idle_parts};

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::IdleMemory,
    suppression: Some("churn"),
    gate: None,
    needs_exact_counts: true,
    find,
};

/// It is a finding if the peak could be lower by this many bytes, and by this share.
const LEAST_BYTES: u64 = 1 << 20;
const LEAST_PERCENT: u64 = 25;
const SITES_SHOWN: usize = 4;

fn find(Facts { evidence, .. }: &Facts) -> Vec<Finding> {
    let Some(usage) = &evidence.snapshot.usage else { return Vec::new() };
    let (peak, idle) = (usage.uses.total_bytes(), usage.uses.idle_bytes());
    if peak.saturating_sub(usage.least_peak_bytes) < LEAST_BYTES.max(peak / 100 * LEAST_PERCENT) {
        return Vec::new();
    }
    let idle_sites = || usage.sites.iter().filter(|row| row.uses.idle_bytes() > 0);
    let by_site = group_by_key(idle_sites().map(|row| (evidence.canonical(row.site), &row.uses)));
    let mut rows: Vec<_> = by_site.into_iter().map(|(site, parts)| (site, sum(&parts))).collect();
    rows.sort_by_key(|(_, uses)| Reverse(uses.idle_bytes()));

    let so_far = if evidence.finished { "" } else { ", going by the uses so far" };
    let headline = format!("{} of the {} at the peak was not in use{so_far}", bytes(idle), bytes(peak));
    let row = |(site, uses): &(u32, Uses)| format!("{}, from {}", idle_parts(uses), evidence.sites.summary(*site));
    let mut details: Vec<_> = rows.iter().take(SITES_SHOWN).map(row).collect();
    if rows.len() > SITES_SHOWN {
        details.push(format!("and memory from {}", counted((rows.len() - SITES_SHOWN) as u64, "more site")));
    }
    let least = bytes(usage.least_peak_bytes);
    details.push(format!("the peak would be {least} if each buffer lived only from its first use to its last"));
    let is_untouched = usage.uses.never_used_bytes > 0 || usage.uses.not_yet_used_bytes > 0;
    details.extend(evidence.lazy_allocation_line().filter(|_| is_untouched));
    let ways = [
        (usage.uses.never_used_again_bytes, "release memory after its last use"),
        (usage.uses.not_yet_used_bytes, "allocate it only just before its first use"),
        (usage.uses.never_used_bytes, "do not allocate what is never used"),
    ];
    let ways: Vec<_> = ways.into_iter().filter(|&(size, _)| size > idle / 20).map(|(_, way)| way).collect();
    let explanation = Explanation::new(headline, details, ways.join("; "));
    let sites = idle_sites().map(|row| row.site).collect();
    vec![Finding { bytes: idle, sites, ..RULE.finding(None, rows.len() as u64, explanation) }]
}

fn sum(parts: &[&Uses]) -> Uses {
    let mut sum = Uses::default();
    for part in parts {
        add(&mut sum.never_used_bytes, part.never_used_bytes);
        add(&mut sum.not_yet_used_bytes, part.not_yet_used_bytes);
        add(&mut sum.never_used_again_bytes, part.never_used_again_bytes);
    }
    sum
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};
    use crate::model::Ending::Exit;

    #[test]
    fn it_takes_a_peak_that_could_be_a_quarter_lower() {
        let run = MadeUpRun::new(Api::OpenCl);
        let site = run.site("clCreateBuffer", 7);
        let uses = Uses { in_use_bytes: 60 * MIB, never_used_again_bytes: 40 * MIB, ..Uses::default() };
        run.set_usage(site, uses.clone(), 76 * MIB);
        assert_eq!(run.findings(FindingKind::IdleMemory, Exit(0)), []);

        run.set_usage(site, uses, 75 * MIB);
        let Finding { bytes, explanation, .. } = run.finding(FindingKind::IdleMemory, Exit(0));
        assert_eq!((bytes, &*explanation.headline), (40 * MIB, "40 MiB of the 100 MiB at the peak was not in use"));
        assert_eq!(explanation.details[0], "40 MiB never used again, from main (app.c:7)");
        assert_eq!(explanation.fix.unwrap(), "release memory after its last use");
    }
}
