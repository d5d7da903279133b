//! Decides whether the objects from one site keep rising in number or size, and measures how fast.
//!
//! The ledger samples each site as the program works, and `clmem_ledger::trend` judges those samples. This file adds
//! what needs symbols or other sites, such as the exceptions for caches and for MEX files.

use std::collections::BTreeSet;

use clmem_ledger::trend::{Rise, SiteProgress, Trend};
use clmem_ledger::{Kind, LEAST_RISES, PastRise};

use super::evidence::Evidence;
use crate::model::Finding;
use crate::words::{bytes, rounded};

/// The verdict on one site as of now.
pub fn trend_of(evidence: &Evidence, site: u32) -> Trend {
    let (history, created) = (evidence.history(site), evidence.gauge(site).objects);
    if evidence.ledger.is_managed(site) || is_a_cache(evidence, site, history.live) && history.live > 0 {
        return Trend::Level;
    }
    let Some(staircase) = history.staircase.as_ref().filter(|staircase| staircase.used > 1) else {
        // Until some work has followed, set-up looks just like a leak.
        let is_fresh =
            history.last_active == evidence.snapshot.work && (created == history.live || history.last_active == 1);
        return if is_fresh { Trend::Unclear } else { Trend::Level };
    };
    let now = SiteProgress { created, last_active: history.last_active, work: end_of_work(evidence, site) };
    match staircase.judge(now, LEAST_RISES) {
        Trend::Rising(rise) if is_a_cache(evidence, site, rise.to.sample.objects) => Trend::Level,
        trend => trend,
    }
}

/// Programs and kernels that nearly all differ are a cache that fills. The count of different ones has a limit, so past
/// some 400 they are growth after all.
pub fn is_a_cache(evidence: &Evidence, site: u32, objects: u64) -> bool {
    let variety = evidence.history(site).variety;
    variety > 1 && 2 * variety > objects
}

/// A MEX file is a program of its own: it has not stopped leaking just because the host went on with other files.
fn end_of_work(evidence: &Evidence, site: u32) -> u64 {
    let Some(file) = evidence.sites.mex_path(site) else { return evidence.snapshot.work };
    let queues = (0..).zip(&evidence.snapshot.histories).filter(|(_, history)| history.last_work > 0);
    let own = queues.filter(|&(queue, _)| evidence.sites.mex_path(queue) == Some(file));
    let latest = own.map(|(_, history)| history.last_work).max();
    // Otherwise it works on a queue that was made elsewhere.
    latest.filter(|&latest| latest >= evidence.history(site).last_active).unwrap_or(evidence.snapshot.work)
}

/// Whether objects that were made once do no harm by lasting until exit. Those of a MEX file never count as harmless,
/// because a leak on every call looks the same if the file was called only once.
pub fn is_harmless(evidence: &Evidence, site: u32, is_all_it_made: bool) -> bool {
    let by_library = evidence.sites.library(site).is_some_and(|library| !library.is_binding());
    evidence.finished && (by_library || is_all_it_made && evidence.sites.mex_path(site).is_none())
}

/// A site's rise, whether it goes on or has been recorded.
#[derive(Clone, Copy)]
pub struct Growth {
    pub site: u32,
    pub rise: Rise,
    pub past: Option<PastRise>,
}

impl Growth {
    pub fn of(evidence: &Evidence, site: u32) -> Option<Growth> {
        let history = evidence.history(site);
        history.staircase.as_ref()?;
        if let Trend::Rising(rise) = trend_of(evidence, site) {
            return Some(Growth { site, rise, past: None });
        }
        let past = history.past_rise.as_deref().copied();
        let past = past.filter(|past| past.is_watched || !is_a_cache(evidence, site, past.rise.to.sample.objects))?;
        Some(Growth { site, rise: past.rise, past: Some(past) })
    }

