//! The `idle-memory` finding on a framework's pool that has cached far more than it ever lent at one time.

use clmem_ledger::{Kind, SeenPool};

use super::rule::FindingRule;
use crate::analysis::Evidence;
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::known::KnownPool;
use crate::model::Finding;
use crate::sums::largest_sums;
use crate::words::{bytes, counted};

const LEAST_BYTES: u64 = 256 << 20;
const LEAST_RATIO: u64 = 4;

pub fn find(evidence: &Evidence, rule: &FindingRule) -> Vec<Finding> {
    let finding = |SeenPool { name, most_in_use_bytes: in_use, .. }: SeenPool| {
        let known = KnownPool::named(&name)?;
        let is_cache = |&site: &u32| evidence.ledger.pool_of(site).is_some_and(|it| it.is_cache && it.pool == name);
        let site = evidence.ranked_sites.iter().copied().find(is_cache)?;
        let cached =
            Some(evidence.gauge(site).peak_bytes).filter(|&it| it >= LEAST_BYTES && it / LEAST_RATIO >= in_use)?;
        let headline =
            format!("{name}'s pool cached {}, and never had more than {} in use", bytes(cached), bytes(in_use));
        let streams = busiest_line_of_streams(evidence).filter(|_| known.caches_for_each_stream);
        let (cause, way) = match streams {
            Some((site, count)) => {
                let made = format!("{} were made at {}", counted(count, "stream"), evidence.sites.summary(site));
                (format!("it caches for each stream apart, and {made}"), "reuse a few streams")
            }
            None => ("a cached block serves only requests that fit it".to_owned(), "ask for fewer different sizes"),
        };
        let explanation = Explanation::new(headline, [cause], format!("{way}, or call {}", known.purge_call?));
        let related_sites = streams.iter().map(|it| it.0).collect();
        Some(Finding {
            bytes: cached,
            sites: vec![site],
            related_sites,
            ..rule.finding(Some(Kind::Buffer), 1, explanation)
        })
    };
    evidence.ledger.seen_pools().into_iter().filter(|it| it.taken > 0).filter_map(finding).collect()
}

/// The streams for which a pool caches have the same cause and the same fix as its cache.
pub fn take_in_streams(findings: &mut [Finding]) {
    let is_of_pool = |it: &&Finding| it.kind == FindingKind::IdleMemory && !it.related_sites.is_empty();
    let caches = Vec::from_iter(findings.iter().filter(is_of_pool).map(|it| (it.related_sites[0], it.sites[0])));
    for finding in findings.iter_mut().filter(|it| it.object == Kind::Stream.key()) {
        let cache = caches.iter().find(|(streams, _)| finding.sites.contains(streams));
        finding.part_of = cache.map(|it| it.1).or(finding.part_of);
    }
}

/// The site that has made most streams, and their number, if that could explain the cache.
fn busiest_line_of_streams(evidence: &Evidence) -> Option<(u32, u64)> {
    let of_streams = evidence.ranked_sites.iter().filter(|&&site| evidence.history(site).kind == Some(Kind::Stream));
    let made = of_streams.map(|&site| (evidence.canonical(site), evidence.gauge(site).objects));
    largest_sums(made).next().filter(|&(_, count)| count >= LEAST_RATIO)
}
