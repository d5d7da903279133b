//! Objects from one site that keep rising while the program works, whatever frees them at exit.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::{Group, in_scope};
use super::piles::Pile;
use super::{Evidence, advice};
use crate::Finding;
use crate::words::{bytes, counted, rounded};
use clmem_ledger::Kind;
use clmem_ledger::trend::{Progress, Rise, Trend};
use clmem_ledger::{LEAST_RISES, PastRise};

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
    let now = Progress { created, last_active: history.last_active, work: end_of_work(evidence, site) };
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

/// A MEX file is a program of its own: it has not stopped leaking just because the session went on with other files.
fn end_of_work(evidence: &Evidence, site: u32) -> u64 {
    let Some(file) = evidence.sites.mex_path(site) else { return evidence.snapshot.work };
    let queues = (0..).zip(&evidence.snapshot.histories).filter(|(_, history)| history.last_work > 0);
    let own = queues.filter(|&(queue, _)| evidence.sites.mex_path(queue) == Some(file));
    let latest = own.map(|(_, history)| history.last_work).max();
    // Otherwise it works on a queue that was made elsewhere.
    latest.filter(|&latest| latest >= evidence.history(site).last_active).unwrap_or(evidence.snapshot.work)
}

/// Whether objects that were made once do no harm by lasting until exit. A MEX file's own may just as well be what each
/// call leaks, seen after a single call.
pub fn is_harmless(evidence: &Evidence, site: u32, is_all_it_made: bool) -> bool {
    let by_library = evidence.sites.get(site).library.as_ref().is_some_and(|library| !library.is_binding());
    evidence.finished && (by_library || is_all_it_made && evidence.sites.mex_path(site).is_none())
}

/// A site's rise, whether it goes on or has been recorded.
#[derive(Clone, Copy)]
struct Grown {
    site: u32,
    rise: Rise,
    past: Option<PastRise>,
}

impl Grown {
    fn of(evidence: &Evidence, site: u32) -> Option<Grown> {
        let history = evidence.history(site);
        history.staircase.as_ref()?;
        if let Trend::Rising(rise) = trend_of(evidence, site) {
            return Some(Grown { site, rise, past: None });
        }
        let past = history.past_rise.as_deref().copied();
        let past = past.filter(|past| past.is_watched || !is_a_cache(evidence, site, past.rise.to.sample.objects))?;
        Some(Grown { site, rise: past.rise, past: Some(past) })
    }

    /// The objects and bytes of the pile. The last sample was taken before the last objects were made.
    fn pile(&self, evidence: &Evidence) -> (u64, u64) {
        let top = self.rise.to.sample;
        let since = if self.past.is_some() { 0 } else { evidence.gauge(self.site).objects.saturating_sub(top.created) };
        let kept = |gain: u64| (since as f64 * gain as f64 / self.rise.gain(|it| it.created).max(1) as f64) as u64;
        let (objects, size) = (self.rise.gain(|it| it.objects), self.rise.gain(|it| it.bytes));
        let more_bytes = if objects == 0 { kept(size) } else { kept(objects).saturating_mul(size / objects) };
        // Where the site's own peak is about that high, it is the exact figure.
        let peak = evidence.gauge(self.site).peak_bytes;
        let is_the_peak = peak.checked_sub(top.bytes).is_some_and(|rest| rest <= more_bytes.saturating_mul(2));
        (
            top.objects.saturating_add(kept(objects)),
            if is_the_peak { peak } else { top.bytes.saturating_add(more_bytes) },
        )
    }
}

/// What one step adds.
pub struct Rate {
    kind: Kind,
    objects: f64,
    bytes: f64,
    launches: f64,
    is_per_call: bool,
}

/// The rate of the sites that are still rising, if any is.
pub fn rate_of(evidence: &Evidence, sites: &BTreeSet<u32>) -> Option<Rate> {
    let rising = sites.iter().filter_map(|&site| Grown::of(evidence, site)).filter(|grown| grown.past.is_none());
    Rate::of(evidence, &rising.collect::<Vec<_>>())
}

