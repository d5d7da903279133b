//! `churn`: the program repeats costly work. It makes contexts, builds programs or allocates large short-lived buffers
//! again and again, when it could keep them.

use std::collections::{BTreeMap, BTreeSet};

use clmem_ledger::{Kind, ProgramVariants, Refills, Variation};

use super::rule::{Facts, FindingRule};
use crate::analysis::handles::HandleCount;
use crate::analysis::savings::{is_most_of_run, repeated_builds, saving, saving_with_one_context, wasted_on};
use crate::analysis::{Evidence, POOLABLE_BYTES, advice};
use crate::audience::phrases;
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::{BuildStats, Finding};
use crate::settings::{REUSE_BUFFERS, REUSE_PROGRAMS};
use crate::sums::{SaturatingSum, distinct, group_by_key, largest_sums};
use crate::words::{bytes, counted, printable, seconds};

pub const RULE: FindingRule =
    FindingRule { kind: FindingKind::Churn, suppression: Some("churn"), gate: None, needs_exact_counts: false, find };

const MANY_REPEATS: u64 = 50;
const FEW_REPEATS: u64 = 10;
/// The first time is no waste, so it takes this many for the others to be most of a run.
const FEWEST_REPEATS: u64 = 3;
const NOTICEABLE_SECONDS: f64 = 1.0;
/// A pool helps only where the same memory would serve this many times.
const LEAST_TURNOVER: u64 = 4;
/// A program with a few phases does well to give its pool's memory back between them.
const LEAST_REFILLS: u64 = 20;

fn matters(evidence: &Evidence, sites: impl Iterator<Item = u32>, repeats: u64, wasted: f64) -> bool {
    // A few that were all held together, such as one for each worker, are no repeats.
    let given_back = |site: u32| {
        let history = evidence.history(site);
        let last_ones = history.uses.iter().flat_map(|it| &it.freed).map(|it| it.count).saturating_sum();
        evidence.gauge(site).objects.saturating_sub(history.live).saturating_sub(last_ones)
    };
    let in_turn = repeats.min(sites.map(given_back).saturating_sum().saturating_add(1));
    repeats >= MANY_REPEATS
        || repeats >= FEW_REPEATS && wasted >= NOTICEABLE_SECONDS
        || in_turn >= FEWEST_REPEATS && is_most_of_run(evidence, wasted)
}

fn find(facts: &Facts) -> Vec<Finding> {
    let Facts { evidence, piles, .. } = facts;
    let mut alike_sites: BTreeMap<u32, BTreeSet<u32>> = BTreeMap::new();
    let is_pooled = |site: u32| {
        let made = evidence.sites.get(site);
        made.api().pooled_calls.has(&made.call)
            || evidence.ledger.is_managed(site)
            || evidence.ledger.pool_of(site).is_some()
    };
    for &site in evidence.ranked_sites.iter().filter(|&&site| !is_pooled(site)) {
        alike_sites.entry(evidence.canonical(site)).or_default().insert(site);
    }
    // The finding on a pile has the same cure, and says what it would save.
    let is_piled = |site: &u32| piles.iter().any(|pile| pile.sites.contains(site));
    let of_kind = |kind: Kind| alike_sites.iter().filter(move |&(&site, _)| evidence.history(site).kind == Some(kind));
    let of_contexts = of_kind(Kind::Context).filter(|(_, sites)| !sites.iter().any(is_piled));
    let mut findings: Vec<_> = of_contexts.filter_map(|(_, sites)| contexts(evidence, sites)).collect();

    // Nothing inside a context can be kept for longer than the context itself.
    let repeated: BTreeSet<u32> = findings.iter().flat_map(|finding| &finding.sites).copied().collect();
    let of_buffers = of_kind(Kind::Buffer)
        .filter_map(|(&site, sites)| Some((evidence.history(site).context_site, buffers(evidence, site, sites)?)));
    for (context_site, finding) in of_buffers.chain(builds(evidence)).filter(|(site, _)| !is_piled(site)) {
        // Buffers that pile up behind queued commands have the same cure.
        let backlogs = facts.earlier_of(FindingKind::Backlog).flat_map(|it| &it.sites);
        let in_backlog = backlogs.copied().find(|&site| evidence.canonical(site) == finding.sites[0]);
        findings.push(Finding { part_of: repeated.get(&context_site).copied().or(in_backlog), ..finding });
    }
    findings.extend(variants(evidence));
    let by_pool = group_by_key(evidence.snapshot.refills.iter().map(|row| (row.pool, row)));
    findings.extend(by_pool.values().filter_map(|rows| refills(evidence, rows)));
    findings
}

