//! Suppression files, in LeakSanitizer's form: `leak:pattern` on each line. docs/gates.md has the rules.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::Path;

use crate::finding_kind::FindingKind;
use crate::findings::RULES;
use crate::model::{Finding, Report, Site, Suppression};
use crate::pattern::matches;
use crate::sums::add;
use crate::words::{bytes, printable};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Suppressions(Vec<SuppressionRule>);

#[derive(Debug)]
struct SuppressionRule {
    line: u32,
    keyword: &'static str,
    pattern: String,
}

impl Suppressions {
    /// An error is a sentence that names the file, and the line if one is at fault.
    pub fn load(path: &Path) -> Result<Suppressions, String> {
        let mut content = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content));
        let parsed = match read {
            Err(error) => Err(format!("cannot be read: {error}")),
            Ok(size) if size as u64 > MAX_FILE_BYTES => Err(format!("the limit is {}", bytes(MAX_FILE_BYTES))),
            // A byte-order mark overrides the encoding, so this also reads the UTF-16 that Windows editors save.
            Ok(_) => Self::parse(&encoding_rs::UTF_8.decode(&content).0),
        };
        parsed.map_err(|cause| printable(&format!("suppression file {}: {cause}", path.display())))
    }

    fn parse(text: &str) -> Result<Suppressions, String> {
        let mut rules = Vec::new();
        for (line, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            // Files that were joined have a byte-order mark in the middle, and DOS editors end with Ctrl-Z.
            let text = without_comment(text.trim_matches(['\u{feff}', '\x1a']));
            if !text.is_empty() {
                let quoted = || text.chars().take(80).collect::<String>();
                rules.push(
                    SuppressionRule::parse(line, text)
                        .map_err(|cause| format!("line {line}: \"{}\" {cause}", quoted()))?,
                );
            }
        }
        Ok(Suppressions(rules))
    }

    /// Takes the findings that match out of `report`, and counts them there.
    pub fn apply(&self, report: &mut Report) {
        let mut rows: Vec<_> = self.0.iter().map(SuppressionRule::row).collect();
        let sites: HashMap<u32, &Site> = report.sites.iter().map(|site| (site.id, site)).collect();
        // A finding stands for all of its sites, so one that no rule covers keeps it in the report.
        let mut covering = |finding: &Finding, ids: &[u32]| {
            let rule_for = |id| self.0.iter().position(|rule| rule.covers(finding, sites.get(id).copied()));
            let rules: Vec<Option<usize>> = ids.iter().map(rule_for).collect();
            rules.iter().flatten().for_each(|&at| rows[at].used = true);
            if rules.contains(&None) { None } else { *rules.first()? }
        };
        let mut matched_rules: Vec<_> =
            report.findings.iter().map(|finding| covering(finding, &finding.sites)).collect();

        let is_context = |(_, finding): &(usize, &Finding)| finding.kind == FindingKind::LeakedContext;
        for (at, context) in report.findings.iter().enumerate().filter(is_context) {
            // A context that only suppressed objects or retains keep alive is no leak of its own.
            matched_rules[at] = matched_rules[at].or_else(|| covering(context, &context.related_sites));
            for (pin, finding) in report.findings.iter().enumerate() {
                if finding.pins_leaked_context && finding.pinned_group == context.pinned_group {
                    matched_rules[pin] = matched_rules[pin].or(matched_rules[at]);
                }
            }
        }

        // Objects that grew and were never released are one fault, so a suppressed leak takes its growth with it.
        for (leak, finding) in
            report.findings.iter().enumerate().filter(|(_, finding)| finding.kind == FindingKind::Leak)
        {
            let is_its_growth = |other: &Finding| other.kind == FindingKind::Growth && other.covers(finding);
            if let Some(growth) = report.findings.iter().position(is_its_growth) {
                matched_rules[growth] = matched_rules[growth].or(matched_rules[leak]);
            }
        }

        for (finding, matched_rule) in std::mem::take(&mut report.findings).into_iter().zip(matched_rules) {
            let Some(row) = matched_rule.map(|at| &mut rows[at]) else {
                report.findings.push(finding);
                continue;
            };
            row.findings += 1;
            add(&mut row.count, finding.count);
            // A context's bytes are those of its members, which have findings of their own.
            add(&mut row.bytes, if finding.kind == FindingKind::Leak { finding.bytes } else { 0 });
        }
        report.suppressions = rows;
    }
}

/// A `#` inside a word stays: it is part of a lambda's name.
fn without_comment(line: &str) -> &str {
    let starts_word = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    line[..line.match_indices('#').map(|(at, _)| at).find(starts_word).unwrap_or(line.len())].trim()
}

/// The words that may stand before the colon. Those of the gates come first, in the order of `--fail-on`.
fn keywords() -> Vec<&'static str> {
    let mut rules: Vec<_> = RULES.iter().collect();
    rules.sort_by_key(|rule| rule.gate.map_or(usize::MAX, |(gate, _)| gate as usize));
    let mut seen = HashSet::new();
    rules.iter().filter_map(|rule| rule.suppression).filter(|keyword| seen.insert(*keyword)).collect()
}

impl SuppressionRule {
    fn parse(line: u32, text: &str) -> Result<SuppressionRule, String> {
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err("is not UTF-8; save the file as UTF-8".to_owned());
        }
        let (word, pattern) = text.split_once(':').unwrap_or_default();
        let names = RULES.iter().filter(|rule| rule.suppression.is_some()).map(|rule| rule.kind.name());
        let Some(keyword) =
            keywords().into_iter().chain(names).find(|keyword| word.trim().eq_ignore_ascii_case(keyword))
        else {
            let mut forms: Vec<_> = keywords().iter().map(|keyword| format!("{keyword}:PATTERN")).collect();
            let last = forms.pop().unwrap_or_default();
            return Err(format!("should read {} or {last}", forms.join(", ")));
        };
        match pattern.trim() {
            "" => Err("has no pattern after the colon; * matches everything".to_owned()),
            pattern => Ok(SuppressionRule { line, keyword, pattern: pattern.to_owned() }),
        }
    }

    fn row(&self) -> Suppression {
        Suppression { pattern: format!("{}:{}", self.keyword, self.pattern), line: self.line, ..Suppression::default() }
    }

    fn covers(&self, finding: &Finding, site: Option<&Site>) -> bool {
        let applies = RULES.iter().any(|rule| rule.kind == finding.kind && rule.answers_to(self.keyword));
        let (true, Some(site)) = (applies, site) else { return false };
        let names = site.all_frames().flat_map(|frame| [&*frame.function, &frame.file, &frame.module]);
        names.chain([&*site.call]).any(|name| !name.is_empty() && matches(&self.pattern, name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_starts_a_word() {
        assert_eq!(without_comment(" leak:{lambda()#1}  # why"), "leak:{lambda()#1}");
    }
}
