//! Work that is done again and again: contexts, builds and large short-lived buffers.

use std::collections::BTreeMap;

use super::Evidence;
use crate::Kind;
use crate::live::Gauge;
use crate::report::Finding;
use crate::settings::{REUSE_CONTEXTS, REUSE_PROGRAMS};
use crate::words::{bytes, counted, seconds};

const MANY_REPEATS: u64 = 50;
const FEW_REPEATS: u64 = 10;
const NOTICEABLE_SECONDS: f64 = 1.0;
/// Smaller buffers come from the driver's own free lists, and a pool gains little.
const POOLABLE_BYTES: u64 = 1 << 20;

fn matters(repeats: u64, wasted: f64) -> bool {
    repeats >= MANY_REPEATS || (repeats >= FEW_REPEATS && wasted >= NOTICEABLE_SECONDS)
}

pub fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut by_site: BTreeMap<u32, (Gauge, u64)> = BTreeMap::new();
    for (id, (gauge, nanos)) in (0..).zip(&evidence.snapshot.sites) {
        let (sum, total_nanos) = by_site.entry(evidence.twin(id)).or_default();
        sum.objects = sum.objects.saturating_add(gauge.objects);
        sum.brief = sum.brief.saturating_add(gauge.brief);
        sum.peak_bytes = sum.peak_bytes.max(gauge.peak_bytes);
        *total_nanos = total_nanos.saturating_add(*nanos);
    }
    let from_site = |(&site, (gauge, nanos)): (&u32, &(Gauge, u64))| match evidence.sites.get(site).call.as_str() {
        "clCreateContext" | "clCreateContextFromType" => contexts(evidence, site, gauge.objects, *nanos),
        call if call.starts_with("clCreateBuffer") => buffers(evidence, site, gauge),
        _ => None,
    };
    let is_programs_own = |finding: &Finding| !finding.sites.iter().any(|&site| evidence.ledger.is_managed(site));
    by_site.iter().filter_map(from_site).chain(builds(evidence)).filter(is_programs_own).collect()
}

fn churn(evidence: &Evidence, kind: Kind, count: u64, site: u32, headline: String, fix: &str) -> Finding {
    let lines =
        [headline + &evidence.by_mex(site), format!("at {}", evidence.sites.summary(site)), format!("fix: {fix}")];
    Finding { sites: vec![site], ..Finding::new("churn", Some(kind), count, &lines) }
}

/// `nanos` leaves out each device's first context, which any program pays for.
fn contexts(evidence: &Evidence, site: u32, count: u64, nanos: u64) -> Option<Finding> {
    let wasted = nanos as f64 / 1e9;
    let fix = format!(
        "create the context once{}, which would save about {}",
        evidence.or_reuse(REUSE_CONTEXTS),
        seconds(wasted)
    );
    matters(count, wasted)
        .then(|| churn(evidence, Kind::Context, count, site, format!("{} created", counted(count, "context")), &fix))
}

fn builds(evidence: &Evidence) -> impl Iterator<Item = Finding> {
    // Builds, different programs and the seconds spent on repeats.
    let mut by_site: BTreeMap<u32, (u64, u64, f64)> = BTreeMap::new();
    for build in
        evidence.snapshot.builds.iter().filter(|build| build.count > 1 && build.failures == 0 && !build.from_binary)
    {
        let (count, programs, wasted) = by_site.entry(evidence.twin(build.site)).or_default();
        *count = count.saturating_add(build.count);
        *programs += 1;
        *wasted += build.seconds - build.first_seconds;
    }
    // Builds that reuse serves are many, but cost next to nothing.
    let is_cheap = |wasted: f64| evidence.reuses(REUSE_PROGRAMS) && wasted < NOTICEABLE_SECONDS;
    let worth_telling = by_site
        .into_iter()
        .filter(move |&(_, (count, programs, wasted))| matters(count / programs, wasted) && !is_cheap(wasted));
    worth_telling.map(|(site, (count, programs, wasted))| {
        let headline = format!("{} built {count} times", counted(programs, "source"));
        let fix = format!(
            "build once and keep the program{}, which would save about {}",
            evidence.or_reuse(REUSE_PROGRAMS),
            seconds(wasted)
        );
        churn(evidence, Kind::Program, count, site, headline, &fix)
    })
}

fn buffers(evidence: &Evidence, site: u32, gauge: &Gauge) -> Option<Finding> {
    (gauge.brief >= 2 * MANY_REPEATS && gauge.peak_bytes >= POOLABLE_BYTES).then(|| {
        let headline = format!("{} created and released within a second", counted(gauge.brief, "buffer"));
        let fix =
            format!("keep them between uses, or take them from a pool; about {} would serve", bytes(gauge.peak_bytes));
        churn(evidence, Kind::Buffer, gauge.brief, site, headline, &fix)
    })
}
