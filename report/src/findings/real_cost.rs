//! Objects that ask for no bytes, such as streams, still cost what the driver was measured to take for them.

use std::collections::BTreeMap;

use clmem_ledger::Kind;

use crate::analysis::Evidence;
use crate::analysis::idle::LEAST_DRIVER_BYTES;
use crate::finding_kind::FindingKind::{Growth, Leak, LeakedContext};
use crate::model::Finding;
use crate::sums::SaturatingSum;
use crate::words::{bytes, plural};

pub fn add(evidence: &Evidence, findings: &mut [Finding]) {
    let kind_of =
        |it: &Finding| Kind::from_key(&it.object).filter(|_| matches!(it.kind, Growth | Leak | LeakedContext));
    // A library's handle costs what all its parts do.
    let mut of_handles = BTreeMap::<u32, BTreeMap<Kind, u64>>::new();
    for finding in findings.iter_mut() {
        let Some(kind) = kind_of(finding) else { continue };
        finding.driver_bytes = evidence.driver_bytes(kind, &finding.sites, finding.count);
        if let Some(head) = finding.part_of.filter(|&it| evidence.handle_call(it).is_some()) {
            of_handles.entry(head).or_default().insert(kind, finding.driver_bytes);
        }
    }
    for finding in findings {
        let Some(kind) = kind_of(finding) else { continue };
        let parts = finding.sites.first().and_then(|it| of_handles.get(it)).filter(|_| finding.part_of.is_none());
        let of_parts = parts.into_iter().flatten().filter(|(other, _)| **other != kind).map(|(_, size)| *size);
        finding.driver_bytes = of_parts.chain([finding.driver_bytes]).saturating_sum();
        // A finding on contexts tells their cost itself.
        if kind != Kind::Context && finding.driver_bytes >= LEAST_DRIVER_BYTES.max(finding.bytes / 10) {
            let (size, more) = (bytes(finding.driver_bytes), if finding.bytes > 0 { " more" } else { "" });
            let them = match kind {
                Kind::Kernel => plural(finding.count, "its program", "their programs"),
                _ => plural(finding.count, "it", "them"),
            };
            finding.explanation.details.push(format!("the driver took {size}{more} of the card for {them}"));
        }
    }
}
