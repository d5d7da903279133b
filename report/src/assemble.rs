//! Makes the report from a snapshot of the ledger.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use clmem_ledger::{self as live, Attachment, Kind, Ledger, Marks, Snapshot};
use clmem_os::command::SIGABRT;

use crate::analysis::failures::{self, FailureGroup};
use crate::analysis::lines::may_have_grown;
use crate::analysis::{Evidence, label_of, state_of};
use crate::counters::NamedCounters;
use crate::known::POOLS;
use crate::mention::{fill_in, in_lines};
use crate::model::*;
use crate::sites::SiteNames;
use crate::sums::{SaturatingSum, group_by_key, sum_by_key, truncate};
use crate::symbols::Symbols;
use crate::{bands, breakdown, findings, library_pools};

/// `seconds` is the time since the ledger started.
pub fn assemble(ledger: &Ledger, snapshot: Snapshot, symbols: &mut Symbols, ending: Ending, seconds: f64) -> Report {
    // A process that was cut short never had the chance to release what it held.
    let finished = matches!(ending, Ending::Exit(_)) || (snapshot.exited && !matches!(ending, Ending::Signal(_)));
    let mut evidence = Evidence::new(ledger, &snapshot, symbols, finished, seconds);
    evidence.is_over |= ending != Ending::Running;
    evidence.was_aborted = ending == Ending::Signal(SIGABRT);
    evidence.sites.mark_names();
    let (mut findings, mut doubts) = findings::find_with_doubts(&evidence);
    let mut failed_calls: Vec<_> =
        failures::gather(&evidence).iter().map(|it| failed_call_row(&evidence, it)).collect();
    evidence.sites.unmark_names();
    fill_in(&mut doubts, |_| None);
    // After a bad end, nobody can say that the program got over its last failure.
    let is_healthy = matches!(ending, Ending::Exit(0) | Ending::Running) || (ending == Ending::Gone && finished);
    if !is_healthy {
        findings.iter_mut().for_each(|finding| finding.recovered = false);
        findings.sort_by_key(Finding::rank);
    }
    let mut omitted = Omitted { findings: truncate(&mut findings, MAX_ROWS), ..Omitted::default() };

    let mut builds = snapshot.builds.clone();
    builds.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    omitted.builds = truncate(&mut builds, MAX_ROWS);
    let contexts = context_rows(&evidence, &mut omitted);
    let objects = object_rows(&evidence, &mut omitted);
    let mut not_yet_freed: Vec<_> = snapshot.lingering.iter().map(not_yet_freed_row).collect();
    not_yet_freed.sort_by_key(|row| Reverse(row.bytes));
    not_yet_freed.truncate(MAX_ROWS);
    omitted.failed_calls = truncate(&mut failed_calls, MAX_ROWS);

    let (bands, devices) = (bands::of(&evidence, &findings), device_rows(ledger, &snapshot));
    let named = findings.iter().flat_map(|finding| finding.sites.iter().chain(&finding.related_sites).copied());
    let named = named
        .chain(builds.iter().map(|row| row.site))
        .chain(failed_calls.iter().map(|row| row.site))
        .chain(snapshot.usage.iter().flat_map(|usage| &usage.sites).map(|row| row.site))
        .chain(contexts.iter().map(|row| row.site))
        .chain(devices.iter().flat_map(|it| &it.breakdown).filter_map(|row| row.site))
        .chain(objects.iter().map(|row| row.site))
        .chain(bands.iter().flat_map(|band| band.sites.iter().copied()))
        .chain(not_yet_freed.iter().map(|row| row.site));
    let sites = site_rows(&evidence, named.collect(), &mut omitted);
    let mut shortages = OutOfMemory::first_and_last(&snapshot.failures);
    let names = SiteNames::of(&evidence.sites, sites.iter().map(|site| site.id));
    fill_in_names(&names, &mut findings, &mut failed_calls, &mut shortages);

    let state = match ending {
        _ if finished => "exited",
        Ending::Running => "running",
        _ => "ended",
    };
    let process = ProcessInfo {
        seconds,
        state: state.to_owned(),
        exit_code: if let Ending::Exit(code) = ending { Some(code) } else { None },
        signal: if let Ending::Signal(signal) = ending { Some(signal) } else { None },
        ..snapshot.process.clone()
    };
    let (totals, counters) = (evidence.totals(), NamedCounters(&snapshot.counters));
    let mut pool = counters.pool();
    // The pool does not see every allocation, such as CUDA's. At the peak, at least, the program's share is known.
    let of_clmem =
        (0..).zip(&snapshot.sites).filter(|&(site, _)| ledger.is_managed(site)).map(|(_, it)| it.0.bytes_at_peak);
    let least = totals.peak_bytes.saturating_sub(of_clmem.saturating_sum());
    pool.own_peak_bytes = pool.own_peak_bytes.map(|peak| peak.max(least));
    let [out_of_memory, last_out_of_memory] = shortages;
    let library_pools = library_pools::rows(ledger, &snapshot);
    let (mex_files, caveats) = (mex_rows(&snapshot), evidence.caveats());
    let mut report = Report {
        mex_files,
        format: FORMAT,
        attached: snapshot.attachment.key().to_owned(),
        saw_calls: snapshot.attachment != Attachment::None,
        complete: snapshot.attachment != Attachment::None && caveats.is_empty(),
        caveats,
        notes: snapshot.notes,
        doubts,
        process,
        totals,
        findings,
        out_of_memory,
        last_out_of_memory,
        failed_calls,
        usage: snapshot.usage,
        devices,
        contexts,
        objects,
        not_yet_freed,
        sites,
        scopes: snapshot.scopes,
        scope_spans: snapshot.spans,
        builds,
        cache: counters.cache(),
        pool,
        library_pools,
        reuse: counters.reuse(),
        timeline: snapshot.timeline,
        bands,
        omitted,
        ..Report::default()
    };
    // A saving is estimated from the first build, which a driver with its own cache would not repeat. So the estimate
    // can be too high, and is limited to the length of the run.
    for saved in [&mut report.cache.seconds_saved, &mut report.reuse.seconds_saved] {
        *saved = saved.min(seconds);
    }
    report
}