    /// The objects and bytes of the pile. The last sample was taken before the last objects were made.
    pub fn pile(&self, evidence: &Evidence) -> (u64, u64) {
        let top = self.rise.to.sample;
        let since = if self.past.is_some() { 0 } else { evidence.gauge(self.site).objects.saturating_sub(top.created) };
        let kept = |gain: u64| (since as f64 * gain as f64 / self.rise.gain(|it| it.created).max(1) as f64) as u64;
        let (objects, size) = (self.rise.gain(|it| it.objects), self.rise.gain(|it| it.bytes));
        let more_bytes = if objects == 0 { kept(size) } else { kept(objects).saturating_mul(size / objects) };
        // Where the site's own peak is about that high, it is the exact figure.
        let peak = evidence.gauge(self.site).peak_bytes;
        let is_the_peak = peak.checked_sub(top.bytes).is_some_and(|rest| rest <= more_bytes.saturating_mul(2));
        let all_bytes = if is_the_peak { peak } else { top.bytes.saturating_add(more_bytes) };
        (top.objects.saturating_add(kept(objects)), all_bytes)
    }
}

/// What one step adds.
pub struct Rate {
    pub kind: Kind,
    objects: f64,
    bytes: f64,
    launches: f64,
    is_per_call: bool,
}

/// The rate of the sites that are still rising, if any is.
pub fn rate_of(evidence: &Evidence, sites: &BTreeSet<u32>) -> Option<Rate> {
    let rising = sites.iter().filter_map(|&site| Growth::of(evidence, site)).filter(|growth| growth.past.is_none());
    Rate::of(evidence, &rising.collect::<Vec<_>>())
}

impl Rate {
    /// Sites that read the same may take steps of their own. The steps of the one that rose most often stand for all.
    pub fn of(evidence: &Evidence, sites: &[Growth]) -> Option<Rate> {
        let leader = sites.iter().max_by_key(|growth| growth.rise.steps())?;
        let is_per_call = leader.past.is_some_and(|past| past.is_watched);
        let span = |growth: &Growth| growth.rise.gain(|it| it.work).max(1) as f64;
        let steps = if is_per_call { span(leader) } else { leader.rise.steps().max(1) as f64 };
        let per_step = |field: fn(&clmem_ledger::trend::Sample) -> u64| {
            let alike = sites.iter().filter(|growth| growth.past.is_some() == leader.past.is_some());
            alike.map(|growth| growth.rise.gain(field) as f64 / span(growth)).sum::<f64>() * span(leader) / steps
        };
        Some(Rate {
            kind: evidence.history(leader.site).kind?,
            objects: per_step(|it| it.objects),
            bytes: per_step(|it| it.bytes),
            launches: leader.rise.gain(|it| it.launches) as f64 / steps,
            is_per_call,
        })
    }

    /// `1 buffer (1 MiB) a step, every 2 launches`
    pub fn words(&self) -> String {
        let (count, size) = (rounded(self.objects), bytes(self.bytes.round() as u64));
        let objects = format!("{count} {}{}", self.kind.noun(), if count == "1" { "" } else { "s" });
        let amount = match (count == "0", self.bytes >= 1.0) {
            (true, _) => size,
            (false, true) => format!("{objects} ({size})"),
            (false, false) => objects,
        };
        match rounded(self.launches).as_str() {
            _ if self.is_per_call => format!("{amount} a call"),
            "0" => format!("{amount} a step"),
            "1" => format!("{amount} a step, with each launch"),
            launches => format!("{amount} a step, every {launches} launches"),
        }
    }

    pub fn fill_in(&self, finding: &mut Finding) {
        finding.per_step = Some(self.objects);
        finding.bytes_per_step = Some(self.bytes);
        finding.launches_per_step = Some(self.launches);
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};

    fn rate(run: &MadeUpRun, site: u32) -> Option<String> {
        run.ask(|evidence| rate_of(evidence, &BTreeSet::from([site])).map(|rate| rate.words()))
    }

    #[test]
    fn a_rate_counts_objects_bytes_and_launches_unless_the_site_is_the_managers() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let site = run.steps(40, queue, |_| {
            run.launch(queue);
            [7; 3].map(|line| run.buffer(line, context, MIB))[0].site
        })[0];
        assert_eq!(rate(&run, site).unwrap(), "3 buffers (3 MiB) a step, every 2 launches");
        run.manage(site);
        assert_eq!(rate(&run, site), None);
    }

    #[test]
    fn programs_that_all_differ_are_a_cache_and_no_growth() {
        let (run, context, queue) = MadeUpRun::with_queue();
        let [different, same] =
            run.steps(40, queue, |at| [run.build(7, context, 2 + at, 0.0), run.build(8, context, 1, 0.0)])[0];
        assert_eq!(rate(&run, different.site), None);
        assert_eq!(rate(&run, same.site).unwrap(), "1 program a step, with each launch");
    }
}
