//! Explains a call that failed for lack of memory or resources.

use clmem_ledger::{Api, DeviceState, Kind, Ledger, Object, Snapshot};

use crate::analysis::lingering::Delay;
use crate::analysis::{Evidence, views};
use crate::audience::phrases;
use crate::explanation::{Explanation, indented};
use crate::finding_kind::FindingKind;
use crate::findings;
use crate::job::Launch;
use crate::known::KnownApi;
use crate::model::{Finding, OutOfMemory};
use crate::sites::Sites;
use crate::sums::{SaturatingSum, largest_sums, sum_by_key};
use crate::symbols::Symbols;
use crate::words::{bytes, counted, driver_sentence, printable};
use crate::{breakdown, library_pools};

const ROWS: usize = 5;

pub struct Failure<'a> {
    pub api: Api,
    pub error: &'a str,
    pub site: u32,
    pub device: Option<u8>,
    pub requested_bytes: Option<u64>,
    /// The `--limit`, if that is what refused the call.
    pub limit: Option<u64>,
    pub seconds: f64,
    /// The pid and the bytes of each other process on the device, where its driver tells.
    pub neighbours: &'a [(u32, u64)],
}

/// Another process on the device.
struct Neighbour {
    launch: Launch,
    bytes: u64,
    is_in_job: bool,
}

/// What the conclusion is drawn from.
struct Holdings<'a> {
    /// What this process has requested, and the driver has not freed.
    bytes: u64,
    leaked_contexts: u64,
    /// The user's line at which most has piled up.
    pile: Option<&'a str>,
    rank: Option<u32>,
    /// It is a library's pool that has failed, and not the driver.
    is_in_pool: bool,
    neighbours: &'a [Neighbour],
}

