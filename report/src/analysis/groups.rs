//! Live objects, gathered by site and kind.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use clmem_ledger::{Kind, Marks, Object};

use super::evidence::{Evidence, label_of};
use super::handles::HandleCount;
use crate::known::KnownApi;
use crate::words::{bytes, counted, listed, printable};

const NAMES_SHOWN: usize = 3;
const SCOPES_SHOWN: usize = 3;
/// Buffers and events are stamped by a clock that ticks every few milliseconds.
const COARSE_SPAN_MICROS: u64 = 50_000;

/// The leaked contexts that an object is in: the site that stands for them, and their device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EnclosingLeak {
    pub site: u32,
    pub device: u8,
    /// The program has let go of the object's own context, so the object is what keeps it alive.
    pub is_released: bool,
    pub is_pile: bool,
}

/// Objects of one kind from one site.
pub struct Group<'a> {
    pub first: &'a Object,
    pub count: u64,
    pub bytes: u64,
    pub sites: BTreeSet<u32>,
    /// The slots of their contexts.
    pub contexts: BTreeSet<u32>,
    /// The leaked contexts that they are in, if those explain why the objects are alive.
    pub cause: Option<EnclosingLeak>,
    pub most_references: u32,
    pub were_retained: bool,
    /// Those that are sub-buffers, or images made from a buffer.
    pub views: Vec<&'a Object>,
    /// The bytes and the objects in each scope. Scope 0 is the outside.
    pub scopes: BTreeMap<u32, (u64, u64)>,
    counts_by_site: BTreeMap<u32, u64>,
    is_on_host: bool,
    labels: BTreeSet<u32>,
    born: (u64, u64),
}

/// What the program holds, apart from contexts. `cause_of` is asked about the context of each object.
pub fn held<'a>(evidence: &Evidence<'a>, cause_of: impl Fn(u32) -> Option<EnclosingLeak>) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    let is_held =
        |object: &&Object| object.refs > 0 && object.kind != Kind::Context && !evidence.belongs_to_api(object);
    for object in evidence.snapshot.objects.iter().filter(is_held) {
        let cause = cause_of(object.context);
        let key = (evidence.canonical(object.site), object.kind, object.marks.contains(Marks::HOST), cause);
        groups.entry(key).or_insert_with(|| Group { cause, ..Group::new(object) }).add(object);
    }
    groups.into_values().collect()
}

impl<'a> Group<'a> {
    /// Makes an empty group. The caller must then `add` every object, including `first`.
    pub fn new(first: &'a Object) -> Self {
        let (sites, contexts, scopes, labels) = Default::default();
        let born = (u64::MAX, 0);
        Group {
            first,
            count: 0,
            bytes: 0,
            sites,
            contexts,
            cause: None,
            most_references: 0,
            were_retained: false,
            views: Vec::new(),
            counts_by_site: BTreeMap::new(),
            is_on_host: true,
            scopes,
            labels,
            born,
        }
    }

    pub fn add(&mut self, object: &'a Object) {
        self.were_retained |= object.marks.contains(Marks::RETAINED);
        if object.detail.view_bytes().is_some() {
            self.views.push(object);
        }
        self.count += 1;
        self.is_on_host &= object.marks.contains(Marks::HOST);
        self.bytes = self.bytes.saturating_add(object.bytes);
        self.sites.insert(object.site);
        *self.counts_by_site.entry(object.site).or_default() += 1;
        self.contexts.insert(object.context);
        let (bytes, count) = self.scopes.entry(object.scope).or_default();
        (*bytes, *count) = (bytes.saturating_add(object.bytes), *count + 1);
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

    /// The handles or plans of a library that own these objects.
    pub fn handles(&self, evidence: &Evidence) -> Option<HandleCount> {
        evidence.handles.owning(self.counts_by_site.iter().map(|(&site, &count)| (site, count)), true)
    }

    /// `3 buffers (12 MiB; "grid")`
    pub fn describe(&self, evidence: &Evidence) -> String {
        let mut notes = Vec::new();
        if self.bytes > 0 {
            notes.push(match self.is_on_host {
                true => format!("{} of {}", bytes(self.bytes), KnownApi::of(self.first.api()).host_memory),
                false => bytes(self.bytes),
            });
        }
        let name = |&label: &u32| format!("\"{}\"", printable(&evidence.ledger.label_text(label)));
        let names: Vec<_> = self.labels.iter().take(NAMES_SHOWN).map(name).collect();
        if !names.is_empty() {
            notes.push(names.join(", ") + if self.labels.len() > NAMES_SHOWN { ", ..." } else { "" });
        }
        let is_sub_buffer = self.first.kind == Kind::Buffer && !self.views.is_empty();
        let what = match self.handles(evidence) {
            Some(handles) => handles.words(),
            None => counted(self.count, if is_sub_buffer { "sub-buffer" } else { self.first.kind.noun() }),
        };
        if notes.is_empty() { what } else { format!("{what} ({})", notes.join("; ")) }
    }

    /// `created at f (a.c:1), in scope "s"`
    pub fn origin(&self, evidence: &Evidence) -> String {
        format!("created at {}{}", evidence.sites.summary(self.first.site), self.in_scopes(evidence))
    }

    /// `, in scope "train" (200 MiB) and in scope "setup" (1 KiB)`: those that hold most, first.
    pub fn in_scopes(&self, evidence: &Evidence) -> String {
        if self.scopes.len() == 1 {
            return in_scope(evidence, self.first.scope);
        }
        let mut scopes: Vec<_> = self.scopes.iter().collect();
        scopes.sort_by_key(|(_, held)| Reverse(**held));
        let share = |&(&scope, &(size, count)): &(&u32, &(u64, u64))| {
            let place = if scope == 0 { "outside any scope".to_owned() } else { scope_name(evidence, scope) };
            format!("{place} ({})", if size > 0 { bytes(size) } else { count.to_string() })
        };
        let mut shares: Vec<_> = scopes.iter().take(SCOPES_SHOWN).map(share).collect();
        if scopes.len() > SCOPES_SHOWN {
            shares.push(format!("in {} more", scopes.len() - SCOPES_SHOWN));
        }
        format!(", {}", listed(&shares))
    }

    pub fn chain(&self, evidence: &Evidence<'a>) -> Vec<String> {
        evidence.chain(self.first).map(|link| link.kind.key().to_owned()).collect()
    }
}

fn scope_name(evidence: &Evidence, scope: u32) -> String {
    format!("in scope \"{}\"", printable(&evidence.ledger.scope_path(scope)))
}

/// `, in scope "s"`, or nothing.
pub fn in_scope(evidence: &Evidence, scope: u32) -> String {
    if scope == 0 { String::new() } else { format!(", {}", scope_name(evidence, scope)) }
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};

    #[test]
    fn held_objects_are_grouped_by_line_and_by_where_their_memory_is() {
        for (api, host) in [(Api::OpenCl, "host-pointer"), (Api::Cuda, "pinned host")] {
            let run = MadeUpRun::new(api);
            let context = run.context(1);
            let [.., released] = [7, 7, 8, 8].map(|line| run.buffer(line, context, MIB));
            run.release(released);
            run.host_buffer(8, context, MIB);
            let groups: Vec<_> =
                run.ask(|evidence| held(evidence, |_| None).iter().map(|it| it.describe(evidence)).collect());
            assert_eq!(
                groups,
                ["2 buffers (2 MiB)", "1 buffer (1 MiB)", &format!("1 buffer (1 MiB of {host} memory)")]
            );
        }
    }
}