/// The files that were called most come first.
fn mex_rows(snapshot: &Snapshot) -> Vec<MexFile> {
    let row = |(path, callers): (&String, Vec<&live::Caller>)| MexFile {
        path: path.clone(),
        calls: callers.iter().map(|it| it.calls).saturating_sum(),
        left_by_error: callers.iter().map(|it| it.errors).saturating_sum(),
    };
    let mut rows =
        Vec::from_iter(group_by_key(snapshot.followed.callers.iter().map(|it| (&it.file, it))).into_iter().map(row));
    rows.sort_by_key(|row| Reverse(row.calls));
    rows.truncate(MAX_ROWS);
    rows
}

/// The report on a clean program, whose summary names no site and so need not wait for debug information to be read.
/// It is `None` for any other program. The snapshot need not have the objects.
pub fn clean_summary(ledger: &Ledger, snapshot: Snapshot, ending: Ending, seconds: f64) -> Option<Report> {
    let snapshot = Some(snapshot).filter(|it| looks_clean(ledger, it))?;
    let report = assemble(ledger, snapshot, &mut Symbols::without_files(), ending, seconds);
    let names_sites = report.explains_peak() || !report.breakdown_tables(false).is_empty();
    (report.findings.is_empty() && report.library_pools.is_empty() && !names_sites).then_some(report)
}

/// Whether a report may do without symbols. Objects from different stacks may be one pile, which only their lines show.
pub fn looks_clean(ledger: &Ledger, snapshot: &Snapshot) -> bool {
    let has_nothing = snapshot.stats.live.sum() == 0 && snapshot.context_lives.is_empty();
    !may_have_a_pool(ledger) && has_nothing && !may_have_grown(snapshot, None)
}

/// Whether any stack has led through a framework whose pool may hide what it lends.
fn may_have_a_pool(ledger: &Ledger) -> bool {
    ledger.module_paths().any(|path| POOLS.iter().any(|pool| pool.is_in(&path)))
}

/// Turns the templates that the rules wrote into plain text, and notes where it names sites.
fn fill_in_names(
    names: &SiteNames,
    findings: &mut [Finding],
    failed_calls: &mut [FailedCall],
    shortages: &mut [Option<OutOfMemory>],
) {
    for Finding { explanation, mentions, sites, related_sites, .. } in findings {
        let own = [&sites[..], related_sites].concat();
        *mentions = Some(fill_in(explanation.parts_mut(), |name| names.find(name, &own)));
    }
    for FailedCall { cause, mentions, site, .. } in failed_calls {
        *mentions = Some(in_lines(cause, |lines| fill_in(lines, |name| names.find(name, &[*site]))));
    }
    for OutOfMemory { message, mentions, explanation, site, .. } in shortages.iter_mut().flatten() {
        *message = explanation.message();
        *mentions = Some(in_lines(message, |lines| fill_in(lines, |name| names.find(name, &[*site]))));
    }
}

fn name_of(object: &live::Object) -> String {
    object.kind.name(object.serial)
}

fn device_rows(ledger: &Ledger, snapshot: &Snapshot) -> Vec<DeviceRow> {
    let rows = (0..).zip(&snapshot.devices).filter(|(id, device)| *id != 0 || device.gauge.peak_bytes != 0);
    rows.map(|(id, device)| DeviceRow {
        id,
        info: device.info.clone(),
        live_bytes: device.gauge.live_bytes,
        peak_bytes: device.gauge.peak_bytes,
        driver: device.driver.clone(),
        breakdown: breakdown::rows(ledger, snapshot, device),
    })
    .collect()
}

