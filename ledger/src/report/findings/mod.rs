//! Turns a snapshot into findings: what happened, where, and what to do.

mod churn;
mod contexts;
mod holdings;
mod leaks;
mod misuse;
mod unbalanced;

use std::cmp::Reverse;
use std::collections::HashMap;

pub use holdings::Census;

use super::{Finding, Sites};
use crate::Kind;
use crate::live::{Ledger, Object, Snapshot};
use crate::symbols::Symbols;

/// Kinds of finding, the most pressing first.
const ORDER: [&str; 7] =
    ["out-of-memory", "use-after-release", "over-release", "leaked-context", "leak", "not-destroyed", "churn"];

/// A snapshot with its sites symbolised and its ownership graph at hand.
pub struct Evidence<'a> {
    pub ledger: &'a Ledger<'a>,
    pub snapshot: &'a Snapshot,
    pub sites: Sites,
    /// The process is done, so whatever it holds is leaked.
    pub finished: bool,
    pub seconds: f64,
    contexts: HashMap<u32, &'a Object>,
    /// For each site, the first site that reads the same.
    twins: Vec<u32>,
}

impl<'a> Evidence<'a> {
    pub fn new(
        ledger: &'a Ledger<'a>,
        snapshot: &'a Snapshot,
        symbols: &mut Symbols,
        finished: bool,
        seconds: f64,
    ) -> Self {
        let ids = 0..snapshot.sites.len() as u32;
        let sites = Sites::resolve(ledger, symbols, ids.clone());
        let mut first_alike = HashMap::new();
        let twins = ids.map(|id| *first_alike.entry((&sites.get(id).call, sites.summary(id))).or_insert(id)).collect();
        let contexts = snapshot.objects.iter().filter(|object| object.kind == Kind::Context && object.context != 0);
        let contexts = contexts.map(|context| (context.context, context)).collect();
        Evidence { ledger, snapshot, sites, finished, seconds, contexts, twins }
    }

    pub fn context_of(&self, object: &Object) -> Option<&'a Object> {
        self.contexts.get(&object.context).copied()
    }

    /// The object, then what it keeps alive, up to its context.
    pub fn chain(&self, object: &'a Object) -> impl Iterator<Item = &'a Object> {
        let objects = &self.snapshot.objects;
        let next = move |child: &&'a Object| match objects.binary_search_by_key(&child.parent, |object| object.record) {
            Ok(parent) => Some(&objects[parent]),
            Err(_) => self.context_of(child).filter(|_| child.kind != Kind::Context),
        };
        // The limit is for a damaged ledger, in which the chain could be a circle.
        std::iter::successors(Some(object), next).take(16)
    }

    /// Stacks that differ only in frames that the text leaves out are one site to the reader.
    pub fn twin(&self, site: u32) -> u32 {
        self.twins.get(site as usize).copied().unwrap_or(0)
    }

    /// Whether this part of reuse is on.
    fn reuses(&self, what: u32) -> bool {
        self.snapshot.counters.get("reuse.on").is_some_and(|on| on & i64::from(what) != 0)
    }

    /// `, or run with --reuse`, or nothing.
    fn or_reuse(&self, what: u32) -> &'static str {
        if self.reuses(what) { "" } else { ", or run with --reuse" }
    }

    /// ` by solver.mex`, or nothing.
    fn by_mex(&self, site: u32) -> String {
        self.sites.mex_file(site).map(|name| format!(" by {name}")).unwrap_or_default()
    }
}

/// The user's label, or else a kernel's name.
pub fn label_of(object: &Object) -> u32 {
    if object.label == 0 && object.kind == Kind::Kernel { object.detail as u32 } else { object.label }
}

pub fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut findings = misuse::find(evidence);
    // Once counting has stopped, an object that looks held may have been released since.
    if !evidence.snapshot.unreliable {
        let groups = leaks::held_groups(evidence);
        findings.extend(contexts::find(evidence, &groups));
        findings.extend(leaks::find(evidence, &groups));
    }
    findings.extend(churn::find(evidence));
    findings.extend(evidence.snapshot.out_of_memory.iter().map(|failure| Finding {
        bytes: failure.requested_bytes.unwrap_or(0),
        sites: vec![failure.site],
        ..Finding::new("out-of-memory", None, 1, std::slice::from_ref(&failure.message))
    }));
    findings.sort_by_key(|finding| (finding.urgency(), Reverse((finding.bytes, finding.count))));
    findings
}

impl Finding {
    /// Lower for a more pressing kind.
    pub fn urgency(&self) -> usize {
        ORDER.iter().position(|kind| *kind == self.kind).unwrap_or(ORDER.len())
    }

    /// `lines` are the headline, the details and the fix.
    fn new(kind: &str, object: Option<Kind>, count: u64, lines: &[String]) -> Finding {
        let object = object.map(Kind::key).unwrap_or_default().to_owned();
        Finding { kind: kind.to_owned(), object, count, message: lines.join("\n  "), ..Finding::default() }
    }
}

/// Picks the wording for one or for many.
fn plural<'t>(count: u64, one: &'t str, many: &'t str) -> &'t str {
    if count == 1 { one } else { many }
}
