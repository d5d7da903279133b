//! The rule for one kind of finding: what it declares about itself, and what its `find` function is given.

use clmem_ledger::Kind;

use crate::analysis::Evidence;
use crate::analysis::contexts::LeakedContexts;
use crate::analysis::groups::{self, Group};
use crate::analysis::lines::Lines;
use crate::analysis::piles::{self, Pile};
use crate::explanation::Explanation;
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::settings::FailOn;

pub struct FindingRule {
    pub kind: FindingKind,
    /// The word before the colon in a suppression file, or `None` if this kind cannot be suppressed.
    pub suppression: Option<&'static str>,
    /// The `--fail-on` gate that this kind fails, and the noun by which the gate's message counts it.
    pub gate: Option<(FailOn, &'static str)>,
    /// If true, `find` is skipped once the ledger has stopped counting, since an object that looks held may have been
    /// released since then.
    pub needs_exact_counts: bool,
    pub find: fn(&Facts) -> Vec<Finding>,
}

impl FindingRule {
    /// Whether a suppression that begins with this word applies. A kind's own name applies to that kind alone.
    pub(crate) fn answers_to(&self, word: &str) -> bool {
        self.suppression.is_some_and(|own| word == own || word == self.kind.name())
    }

    /// A finding of this kind about `count` objects or calls.
    pub(super) fn finding(&self, object: Option<Kind>, count: u64, explanation: Explanation) -> Finding {
        let object = object.map(Kind::key).unwrap_or_default().to_owned();
        Finding { kind: self.kind.clone(), object, count, explanation, ..Finding::default() }
    }
}

/// What is known about the process. All but `evidence` is empty if the ledger has stopped counting.
pub struct Facts<'a> {
    /// The snapshot of the ledger, with a description of each site.
    pub evidence: &'a Evidence<'a>,
    pub piles: Vec<Pile>,
    pub contexts: LeakedContexts<'a>,
    /// The objects other than contexts that the program holds, grouped by site and kind.
    pub groups: Vec<Group<'a>>,
    pub lines: Lines<'a>,
    /// The findings of the kinds that come earlier in `RULES`.
    pub earlier: Vec<Finding>,
}

impl<'a> Facts<'a> {
    pub(super) fn earlier_of(&self, kind: FindingKind) -> impl Iterator<Item = &Finding> {
        self.earlier.iter().filter(move |finding| finding.kind == kind)
    }

    pub(super) fn gather(evidence: &'a Evidence<'a>) -> Facts<'a> {
        let (piles, contexts, groups, lines, earlier) = Default::default();
        let mut facts = Facts { evidence, piles, contexts, groups, lines, earlier };
        if !evidence.snapshot.unreliable {
            facts.piles = piles::find(evidence);
            facts.contexts = LeakedContexts::find(evidence, &facts.piles);
            facts.groups = groups::held(evidence, |context| facts.contexts.cause_of(context));
            facts.lines = Lines::judge(evidence);
        }
        facts
    }
}
