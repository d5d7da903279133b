//! Suppression files, in LeakSanitizer's form: `leak:pattern` on each line. docs/gates.md has the rules.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use super::{Finding, Report, Site, Suppression};
use crate::words::{bytes, counted, listed, printable};

const MAX_FILE_BYTES: u64 = 1 << 20;
const PATTERNS_SHOWN: usize = 10;

/// Each word that may stand before the colon, and the kinds of finding that it covers.
const TYPES: [(&str, &[&str]); 4] = [
    ("leak", &["leak", "leaked-context", "not-destroyed"]),
    ("misuse", &["over-release", "use-after-release"]),
    ("growth", &["growth"]),
    ("churn", &["churn"]),
];

#[derive(Debug, Default)]
pub struct Suppressions(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    line: u32,
    word: &'static str,
    kinds: &'static [&'static str],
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
            Ok(_) => Self::parse(&decode(&content)),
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
                rules.push(Rule::parse(line, text).map_err(|cause| format!("line {line}: \"{}\" {cause}", quoted()))?);
            }
        }
        Ok(Suppressions(rules))
    }

    /// Takes the findings that match out of `report`, and counts them there.
    pub fn apply(&self, report: &mut Report) {
        let mut rows: Vec<_> = self.0.iter().map(Rule::row).collect();
        let sites: HashMap<u32, &Site> = report.sites.iter().map(|site| (site.id, site)).collect();
        // A finding stands for all of its sites, so one that no rule covers keeps it in the report.
        let mut covering = |finding: &Finding, ids: &[u32]| {
            let rule_for = |id| self.0.iter().position(|rule| rule.covers(finding, sites.get(id).copied()));
            let rules: Vec<Option<usize>> = ids.iter().map(rule_for).collect();
            rules.iter().flatten().for_each(|&at| rows[at].used = true);
            rules.iter().all(Option::is_some).then(|| *rules.first()?).flatten()
        };
        let mut verdicts: Vec<_> = report.findings.iter().map(|finding| covering(finding, &finding.sites)).collect();

        let is_context = |(_, finding): &(usize, &Finding)| finding.kind == "leaked-context";
        for (at, context) in report.findings.iter().enumerate().filter(is_context) {
            // A context that only suppressed objects or retains keep alive is no leak of its own.
            verdicts[at] = verdicts[at].or_else(|| covering(context, &context.related_sites));
            for (pin, finding) in report.findings.iter().enumerate() {
                if finding.pins_leaked_context && finding.pinned_group == context.pinned_group {
                    verdicts[pin] = verdicts[pin].or(verdicts[at]);
                }
            }
        }

        // Objects that grew and were never released are one fault, so a suppressed leak takes its growth with it.
        for (leak, finding) in report.findings.iter().enumerate().filter(|(_, finding)| finding.kind == "leak") {
            let is_its_growth = |other: &Finding| other.kind == "growth" && other.tells_of(finding);
            if let Some(growth) = report.findings.iter().position(is_its_growth) {
                verdicts[growth] = verdicts[growth].or(verdicts[leak]);
            }
        }

        for (finding, verdict) in std::mem::take(&mut report.findings).into_iter().zip(verdicts) {
            let Some(row) = verdict.map(|at| &mut rows[at]) else {
                report.findings.push(finding);
                continue;
            };
            row.findings += 1;
            row.count = row.count.saturating_add(finding.count);
            // A context's bytes are those of its members, which have findings of their own.
            row.bytes = row.bytes.saturating_add(if finding.kind == "leak" { finding.bytes } else { 0 });
        }
        report.suppressions = rows;
    }
}

fn decode(content: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&content.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match content {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(content).into_owned(),
    }
}

/// A `#` inside a word stays: it is part of a lambda's name.
fn without_comment(line: &str) -> &str {
    let starts_word = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    line[..line.match_indices('#').map(|(at, _)| at).find(starts_word).unwrap_or(line.len())].trim()
}