/// Programs that differ only in a number, each of which has to be compiled by itself.
fn variants(evidence: &Evidence) -> Vec<Finding> {
    let key = |row: &ProgramVariants| (evidence.canonical(row.site), row.variation.line, row.variation.text.clone());
    let finding = |rows: Vec<&ProgramVariants>| {
        let (site, Variation { line, text, first, second }) = (rows[0].site, &rows[0].variation);
        let repeats = rows.iter().map(|row| row.count).saturating_sum();
        let wasted = rows.iter().map(|row| row.nanos).saturating_sum() as f64 / 1e9;
        let place = if *line == 0 { "the options".to_owned() } else { format!("line {line} of the source") };
        let way = "pass the number as a kernel argument and build once".to_owned();
        let headline = format!("{} that differ only in a number", counted(repeats.saturating_add(1), "build"));
        let fix = advice::ways_to_save(evidence, way, false, wasted.min(evidence.seconds));
        let mut finding = churn(evidence, Kind::Program, repeats.saturating_add(1), site, headline, &fix);
        finding.explanation.details.push(printable(&format!("{first} becomes {second} in {place}: {text}")));
        finding.sites = distinct(rows.iter().map(|row| row.site));
        // A program that keeps its variants is usually filling a cache of specialised kernels.
        let is_cache = rows.iter().all(|row| row.beside_first == row.count);
        (repeats >= if is_cache { MANY_REPEATS } else { FEW_REPEATS }).then_some(finding)
    };
    group_by_key(evidence.snapshot.variants.iter().map(|row| (key(row), row)))
        .into_values()
        .filter_map(finding)
        .collect()
}

/// A stream-ordered pool that gives its memory back at each wait, and then needs it again.
fn refills(evidence: &Evidence, rows: &[&Refills]) -> Option<Finding> {
    let sum = |figure: fn(&Refills) -> u64| rows.iter().map(|row| figure(row)).saturating_sum();
    let (count, taken, most) = (sum(|it| it.count), sum(|it| it.bytes), rows.iter().map(|it| it.most_bytes).max()?);
    if count < LEAST_REFILLS || taken / LEAST_TURNOVER < most {
        return None;
    }
    let sites: Vec<u32> = largest_sums(rows.iter().map(|it| (it.site, it.bytes))).map(|(site, _)| site).collect();
    let (site, threshold) = (*sites.first()?, rows.iter().max_by_key(|it| it.count)?.threshold);
    let setting = match evidence.sites.get(site).runtime_call {
        Some(_) => "cudaMemPoolSetAttribute with cudaMemPoolAttrReleaseThreshold",
        None => "cuMemPoolSetAttribute with CU_MEMPOOL_ATTR_RELEASE_THRESHOLD",
    };
    let way = format!("raise the pool's release threshold to {} or more ({setting})", bytes(most));
    let fix = advice::ways_to_save(evidence, way, false, (sum(|it| it.nanos) as f64 / 1e9).min(evidence.seconds));
    let headline = format!("a stream-ordered pool gave its memory back and took it again {count} times");
    let mut finding = churn(evidence, Kind::Buffer, count, site, headline, &fix);
    finding.explanation.details.push(format!(
        "that was {} in all; at each wait, it frees what it holds unused above its release threshold of {}",
        bytes(taken),
        bytes(threshold)
    ));
    (finding.sites, finding.related_sites) =
        sites.into_iter().partition(|&it| evidence.line_of(it) == evidence.line_of(site));
    Some(finding)
}