/// How a post-mortem ends.
enum Conclusion {
    Fix(String),
    /// The figures do not show that the device is full. This says where else to look.
    Doubt(&'static str),
}

pub fn post_mortem(ledger: &Ledger, snapshot: Snapshot, symbols: &mut Symbols, failure: &Failure) -> OutOfMemory {
    let pinned_caches = findings::fragmentation::note(ledger, &snapshot, failure.requested_bytes.unwrap_or(u64::MAX));
    let snapshot = &Snapshot { pinned_caches, ..snapshot };
    let mut evidence = Evidence::new(ledger, snapshot, symbols, false, failure.seconds);
    evidence.sites.mark_names();
    // Some calls name no queue or context; then the fullest device is the likely one.
    let fullest = || (1..snapshot.devices.len()).max_by_key(|&at| snapshot.devices[at].gauge.live_bytes);
    let device_id = failure.device.map(usize::from).filter(|&device| device != 0).or_else(fullest);
    let device = device_id.and_then(|at| snapshot.devices.get(at));
    let (live_bytes, peak_bytes) = match device {
        Some(device) => (device.gauge.live_bytes, device.gauge.peak_bytes),
        None => (snapshot.stats.live_bytes, snapshot.stats.peak_bytes),
    };

    let opening = opening(ledger, symbols, failure, device_id, live_bytes, peak_bytes);
    let Explanation { headline, details: mut lines, .. } = opening.explanation.clone();
    lines.extend(device.into_iter().flat_map(|device| device_lines(device, failure)));
    let (own, neighbours) = neighbours(failure);
    for (title, is_in_job) in
        [("the rest of this job on this device:", true), ("other processes on this device:", false)]
    {
        lines.extend(titled(title, neighbour_rows(neighbours.iter().filter(|it| it.is_in_job == is_in_job))));
    }
    let lingering = || snapshot.lingering.iter().filter(|it| device_id.is_none_or(|id| id == usize::from(it.device)));
    let queued = lingering().map(|object| object.bytes).saturating_sum();
    let largest = largest_sums(lingering().map(|it| ((evidence.canonical(it.site), it.blocker), it.bytes))).next();
    let delay = largest.map(|((site, behind), size)| {
        let delay = Delay::of(&evidence, behind);
        lines.push(format!("{} more is released but not yet freed:", bytes(queued)));
        lines.push(indented(format!("{} from {}", bytes(size), evidence.sites.summary(site))));
        lines.push(indented(delay.line(&evidence)));
        delay
    });
    if let Some(device) = device {
        let (rows, summary_of) = (breakdown::rows(ledger, snapshot, device), |site| Some(evidence.sites.summary(site)));
        lines.extend(breakdown::table(&rows, &device.info.name, &device.driver, summary_of));
    }
    lines.extend(
        library_pools::rows(ledger, snapshot)
            .iter()
            .map(|pool| format!("pool \"{}\": {}", printable(&pool.name), pool.now())),
    );
    lines.extend(titled("largest holders:", largest_holders(&evidence)));
    let deferrer = evidence.ranked_sites.first().and_then(|&site| evidence.sites.get(site).keeper);
    lines.extend(deferrer.filter(|it| it.most_deferred.is_some()).map(|it| format!("note: {}", it.fix)));
    let findings = findings::find(&evidence);
    let is_alive = |finding: &&Finding| finding.sites.iter().any(|&site| evidence.history(site).live > 0);
    let of_kind = |kind: FindingKind| findings.iter().filter(move |finding| finding.kind == kind).filter(is_alive);
    let lines_of = |kind| of_kind(kind).take(2).flat_map(|finding| finding.explanation.lines());
    lines.extend(titled("fragmentation:", lines_of(FindingKind::Fragmentation).collect()));
    lines.extend(titled("still growing:", lines_of(FindingKind::Growth).collect()));
    lines.extend(titled("leaked contexts:", lines_of(FindingKind::LeakedContext).collect()));
    let pile = findings.iter().filter(is_alive).filter(|it| it.is_piling_up()).max_by_key(|it| it.bytes);
    let holdings = Holdings {
        bytes: live_bytes.saturating_add(queued),
        leaked_contexts: of_kind(FindingKind::LeakedContext).map(|finding| finding.count).sum(),
        // A pile that is a small part of what this process holds has not filled the device.
        pile: pile.filter(|it| it.bytes >= live_bytes / 2).map(|it| evidence.sites.place(it.sites[0])),
        rank: own.rank,
        is_in_pool: ledger.pool_of(failure.site).is_some(),
        neighbours: &neighbours,
    };
    let recent = snapshot.recent.iter().rev().take(ROWS);
    let recent = recent.map(|made| {
        format!("{} ({}) at {}", made.kind.name(made.serial), bytes(made.bytes), evidence.sites.summary(made.site))
    });
    lines.extend(titled("last allocations, newest first:", recent.collect()));
    // Released memory does not count against a limit, and is to blame only if it is more than what was asked for.
    let is_decisive = failure.limit.is_none() && queued > live_bytes.max(failure.requested_bytes.unwrap_or(0));
    let conclusion = match delay.filter(|_| is_decisive) {
        Some(delay) => Conclusion::Fix(format!("most of the memory has been released already; {}", delay.fix())),
        None if let Some(fix) = of_kind(FindingKind::Fragmentation).find_map(|it| it.explanation.fix.as_ref()) => {
            Conclusion::Fix(fix.clone())
        }
        None => conclusion(failure, device, &holdings),
    };
    let fix = match conclusion {
        Conclusion::Fix(fix) => Some(fix),
        Conclusion::Doubt(doubt) => {
            lines.push(doubt.to_owned());
            None
        }
    };
    opening.explained_by(Explanation { headline, details: lines, fix, postscript: Vec::new() })
}

/// Gives only the call and the totals, and so takes the same time however much is alive.
pub fn brief_post_mortem(ledger: &Ledger, symbols: &mut Symbols, failure: &Failure) -> OutOfMemory {
    let stats = ledger.stats();
    opening(ledger, symbols, failure, failure.device.map(usize::from), stats.live_bytes, stats.peak_bytes)
}

fn opening(
    ledger: &Ledger,
    symbols: &mut Symbols,
    failure: &Failure,
    device: Option<usize>,
    live_bytes: u64,
    peak_bytes: u64,
) -> OutOfMemory {
    let mut sites = Sites::resolve(ledger, symbols, [failure.site]);
    sites.mark_names();
    let site = sites.get(failure.site);
    let request = failure.requested_bytes.map(|size| format!(", asking for {}", bytes(size))).unwrap_or_default();
    let failed = site.pool.as_ref().map_or(site.call.clone(), |it| format!("pool \"{}\"", printable(&it.pool)));
    let headline = format!("{failed} failed with {}{request}", failure.error);
    let details = vec![
        format!("at {}", sites.summary(failure.site)),
        format!("{} live, peak {}", bytes(live_bytes), bytes(peak_bytes)),
    ];
    OutOfMemory {
        call: failed,
        error: failure.error.to_owned(),
        site: failure.site,
        device: device.map(|at| at as u32),
        seconds: failure.seconds,
        requested_bytes: failure.requested_bytes,
        limit_bytes: failure.limit,
        live_bytes,
        peak_bytes,
        ..OutOfMemory::default()
    }
    .explained_by(Explanation { headline, details, ..Explanation::default() })
}

fn titled(title: &str, rows: Vec<String>) -> impl Iterator<Item = String> {
    let title = (!rows.is_empty()).then(|| title.to_owned());
    title.into_iter().chain(rows.into_iter().map(indented))
}

/// This process, and the others on the device with the largest first.
fn neighbours(failure: &Failure) -> (Launch, Vec<Neighbour>) {
    let own = Launch::of(std::process::id());
    let neighbour = |(pid, bytes): (u32, u64)| {
        let launch = Launch::of(pid);
        Neighbour { is_in_job: launch.is_in_job_of(&own), launch, bytes }
    };
    let neighbours = largest_sums(failure.neighbours.iter().copied()).map(neighbour).collect();
    (own, neighbours)
}

fn neighbour_rows<'n>(neighbours: impl Iterator<Item = &'n Neighbour>) -> Vec<String> {
    let row = |Neighbour { launch: Launch { pid, rank, .. }, bytes: size, .. }: &Neighbour| match rank {
        Some(rank) => format!("{} in rank {rank} (pid {pid})", bytes(*size)),
        None => format!("{} in pid {pid}", bytes(*size)),
    };
    neighbours.take(ROWS).map(row).collect()
}