impl Rule {
    fn parse(line: u32, text: &str) -> Result<Rule, &'static str> {
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err("is not UTF-8; save the file as UTF-8");
        }
        let (word, pattern) = text.split_once(':').unwrap_or_default();
        let known = TYPES.iter().find(|(known, _)| word.trim().eq_ignore_ascii_case(known));
        let &(word, kinds) =
            known.ok_or("should read leak:PATTERN, growth:PATTERN, misuse:PATTERN or churn:PATTERN")?;
        match pattern.trim() {
            "" => Err("has no pattern after the colon; * matches everything"),
            pattern => Ok(Rule { line, word, kinds, pattern: pattern.to_owned() }),
        }
    }

    fn row(&self) -> Suppression {
        Suppression { pattern: format!("{}:{}", self.word, self.pattern), line: self.line, ..Suppression::default() }
    }

    fn covers(&self, finding: &Finding, site: Option<&Site>) -> bool {
        let Some(site) = site.filter(|_| self.kinds.contains(&finding.kind.as_str())) else { return false };
        let names = site.all_frames().flat_map(|frame| [&frame.function, &frame.file, &frame.module]);
        names.chain([&site.call]).any(|name| !name.is_empty() && matches(&self.pattern, name))
    }
}

/// A substring, in which `*` stands for anything, `^` for the start and `$` for the end.
pub(super) fn matches(pattern: &str, mut name: &str) -> bool {
    let (from_start, pattern) = pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let (to_end, pattern) = pattern.strip_suffix('$').map_or((false, pattern), |rest| (true, rest));
    let last = pattern.matches('*').count();
    pattern.split('*').enumerate().all(|(at, part)| {
        let rest = match (from_start && at == 0, to_end && at == last) {
            (true, true) => (name == part).then_some(""),
            (true, false) => name.strip_prefix(part),
            (false, true) => name.ends_with(part).then_some(""),
            (false, false) => name.find(part).map(|found| &name[found + part.len()..]),
        };
        rest.map(|rest| name = rest).is_some()
    })
}

/// What was suppressed, and which patterns did nothing.
pub fn suppression_lines(rows: &[Suppression]) -> Vec<String> {
    let mut lines = Vec::new();
    let total = rows.iter().fold(0, |sum: u64, row| sum.saturating_add(row.findings));
    if total > 0 {
        lines.push(format!("suppressed: {}", counted(total, "finding")));
    }
    lines.extend(rows.iter().filter(|row| row.findings > 0).take(PATTERNS_SHOWN).map(|row| {
        let size = if row.bytes > 0 { format!(", {}", bytes(row.bytes)) } else { String::new() };
        format!("  {} (count {}{size}) by {}", counted(row.findings, "finding"), row.count, row.pattern)
    }));
    let mut unused: Vec<_> =
        rows.iter().filter(|row| !row.used).map(|row| format!("{} (line {})", row.pattern, row.line)).collect();
    if unused.len() > PATTERNS_SHOWN {
        let more = unused.split_off(PATTERNS_SHOWN).len();
        unused.push(format!("{more} more"));
    }
    lines.extend((!unused.is_empty()).then(|| format!("unused suppressions: {}", listed(&unused))));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_leak_sanitizer() {
        for (pattern, name, expected) in [
            ("cache", "fill_cache_now", true),
            ("Cache", "fill_cache_now", false),
            ("fill*now", "fill_cache_now", true),
            ("now*fill", "fill_cache_now", false),
            ("^cache", "fill_cache", false),
            ("^fill_cache$", "fill_cache", true),
            ("^fill$", "fill_fill", false),
            (".so$", "/a.so/b.so", true),
            ("^ab*ba$", "aba", false),
            ("*", "x", true),
        ] {
            assert_eq!(matches(pattern, name), expected, "{pattern} in {name}");
        }
    }

    #[test]
    fn a_comment_starts_a_word() {
        assert_eq!(without_comment(" leak:{lambda()#1}  # why"), "leak:{lambda()#1}");
    }
}