fn churn(evidence: &Evidence, kind: Kind, count: u64, site: u32, headline: String, fix: &str) -> Finding {
    let details = [format!("at {}", evidence.sites.summary(site))];
    let explanation = Explanation::new(headline + &evidence.by_mex(site), details, fix);
    Finding { sites: vec![site], ..RULE.finding(Some(kind), count, explanation) }
}

fn contexts(evidence: &Evidence, sites: &BTreeSet<u32>) -> Option<Finding> {
    let site = *sites.first()?;
    let count = sites.iter().map(|&site| evidence.gauge(site).objects).saturating_sum();
    let alive = sites.iter().map(|&site| evidence.history(site).live).saturating_sum();
    let saving = saving_with_one_context(evidence, sites);
    if !matters(evidence, sites.iter().copied(), count.saturating_sub(alive.saturating_sub(1)), saving) {
        return None;
    }
    let builds: Vec<_> = repeated_builds(evidence).filter(|build| sites.contains(&build.context_site)).collect();
    let mut headline = format!("{} created", counted(count, "context"));
    let mut way = advice::make_context_once(evidence, site).to_owned();
    if !builds.is_empty() {
        let times = builds.iter().map(|build| build.count).saturating_sum();
        headline += &format!(", and {} built {times} times in them", counted(builds.len() as u64, "source"));
        way += " and keep its programs";
    }
    let fix = advice::ways_to_save(evidence, way, advice::can_share(evidence, site), saving);
    let mut finding = churn(evidence, Kind::Context, count, site, headline, &fix);
    if is_most_of_run(evidence, saving) {
        let (saving, run) = (seconds(saving), seconds(evidence.seconds));
        finding.explanation.details.push(format!("repeating that took at least {saving} of the run's {run}"));
    }
    Some(Finding { sites: sites.iter().copied().collect(), ..finding })
}

/// The findings on repeated builds. Each comes with the site that made the contexts of those builds.
fn builds(evidence: &Evidence) -> Vec<(u32, Finding)> {
    let own = repeated_builds(evidence).filter(|build| !evidence.ledger.is_managed(build.site));
    let by_site = group_by_key(own.map(|build| (evidence.canonical(build.site), build)));
    let finding = |(site, builds): (u32, Vec<&BuildStats>)| {
        let count = builds.iter().map(|build| build.count).saturating_sum();
        let (sources, saving) = (builds.len() as u64, saving(evidence, builds.iter().copied().map(wasted_on).sum()));
        let is_reused = evidence.reuses(REUSE_PROGRAMS);
        // With reuse, repeated builds come from the cache and cost next to nothing.
        let sites = distinct(builds.iter().map(|build| build.site));
        if !matters(evidence, sites.into_iter(), count / sources, saving) || is_reused && saving < NOTICEABLE_SECONDS {
            return None;
        }
        let way = match evidence.sites.library(site) {
            Some(library) => format!("keep the {} object that has the program, and use it again", library.name),
            None => "build once and keep the program".to_owned(),
        };
        let fix = advice::ways_to_save(evidence, way, !is_reused, saving);
        let headline = format!("{} built {count} times", counted(sources, "source"));
        Some((builds[0].context_site, churn(evidence, Kind::Program, count, site, headline, &fix)))
    };
    by_site.into_iter().filter_map(finding).collect()
}

