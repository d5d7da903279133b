//! Turns a snapshot into findings: what happened, where, and what to do.

mod advice;
mod churn;
mod contexts;
mod evidence;
mod groups;
mod growth;
mod holdings;
mod leaks;
mod lingering;
mod misuse;
mod piles;
mod shortage;
mod unbalanced;
mod watch;
mod watch_text;

use std::cmp::Reverse;
use std::collections::HashSet;

pub use evidence::Evidence;
pub use holdings::Census;
pub use watch::Watch;

use super::Finding;
use crate::symbols::Symbols;
use clmem_ledger::Kind;
use clmem_ledger::{Ledger, Object, Snapshot};

/// Kinds of finding, the most pressing first.
pub const KINDS: [&str; 8] = [
    "out-of-memory",
    "use-after-release",
    "over-release",
    "leaked-context",
    "growth",
    "leak",
    "not-destroyed",
    "churn",
];

/// The user's label, or else a kernel's name.
pub fn label_of(object: &Object) -> u32 {
    if object.label == 0 && object.kind == Kind::Kernel { object.detail as u32 } else { object.label }
}

pub fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut findings = misuse::find(evidence);
    let mut piles = Vec::new();
    // Once counting has stopped, an object that looks held may have been released since.
    if !evidence.snapshot.unreliable {
        piles = piles::find(evidence);
        let contexts = contexts::Leaked::find(evidence, &piles);
        let groups = groups::held(evidence, |context| contexts.cause_of(context));
        let growth = growth::find(evidence, &piles, &groups);
        findings.extend(contexts.findings(evidence, &groups));
        findings.extend(leaks::find(evidence, &groups, &growth));
        findings.extend(growth);
        findings.extend(lingering::find(evidence));
    }
    findings.extend(churn::find(evidence, &piles));
    findings.extend(shortage::find(evidence));
    findings.sort_by_key(Finding::rank);
    findings
}

/// One line for each pile of contexts and each growth, for `clmem top`. The snapshot need not have the objects.
pub fn what_piles_up(ledger: &Ledger, snapshot: &Snapshot, symbols: &mut Symbols) -> Vec<String> {
    if snapshot.unreliable {
        return Vec::new();
    }
    let evidence = Evidence::new(ledger, snapshot, symbols, false, 0.0);
    let piles = piles::find(&evidence);
    let of_contexts = piles.iter().map(|pile| {
        format!("leaked-context: {} contexts piled up, from {}", pile.count, evidence.sites.place(pile.site))
    });
    let growth = growth::find(&evidence, &piles, &[]);
    let of_growth = growth.iter().filter(|finding| finding.part_of.is_none()).map(|finding| {
        let headline = finding.message.lines().next().unwrap_or_default();
        format!("growth: {headline}, from {}", evidence.sites.place(finding.sites[0]))
    });
    of_contexts.chain(of_growth).collect()
}

impl Finding {
    /// Lower for a more pressing finding.
    pub fn rank(&self) -> impl Ord + use<> {
        let urgency = KINDS.iter().position(|kind| *kind == self.kind).unwrap_or(KINDS.len());
        (self.is_harmless(), urgency, Reverse((self.bytes, self.count)))
    }

    /// The text has just one line for it, after the others.
    pub fn is_harmless(&self) -> bool {
        self.made_once || self.recovered
    }

    /// Whether `part` has the same cause as this finding, whose message covers it.
    pub fn tells_of(&self, part: &Finding) -> bool {
        let is_another = (&self.kind, &self.object) != (&part.kind, &part.object);
        is_another && part.part_of.is_some_and(|site| self.sites.contains(&site))
    }

    /// `lines` are the headline, the details and the fix.
    fn new(kind: &str, object: Option<Kind>, count: u64, lines: &[String]) -> Finding {
        let object = object.map(Kind::key).unwrap_or_default().to_owned();
        Finding { kind: kind.to_owned(), object, count, message: lines.join("\n  "), ..Finding::default() }
    }
}

/// One finding for each cause: all but those that another one in the list already tells of.
pub fn one_for_each_cause<Row>(rows: &[Row], finding_of: impl Fn(&Row) -> &Finding) -> Vec<&Row> {
    let findings = || rows.iter().map(&finding_of);
    let parts_of: HashSet<u32> = findings().filter_map(|finding| finding.part_of).collect();
    let heads: Vec<_> = findings().filter(|head| head.sites.iter().any(|site| parts_of.contains(site))).collect();
    let has_contexts = findings().any(|finding| finding.kind == "leaked-context");
    let is_told = |finding: &Finding| match finding.part_of {
        Some(_) => heads.iter().any(|head| head.tells_of(finding)),
        // Reports of the first release have only this mark.
        None => has_contexts && finding.pins_leaked_context,
    };
    rows.iter().filter(|row| !is_told(finding_of(row))).collect()
}

/// Picks the wording for one or for many.
fn plural<'t>(count: u64, one: &'t str, many: &'t str) -> &'t str {
    if count == 1 { one } else { many }
}