fn context_rows(evidence: &Evidence, omitted: &mut Omitted) -> Vec<ContextRow> {
    let objects = &evidence.snapshot.objects;
    let mut pins: HashMap<u32, &live::Object> = HashMap::new();
    for member in objects.iter().filter(|object| object.kind != Kind::Context && (object.refs > 0 || object.kept > 0)) {
        pins.entry(member.context).and_modify(|pin| *pin = if pin.refs == 0 { member } else { pin }).or_insert(member);
    }
    let mut contexts: Vec<_> = objects.iter().filter(|object| object.kind == Kind::Context).collect();
    let gauge =
        |context: &live::Object| evidence.snapshot.contexts.get(context.context as usize).copied().unwrap_or_default();
    contexts.sort_by_key(|context| (Reverse(gauge(context).live_bytes), context.serial));
    omitted.contexts = truncate(&mut contexts, MAX_ROWS);
    let row = |context: &live::Object| ContextRow {
        name: name_of(context),
        device: u32::from(context.device),
        site: context.site,
        state: state_of(context).to_owned(),
        references: context.refs,
        members: gauge(context).objects,
        live_bytes: gauge(context).live_bytes,
        peak_bytes: gauge(context).peak_bytes,
        pinned_by: pins.get(&context.context).into_iter().flat_map(|pin| evidence.chain(pin)).map(name_of).collect(),
    };
    contexts.into_iter().map(row).collect()
}

fn object_rows(evidence: &Evidence, omitted: &mut Omitted) -> Vec<ObjectRow> {
    let mut objects: Vec<_> = evidence.snapshot.objects.iter().collect();
    let importance = |object: &&live::Object| (object.label == 0, Reverse(object.bytes), object.kind, object.serial);
    if objects.len() > MAX_ROWS {
        objects.select_nth_unstable_by_key(MAX_ROWS, importance);
    }
    omitted.objects = truncate(&mut objects, MAX_ROWS);
    objects.sort_by_key(importance);
    let row = |object: &live::Object| ObjectRow {
        name: name_of(object),
        kind: object.kind.key().to_owned(),
        handle: format!("{:#x}", object.key.handle),
        label: evidence.ledger.label_text(label_of(object)),
        bytes: object.bytes,
        host_pointer: object.marks.contains(Marks::HOST),
        references: object.refs,
        kept: object.kept > 0,
        parent: evidence.chain(object).nth(1).map(name_of).unwrap_or_default(),
        context: evidence.context_of(object).map(name_of).unwrap_or_default(),
        site: object.site,
        scope: evidence.ledger.scope_path(object.scope),
        created_seconds: object.born as f64 / 1e6,
    };
    objects.into_iter().map(row).collect()
}

fn failed_call_row(evidence: &Evidence, failures: &FailureGroup) -> FailedCall {
    FailedCall {
        call: failures.call.clone(),
        error: failures.error().to_owned(),
        status: failures.example.status,
        count: failures.count,
        site: failures.example.site,
        cause: failures.explanation(evidence).0.join("\n"),
        mentions: None,
        probe: failures.is_probe(),
    }
}

fn not_yet_freed_row(object: &live::Lingering) -> NotYetFreed {
    NotYetFreed {
        name: object.kind.name(object.serial),
        bytes: object.bytes,
        site: object.site,
        released_seconds: object.released_at as f64 / 1e6,
    }
}

/// The sites that other rows name, and the largest of the rest.
fn site_rows(evidence: &Evidence, named: BTreeSet<u32>, omitted: &mut Omitted) -> Vec<Site> {
    let ranked = evidence.ranked_sites.iter().enumerate();
    let mut ids: Vec<u32> =
        ranked.filter(|(rank, id)| *rank < MAX_ROWS || named.contains(id)).map(|it| *it.1).collect();
    omitted.sites = (evidence.ranked_sites.len() - ids.len()) as u64;
    let listed: HashSet<u32> = ids.iter().copied().collect();
    ids.extend(named.into_iter().filter(|id| !listed.contains(id) && (*id as usize) < evidence.snapshot.sites.len()));
    let still_pinned = evidence.snapshot.objects.iter().filter(|object| object.was_pinned_at_peak);
    let still_pinned = sum_by_key(still_pinned.map(|object| (object.site, object.bytes)));
    let row = |id: u32| {
        let (gauge, pinning) = (evidence.gauge(id), evidence.history(id).pinning);
        let pinned = pinning.bytes_at_peak.saturating_add(still_pinned.get(&id).copied().unwrap_or(0));
        Site {
            id,
            live: evidence.history(id).live,
            created: gauge.objects,
            short_lived: gauge.brief,
            live_bytes: gauge.live_bytes,
            peak_bytes: gauge.peak_bytes,
            bytes_at_peak: gauge.bytes_at_peak,
            pinned_bytes_at_peak: pinned,
            pinned_by: (pinned > 0).then_some(pinning.view_site),
            ..evidence.sites.get(id).row()
        }
    };
    ids.into_iter().map(row).collect()
}
