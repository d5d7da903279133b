//! Estimates the time that the program lost by making contexts and building programs again and again.

use std::collections::BTreeSet;

use super::evidence::Evidence;
use crate::model::BuildStats;

pub fn repeated_builds<'e>(evidence: &'e Evidence) -> impl Iterator<Item = &'e BuildStats> {
    evidence.snapshot.builds.iter().filter(|build| build.count > 1 && build.failures == 0 && !build.from_binary)
}

pub fn wasted_on(build: &BuildStats) -> f64 {
    build.seconds - build.first_seconds
}

/// clmem times only the calls that make and release contexts, and builds. The first use of each new context and kernel is
/// slow too, so this share of a run stands for most of it.
const MOST_OF_RUN: f64 = 1.0 / 3.0;
/// Nobody waits for less.
const LEAST_SECONDS: f64 = 0.1;

fn all_waste(evidence: &Evidence) -> f64 {
    let on_sites: f64 = evidence.snapshot.sites.iter().map(|&(_, nanos)| nanos as f64 / 1e9).sum();
    on_sites + repeated_builds(evidence).map(wasted_on).sum::<f64>()
}

/// Whether repeated work took most of the run, and `saving` is a good part of it. Any program pays for its first builds,
/// which take far longer when the driver's cache is cold, so those do not count as part of the run.
pub fn is_most_of_run(evidence: &Evidence, saving: f64) -> bool {
    let first_builds: f64 = evidence.snapshot.builds.iter().map(|build| build.first_seconds).sum();
    let run = (evidence.seconds - first_builds).max(evidence.seconds / 10.0);
    let all = all_waste(evidence).min(evidence.seconds);
    all >= LEAST_SECONDS.max(MOST_OF_RUN * run) && saving >= all / 10.0
}

/// Threads waste their time side by side, so the times that they waste may add up to more than the run. All estimates
/// then shrink alike, to fit into it together.
pub fn saving(evidence: &Evidence, wasted: f64) -> f64 {
    let all = all_waste(evidence);
    if all > evidence.seconds { wasted * evidence.seconds / all } else { wasted }
}

/// A site's time leaves out the making of each device's first context, which any program pays for.
fn wasted_on_contexts(evidence: &Evidence, sites: &BTreeSet<u32>) -> f64 {
    sites.iter().filter_map(|&site| evidence.snapshot.sites.get(site as usize)).map(|it| it.1 as f64 / 1e9).sum()
}

/// The time that these sites spent on further contexts, and on building the same programs again in them.
pub fn saving_with_one_context(evidence: &Evidence, sites: &BTreeSet<u32>) -> f64 {
    let builds = repeated_builds(evidence).filter(|build| sites.contains(&build.context_site));
    saving(evidence, wasted_on_contexts(evidence, sites) + builds.map(wasted_on).sum::<f64>())
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::MadeUpRun;

    #[test]
    fn repeats_are_saved_up_to_the_length_of_the_run() {
        let run = MadeUpRun::new(Api::OpenCl);
        let context = run.context(1);
        let saved = || run.ask(|evidence| saving_with_one_context(evidence, &BTreeSet::from([context.site])));
        run.build(7, context, 1, 2.0);
        run.build(7, context, 2, 2.0);
        assert_eq!(saved(), 0.0);
        run.build(7, context, 1, 2.0);
        run.spend(context.site, 1.0);
        assert_eq!(saved(), 3.0);
        run.spend(context.site, 37.0);
        assert_eq!(saved(), 10.0);
    }
}
