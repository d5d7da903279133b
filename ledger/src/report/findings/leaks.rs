//! Objects that the program still holds, site by site.

use std::collections::{BTreeMap, BTreeSet};

use super::{Evidence, label_of, plural};
use crate::Kind;
use crate::live::{Marks, Object};
use crate::report::Finding;
use crate::words::{bytes, counted, printable, rounded};

const NAMES_SHOWN: usize = 3;
/// Buffers and events are stamped by a clock that ticks every few milliseconds.
const COARSE_SPAN_MICROS: u64 = 50_000;

/// Objects of one kind from one site.
pub struct Group<'a> {
    pub first: &'a Object,
    pub count: u64,
    pub bytes: u64,
    pub sites: BTreeSet<u32>,
    /// The slots of their contexts.
    pub contexts: BTreeSet<u32>,
    /// The site and device of the released contexts that these objects keep alive.
    pub pins: Option<(u32, u8)>,
    labels: BTreeSet<u32>,
    born: (u64, u64),
    most_references: u32,
}

pub fn held_groups<'a>(evidence: &Evidence<'a>) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    for object in evidence.snapshot.objects.iter().filter(|object| object.refs > 0 && object.kind != Kind::Context) {
        let released = evidence.context_of(object).filter(|context| context.refs == 0 && context.kept == 0);
        let pins = released.map(|context| (evidence.twin(context.site), context.device));
        let key = (evidence.twin(object.site), object.kind, object.marks.has(Marks::HOST), pins);
        groups.entry(key).or_insert_with(|| Group::new(object, pins)).add(object);
    }
    groups.into_values().collect()
}

impl<'a> Group<'a> {
    pub fn new(first: &'a Object, pins: Option<(u32, u8)>) -> Self {
        let (sites, contexts, labels) = Default::default();
        Group { first, count: 0, bytes: 0, sites, contexts, pins, labels, born: (u64::MAX, 0), most_references: 0 }
    }

    pub fn add(&mut self, object: &Object) {
        self.count += 1;
        self.bytes = self.bytes.saturating_add(object.bytes);
        self.sites.insert(object.site);
        self.contexts.insert(object.context);
        if self.labels.len() <= NAMES_SHOWN && label_of(object) != 0 {
            self.labels.insert(label_of(object));
        }
        self.born = (self.born.0.min(object.born), self.born.1.max(object.born));
        self.most_references = self.most_references.max(object.refs);
    }

    pub fn per_second(&self) -> Option<f64> {
        let span = self.born.1.saturating_sub(self.born.0);
        let enough = if self.first.kind.is_frequent() { COARSE_SPAN_MICROS } else { 1 };
        (self.count >= 3 && span >= enough).then(|| (self.count - 1) as f64 * 1e6 / span as f64)
    }

    /// `3 buffers (12 MiB; "grid")`
    pub fn describe(&self, evidence: &Evidence) -> String {
        let mut notes = Vec::new();
        if self.bytes > 0 {
            let host = if self.first.marks.has(Marks::HOST) { " of host-pointer memory" } else { "" };
            notes.push(format!("{}{host}", bytes(self.bytes)));
        }
        let name = |&label: &u32| format!("\"{}\"", printable(&evidence.ledger.label_text(label)));
        let names: Vec<_> = self.labels.iter().take(NAMES_SHOWN).map(name).collect();
        if !names.is_empty() {
            notes.push(names.join(", ") + if self.labels.len() > NAMES_SHOWN { ", ..." } else { "" });
        }
        let what = counted(self.count, self.first.kind.noun());
        if notes.is_empty() { what } else { format!("{what} ({})", notes.join("; ")) }
    }

    /// `, growing by 12 a second`, or nothing.
    pub fn growth(&self) -> String {
        match self.per_second() {
            Some(rate) if rate < 1.0 => format!(", growing by {} an hour", rounded(rate * 3600.0)),
            Some(rate) => format!(", growing by {} a second", rounded(rate)),
            None => String::new(),
        }
    }

    /// `created at f (a.c:1), in scope "s"`
    pub fn origin(&self, evidence: &Evidence) -> String {
        let at = format!("created at {}", evidence.sites.summary(self.first.site));
        match evidence.ledger.scope_path(self.first.scope).as_str() {
            "" => at,
            scope => format!("{at}, in scope \"{}\"", printable(scope)),
        }
    }

    pub fn chain(&self, evidence: &Evidence<'a>) -> Vec<String> {
        evidence.chain(self.first).map(|link| link.kind.key().to_owned()).collect()
    }

    /// The call that frees one of these.
    pub fn release_call(&self, evidence: &Evidence) -> &'static str {
        match self.first.kind {
            Kind::Context => "clReleaseContext",
            Kind::Queue => "clReleaseCommandQueue",
            Kind::Buffer | Kind::Image | Kind::Pipe => "clReleaseMemObject",
            Kind::Svm if evidence.sites.get(self.first.site).call.ends_with("INTEL") => "clMemFreeINTEL",
            Kind::Svm => "clSVMFree",
            Kind::Program => "clReleaseProgram",
            Kind::Kernel => "clReleaseKernel",
            Kind::Event => "clReleaseEvent",
            Kind::Sampler => "clReleaseSampler",
            Kind::SubDevice => "clReleaseDevice",
            Kind::CommandBuffer => "clReleaseCommandBufferKHR",
        }
    }
}

/// While the program runs, one object from a site is simply in use; several are piling up.
pub fn find<'a>(evidence: &Evidence<'a>, groups: &[Group<'a>]) -> Vec<Finding> {
    let is_leak = |group: &&Group| evidence.finished || group.count > 1 || group.pins.is_some();
    groups.iter().filter(is_leak).map(|group| finding(evidence, group)).collect()
}

fn finding<'a>(evidence: &Evidence<'a>, group: &Group<'a>) -> Finding {
    let (kind, site) = (group.first.kind, group.first.site);
    let verdict = if evidence.finished || group.pins.is_some() { "leaked" } else { "not released so far" };
    let chain = group.chain(evidence);
    let mut lines = vec![
        format!("{} {verdict}{}{}", group.describe(evidence), evidence.by_mex(site), group.growth()),
        group.origin(evidence),
    ];
    if group.pins.is_some() {
        lines.push(format!(
            "{} a released context alive: {}",
            plural(group.count, "it keeps", "they keep"),
            chain.join(" -> ")
        ));
    }
    if group.most_references > 1 {
        lines.push(format!(
            "the program retained {} too, and holds up to {} references",
            plural(group.count, "it", "some"),
            group.most_references
        ));
    }
    let alternative = match kind {
        Kind::Event => ", or pass NULL for an event that you do not need",
        Kind::Kernel | Kind::Program | Kind::Queue if group.count > 1 => ", or create it once and reuse it",
        _ => "",
    };
    let which = plural(group.count, "it", "each");
    lines.push(format!("fix: call {} when you are done with {which}{alternative}", group.release_call(evidence)));
    Finding {
        bytes: group.bytes,
        sites: group.sites.iter().copied().collect(),
        chain,
        per_second: group.per_second(),
        pins_leaked_context: group.pins.is_some(),
        pinned_group: group.pins,
        ..Finding::new("leak", Some(kind), group.count, &lines)
    }
}