impl Rate {
    /// Sites that read the same may take steps of their own. The steps of the one that rose most often stand for all.
    fn of(evidence: &Evidence, sites: &[Grown]) -> Option<Rate> {
        let leader = sites.iter().max_by_key(|grown| grown.rise.steps())?;
        let is_per_call = leader.past.is_some_and(|past| past.is_watched);
        let span = |grown: &Grown| grown.rise.gain(|it| it.work).max(1) as f64;
        let steps = if is_per_call { span(leader) } else { leader.rise.steps().max(1) as f64 };
        let per_step = |field: fn(&clmem_ledger::trend::Sample) -> u64| {
            let alike = sites.iter().filter(|grown| grown.past.is_some() == leader.past.is_some());
            alike.map(|grown| grown.rise.gain(field) as f64 / span(grown)).sum::<f64>() * span(leader) / steps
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

pub fn find(evidence: &Evidence, piles: &[Pile], groups: &[Group]) -> Vec<Finding> {
    // What lies in piled-up contexts rises because they do.
    let mut explained: BTreeSet<u32> = piles.iter().flat_map(|pile| pile.keepers(evidence)).map(|it| it.0).collect();
    let in_piles =
        groups.iter().filter(|group| group.cause.is_some_and(|cause| cause.is_pile) && group.contexts.len() > 1);
    explained.extend(in_piles.map(|group| evidence.twin(group.first.site)));
    if evidence.snapshot.objects.is_empty() {
        let is_piled = |site: u32| piles.iter().any(|pile| !pile.alive.is_empty() && pile.sites.contains(&site));
        let members = (0..).zip(&evidence.snapshot.histories).filter(|(_, history)| is_piled(history.context_site));
        explained.extend(members.map(|(site, _)| evidence.twin(site)));
    }
    // Buffers that wait in clmem's pool still count under the site that last borrowed them.
    let pooled = evidence.snapshot.objects.iter().filter(|object| object.refs == 0 && object.kept > 0);
    let is_lent = |site: &u32| groups.iter().any(|group| group.count >= LEAST_RISES && group.sites.contains(site));
    let pool_sites: BTreeSet<u32> = pooled.map(|object| object.site).collect();
    explained.extend(pool_sites.into_iter().filter(|site| !is_lent(site)).map(|site| evidence.twin(site)));

    let mut by_twin: BTreeMap<u32, Vec<Grown>> = BTreeMap::new();
    for grown in (0..evidence.snapshot.histories.len() as u32).filter_map(|site| Grown::of(evidence, site)) {
        let is_watched = grown.past.is_some_and(|past| past.is_watched);
        let is_a_context = evidence.history(grown.site).kind == Some(Kind::Context);
        // Contexts that are all in use are healthy, and the others have a finding of their own.
        if !explained.contains(&evidence.twin(grown.site)) && (!is_a_context || is_watched && piles.is_empty()) {
            by_twin.entry(evidence.twin(grown.site)).or_default().push(grown);
        }
    }
    let mut findings: Vec<_> = by_twin.values().filter_map(|sites| finding(evidence, sites, groups)).collect();
    findings.sort_by_key(Finding::rank);
    join_companions(evidence, &mut findings);
    findings
}

/// One object of a library may own several handles, as an array owns its buffer and the event that filled it. They rise
/// in step, from the same line of the user's, and the largest of them tells of the others.
fn join_companions(evidence: &Evidence, findings: &mut [Finding]) {
    let source = |finding: &Finding| {
        let site = finding.sites[0];
        evidence.sites.get(site).library.as_ref().map(|library| (&library.name, evidence.sites.place(site)))
    };
    for part in 1..findings.len() {
        let (heads, [part, ..]) = findings.split_at_mut(part) else { continue };
        let is_its_head = |head: &&mut Finding| {
            let pace = head.launches_per_step.zip(part.launches_per_step);
            let is_in_step = pace.is_some_and(|(head, part)| (head - part).abs() <= head / 10.0);
            head.part_of.is_none() && head.object != part.object && is_in_step && source(head) == source(part)
        };
        if let Some(head) =
            heads.iter_mut().find(is_its_head).filter(|_| source(part).is_some() && part.part_of.is_none())
        {
            let noun = evidence.history(part.sites[0]).kind.map_or("object", Kind::noun);
            let line = format!("\n  with them came {}\n  fix: ", counted(part.count, noun));
            head.message = head.message.replacen("\n  fix: ", &line, 1);
            part.part_of = Some(head.sites[0]);
        }
    }
}

fn finding(evidence: &Evidence, sites: &[Grown], groups: &[Group]) -> Option<Finding> {
    let leader = sites.iter().max_by_key(|grown| grown.rise.steps())?;
    let (site, rate) = (leader.site, Rate::of(evidence, sites)?);
    let piles = sites.iter().map(|grown| grown.pile(evidence));
    let (count, size) = piles.fold((0_u64, 0_u64), |sum, it| (sum.0.saturating_add(it.0), sum.1.saturating_add(it.1)));
    let group = groups.iter().filter(|group| group.sites.contains(&site)).max_by_key(|group| group.count);
    let held = group.filter(|group| group.count >= leader.rise.to.sample.objects);
    let (count, size) = match held {
        Some(held) if evidence.finished || held.count <= count + 1 => (held.count, held.bytes),
        _ => (count, size),
    };

    let amount = match held.filter(|held| held.count == count) {
        Some(held) => held.describe(evidence),
        None if size > 0 => format!("{} ({})", counted(count, rate.kind.noun()), bytes(size)),
        None => counted(count, rate.kind.noun()),
    };
    let is_resized = leader.rise.gain(|it| it.objects) == 0;
    let verdict = match held {
        _ if is_resized => format!("kept getting larger{}", evidence.in_mex(site)),
        Some(_) if evidence.finished => format!("leaked{}", evidence.by_mex(site)),
        _ => format!("piled up{}", evidence.in_mex(site)),
    };
    let origin = held.map_or_else(
        || format!("created at {}{}", evidence.sites.summary(site), in_scope(evidence, evidence.history(site).scope)),
        |held| held.origin(evidence),
    );
    let fix = match is_resized {
        true => "each step replaces it with a larger one; check how its size is worked out".to_owned(),
        false => advice::release(evidence, rate.kind, site, count),
    };
    let lines = [
        format!("{amount} {verdict}, growing by {}", rate.words()),
        origin,
        story(evidence, leader, held.is_some()),
        format!("fix: {fix}"),
    ];
    let mut finding = Finding {
        bytes: size,
        sites: sites.iter().map(|grown| grown.site).collect(),
        chain: held.map(|held| held.chain(evidence)).unwrap_or_default(),
        per_second: held.filter(|_| leader.past.is_none()).and_then(Group::per_second),
        part_of: held.and_then(|held| held.cause).map(|cause| cause.site),
        ..Finding::new("growth", Some(rate.kind), count, &lines)
    };
    rate.fill_in(&mut finding);
    Some(finding)
}

/// How long it rose, and what became of it.
fn story(evidence: &Evidence, grown: &Grown, is_held: bool) -> String {
    let (kept, made) = (grown.rise.gain(|it| it.objects), grown.rise.gain(|it| it.created));
    let is_watched = grown.past.is_some_and(|past| past.is_watched);
    let share = match kept {
        1.. if made / kept >= 3 && !is_watched => format!("about 1 in {} made here stayed; ", (made + kept / 2) / kept),
        _ => String::new(),
    };
    let until = match grown.past {
        Some(_) if is_watched => "clmem's watch saw it rise",
        Some(_) => "it rose until its library was unloaded",
        None if evidence.finished => "it rose for as long as the program worked",
        None if is_held => "it is still rising",
        None => "it rose up to the latest work",
    };
    let fate = match (is_held, evidence.finished) {
        (true, true) => ", and was never released",
        (true, false) => "",
        (false, _) if grown.past.is_some() => ", and has been freed since",
        (false, _) => ", and was freed only afterwards",
    };
    format!("{share}{until}{fate}")
}