fn device_lines(device: &DeviceState, failure: &Failure) -> impl Iterator<Item = String> + use<> {
    let (total, each) = (bytes(device.info.global_bytes), bytes(device.info.max_allocation_bytes));
    let each = if KnownApi::of(failure.api).limits_one_buffer {
        format!(", and allows {each} in one buffer")
    } else {
        String::new()
    };
    let limits = format!("{} has {total}{each}", printable(&device.info.name));
    [limits].into_iter().chain(driver_sentence(&device.driver))
}

fn largest_holders(evidence: &Evidence) -> Vec<String> {
    let objects = || evidence.snapshot.objects.iter().filter(|object| object.bytes > 0);
    // A released buffer is a row of its own, with the site of the views that keep it alive.
    let view_site =
        |object: &Object| (object.refs + object.kept == 0).then(|| evidence.history(object.site).pinning.view_site);
    let holder =
        |object: &Object| (evidence.sites.summary(evidence.canonical(object.site)), object.kind, view_site(object));
    let counts = sum_by_key(objects().map(|object| (holder(object), 1)));
    let rows = |(key @ (site, kind, view_site), held): ((&str, Kind, Option<u32>), u64)| {
        let pinned = view_site.map(|views| {
            format!(
                "  released, but kept alive by {}s from {}",
                views::noun(evidence, views),
                evidence.sites.summary(views)
            )
        });
        [format!("{} in {} from {site}", bytes(held), counted(counts[&key], kind.noun()))].into_iter().chain(pinned)
    };
    largest_sums(objects().map(|object| (holder(object), object.bytes))).take(ROWS).flat_map(rows).collect()
}