fn buffers(evidence: &Evidence, site: u32, alike_sites: &BTreeSet<u32>) -> Option<Finding> {
    let sum = |figure: &dyn Fn(u32) -> u64| alike_sites.iter().map(|&site| figure(site)).saturating_sum();
    let (brief, created) = (sum(&|site| evidence.gauge(site).brief), sum(&|site| evidence.gauge(site).objects));
    let allocated = sum(&|site| evidence.history(site).allocated_bytes);
    let peak = alike_sites.iter().map(|&site| evidence.gauge(site).peak_bytes).max()?;
    // Several ways to one line may hold their buffers at the same time.
    let peak = peak.max(sum(&|site| evidence.gauge(site).bytes_at_peak));
    let is_large = allocated / created.max(1) >= POOLABLE_BYTES;
    let freeing = |&site: &u32| evidence.gauge(site).brief as f64 * evidence.ledger.release_seconds(site);
    let wasted = alike_sites.iter().map(freeing).sum::<f64>().min(evidence.seconds);
    let is_costly = brief >= FEW_REPEATS && advice::is_worth_saving(evidence, wasted)
        || brief >= FEWEST_REPEATS && is_most_of_run(evidence, wasted);
    // A driver that frees in the background shows no time, so many buffers are a finding without it.
    let is_frequent = brief >= 2 * MANY_REPEATS && !evidence.reuses(REUSE_BUFFERS);
    if !(is_costly || is_frequent) || !is_large || allocated / LEAST_TURNOVER < peak {
        return None;
    }
    let brief_ones = alike_sites.iter().map(|&site| (site, evidence.gauge(site).brief));
    if let Some(handles @ HandleCount { known, .. }) = evidence.handles.owning(brief_ones, false) {
        let headline = format!("{} created and destroyed within a second", handles.words());
        let fix =
            advice::ways_to_save(evidence, format!("create each {} once and reuse it", known.noun), false, wasted);
        return Some(churn(evidence, Kind::Buffer, brief, site, headline, &fix));
    }
    let made = evidence.sites.get(site);
    let how = match (&made.library, made.library.as_ref().and_then(|library| library.row()?.pool_advice)) {
        (_, Some(advice)) => advice.to_owned(),
        (Some(library), None) if !library.is_binding() => {
            format!("keep the {} objects between uses, or hand it the memory that it needs", library.name)
        }
        _ => "keep them between uses".to_owned(),
    };
    let offer = match made.api().pool_advice {
        Some((calls, advice)) if calls.has(&made.call) => format!(", or {advice}"),
        _ if made.api().has_reuse && !evidence.reuses(REUSE_BUFFERS) => {
            format!(", or {}", phrases().turn_on_buffer_reuse)
        }
        _ => String::new(),
    };
    // Drivers allocate at the first use, inside some command, where that time cannot be told from the command's own.
    let saving = match is_costly {
        true => format!(", which would have saved at least the {} that freeing them took", seconds(wasted)),
        false => String::new(),
    };
    let headline = format!("{} created and released within a second", counted(brief, "buffer"));
    let fix = format!("{how}{offer}{saving}; about {} would serve", bytes(peak));
    Some(churn(evidence, Kind::Buffer, brief, site, headline, &fix))
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpObject, MadeUpRun};
    use crate::model::Ending::Exit;

    fn churn_in(api: Api, times: u64, step: impl Fn(&MadeUpRun, MadeUpObject) -> MadeUpObject) -> Vec<Finding> {
        let run = MadeUpRun::new(api);
        let context = run.context(1);
        (0..times).for_each(|_| run.release(step(&run, context)));
        run.findings(FindingKind::Churn, Exit(0))
    }

    #[test]
    fn fifty_contexts_are_churn() {
        let contexts = |times| churn_in(Api::OpenCl, times, |run, _| run.context(5));
        let expected = "50 contexts created\n  at main (app.c:5)\n  fix: make the context once (static)";
        assert_eq!(contexts(50)[0].explanation.message(), expected);
        assert_eq!(contexts(49), []);
    }

    #[test]
    fn ten_builds_are_churn_if_they_waste_a_second() {
        let builds = |seconds| churn_in(Api::OpenCl, 10, |run, context| run.build(5, context, 1, seconds));
        let Explanation { headline, fix, .. } = builds(0.5).remove(0).explanation;
        assert_eq!(headline, "1 source built 10 times");
        assert_eq!(
            fix.unwrap(),
            "build once and keep the program, or run with --reuse, which would have saved about 4.5 s"
        );
        assert_eq!(builds(0.1), []);
    }

    #[test]
    fn large_brief_buffers_get_the_pool_of_their_api() {
        let buffers = |api, times, size| churn_in(api, times, |run, context| run.buffer(5, context, size));
        for (api, pool) in
            [(Api::OpenCl, "run with --reuse=buffers"), (Api::Cuda, "take them from a pool, as cudaMallocAsync does")]
        {
            let fix = buffers(api, 100, MIB).remove(0).explanation.fix;
            assert_eq!(fix.unwrap(), format!("keep them between uses, or {pool}; about 1 MiB would serve"));
        }
        assert_eq!(buffers(Api::OpenCl, 99, MIB), []);
        assert_eq!(buffers(Api::OpenCl, 100, MIB - 1), []);
        let from_a_pool =
            |run: &MadeUpRun, context| run.make(Kind::Buffer, run.site("cuMemAllocAsync", 5), context, MIB);
        assert_eq!(churn_in(Api::Cuda, 100, from_a_pool), []);
    }

    #[test]
    fn a_pool_that_is_refilled_twenty_times_is_churn_unless_that_is_little_of_it() {
        let refilled = |count, most_bytes| {
            let run = MadeUpRun::new(Api::Cuda);
            let (site, bytes, nanos) = (run.site("cuMemAllocAsync", 5), count * MIB, 1_000_000_000);
            run.ask(|it| {
                it.ledger.add_refills(Refills { pool: 1, site, threshold: 0, count, bytes, nanos, most_bytes })
            });
            run.findings(FindingKind::Churn, Exit(0))
        };
        let Explanation { headline, fix, .. } = refilled(20, MIB).remove(0).explanation;
        assert_eq!(headline, "a stream-ordered pool gave its memory back and took it again 20 times");
        assert!(fix.unwrap().starts_with("raise the pool's release threshold to 1 MiB or more (cuMemPoolSetAttribute"));
        assert_eq!((refilled(19, MIB), refilled(20, 6 * MIB)), (vec![], vec![]));
    }

    #[test]
    fn variants_are_churn_unless_they_fill_a_cache() {
        let variants = |is_first_kept| {
            let run = MadeUpRun::new(Api::OpenCl);
            (0..10).for_each(|_| run.build_variant(run.site("clBuildProgram", 5), is_first_kept));
            run.findings(FindingKind::Churn, Exit(0))
        };
        let Explanation { headline, details, .. } = variants(false).remove(0).explanation;
        assert_eq!(headline, "11 builds that differ only in a number");
        assert_eq!(details[1], "1 becomes 2 in line 3 of the source: n = 1;");
        assert_eq!(variants(true), []);
    }

    #[test]
    fn a_few_contexts_are_churn_if_they_take_most_of_the_run() {
        let calls = |times, seconds_each: f64| {
            let run = MadeUpRun::new(Api::OpenCl);
            for _ in 0..times {
                let context = run.used_context();
                run.spend(context.site, seconds_each / 2.0);
                [run.build(5, context, 1, seconds_each / 2.0), context].into_iter().for_each(|it| run.release(it));
            }
            run.findings(FindingKind::Churn, Exit(0))
        };
        let Explanation { headline, details, fix, .. } = calls(3, 3.0).remove(0).explanation;
        assert_eq!(headline, "3 contexts created, and 1 source built 3 times in them");
        assert_eq!(details[1], "repeating that took at least 7.5 s of the run's 10 s");
        assert!(fix.unwrap().ends_with("or run with --reuse, which would have saved about 7.5 s"));
        assert_eq!(calls(9, 0.3), []);
        assert_eq!(calls(1, 9.0), []);
    }
}