fn conclusion(failure: &Failure, device: Option<&DeviceState>, holdings: &Holdings) -> Conclusion {
    let Holdings { bytes: held, leaked_contexts, neighbours, .. } = *holdings;
    let fix = |fix: &str| Conclusion::Fix(fix.to_owned());
    if let Some(limit) = failure.limit {
        let way = match device.is_some_and(|device| device.info.global_bytes > limit) {
            _ if failure.requested_bytes <= Some(limit) => "free some of the above, or raise the limit",
            true => "the request alone is too large; if the program sizes itself from the device, use --device-size",
            false => "the request alone is too large",
        };
        return Conclusion::Fix(format!("this would exceed the {} of {}; {way}", phrases().limit, bytes(limit)));
    }
    let Some(DeviceState { info, driver, .. }) = device.filter(|device| device.info.global_bytes > 0) else {
        return Conclusion::Doubt("clmem saw no device in use, so the cause is probably something else");
    };
    let (api, request) = (KnownApi::of(failure.api), failure.requested_bytes.unwrap_or(0));
    if !api.limits_one_buffer && request > info.global_bytes {
        return fix("the request is larger than the whole device; check how its size is worked out");
    }
    if api.limits_one_buffer && request > info.max_allocation_bytes {
        return fix("the request is larger than one buffer may be on this device; split it");
    }
    let half = info.global_bytes / 2;
    let needed = held.max(driver.used_bytes.unwrap_or(0)).saturating_add(request);
    let is_full = needed >= half;
    let in_job = neighbours.iter().filter(|it| it.is_in_job).map(|it| it.bytes).saturating_sum();
    let (own, others) = (held.max(driver.process_bytes.unwrap_or(0)), driver.other_processes_bytes.unwrap_or(0));
    if others >= half && neighbours.is_empty() && holdings.rank.is_some() {
        fix("other processes hold most of this device, and may be ranks of this job; merge the job's reports to see")
    } else if others.saturating_sub(in_job) >= half {
        fix("other processes hold most of this device; stop them, or use another")
    } else if in_job > own / 2 && own.saturating_add(in_job).saturating_add(request) >= half {
        Conclusion::Fix(share_less(holdings, own.saturating_add(in_job)))
    } else if holdings.is_in_pool && needed < info.global_bytes - info.global_bytes / 8 {
        fix(
            "the device has room, so the pool has reached a limit of its own; free the largest holders sooner, or raise that",
        )
    } else if is_full && leaked_contexts > 0 {
        fix("free the leaked contexts first, then the largest holders")
    } else if is_full {
        fix("the device is full; free the largest holders sooner, or make the problem smaller")
    } else if leaked_contexts > 0 && driver.used_bytes.is_none() {
        // Only the driver knows how much memory the contexts themselves take, and it has not said.
        Conclusion::Doubt(
            "buffers are far below the limit, but on a GPU each leaked context can take hundreds of MiB; free those first",
        )
    } else {
        Conclusion::Doubt(api.other_shortages)
    }
}

/// The fix for a device of which the processes of this job hold `together`.
fn share_less(Holdings { pile, rank, neighbours, .. }: &Holdings, together: u64) -> String {
    let count = 1 + neighbours.iter().filter(|it| it.is_in_job).count();
    let (one, many) = if rank.is_some() { ("rank", "ranks") } else { ("process", "processes") };
    let way = match pile {
        Some(place) => format!("this one piles memory up at {place}, so mend that, for every {one} that runs it"),
        None => format!("put fewer {many} on each device, or have each hold less"),
    };
    format!("{count} {many} of this job fill the device together, with {}; {way}", bytes(together))
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};

    #[test]
    fn the_conclusion_follows_the_limits_of_the_api() {
        let told = |api, size| MadeUpRun::new(api).run_out_of_memory(7, size * MIB).explanation;
        assert!(told(Api::OpenCl, 300).fix.unwrap().starts_with("the request is larger than one buffer may be"));
        assert!(told(Api::Cuda, 600).fix.unwrap().starts_with("the device is full"));
        assert!(told(Api::Cuda, 2000).fix.unwrap().starts_with("the request is larger than the whole device"));
        let Explanation { details, fix, .. } = told(Api::Cuda, 300);
        assert_eq!((fix, details.last().unwrap().ends_with("`ulimit -v`")), (None, true));
    }

    #[test]
    fn what_is_still_growing_is_quoted_with_its_fix() {
        let (run, context, queue) = MadeUpRun::with_queue();
        run.steps(40, queue, |_| run.buffer(7, context, 20 * MIB));
        let Explanation { details, fix, .. } = run.run_out_of_memory(7, 20 * MIB).explanation;
        let quoted: Vec<_> = details.iter().skip_while(|line| *line != "still growing:").collect();
        assert!(quoted[1].starts_with("  40 buffers (800 MiB) piled up"), "{quoted:?}");
        assert_eq!(quoted[5], "    fix: call clReleaseMemObject when you are done with each");
        assert!(fix.unwrap().starts_with("the device is full"));
    }
}
