//! The stored form of an `Explanation`: its parts, and the `message` that is rendered from them.
//!
//! Older releases stored only the message, so the parts and the mentions of sites are recovered from it.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::explanation::{Explanation, FIX_LABEL, INDENT};
use crate::mention::Mention;
use crate::sites::{CALLED_BY, THROUGH};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredExplanation {
    message: String,
    headline: String,
    details: Vec<String>,
    fix: Option<String>,
}

impl Serialize for Explanation {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Explanation { headline, mut details, fix, postscript } = self.clone();
        details.extend(postscript);
        StoredExplanation { message: self.message(), headline, details, fix }.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Explanation {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Explanation, D::Error> {
        let StoredExplanation { message, headline, details, fix } = StoredExplanation::deserialize(input)?;
        let parts = Explanation { headline, details, fix, postscript: Vec::new() };
        // A file must read as it did when it was stored. Only its message tells which details came after the fix.
        Ok(if message.is_empty() || parts.message() == message { parts } else { parts_of(&message) })
    }
}

/// The inverse of `Explanation::message`.
fn parts_of(message: &str) -> Explanation {
    let line_break = format!("\n{INDENT}");
    let mut lines = message.split(&line_break);
    let mut parts = Explanation { headline: lines.next().unwrap_or_default().to_owned(), ..Explanation::default() };
    for line in lines {
        match (&parts.fix, line.strip_prefix(FIX_LABEL)) {
            (None, Some(fix)) => parts.fix = Some(fix.to_owned()),
            (None, None) => parts.details.push(line.to_owned()),
            (Some(_), _) => parts.postscript.push(line.to_owned()),
        }
    }
    parts
}

/// The names by which a text that was stored without its mentions may call some sites, in the order to try them.
pub(super) struct OlderNames(Vec<(String, Mention)>);

impl OlderNames {
    pub fn new(mut summaries: Vec<(u32, String)>) -> OlderNames {
        // One summary may be the start of another, so the longer is tried first.
        summaries.sort_by_key(|(_, summary)| std::cmp::Reverse(summary.len()));
        let named = |site, name: &str, is_short| (name.to_owned(), Mention { site, is_short, ..Mention::default() });
        let whole = summaries.iter().map(|(site, summary)| named(*site, summary, false));
        let short = summaries.iter().map(|(site, summary)| named(*site, place_in(summary), true));
        OlderNames(whole.chain(short).filter(|(name, _)| !name.is_empty()).collect())
    }

    /// Those releases named at most one site in a line.
    pub fn mentions_in<'l>(&self, lines: impl Iterator<Item = &'l str>) -> Vec<Mention> {
        let in_line = |(line, text): (usize, &str)| {
            let (name, mention) = self.0.iter().find(|(name, _)| text.contains(name))?;
            text.find(name).map(|start| Mention { line, start, end: start + name.len(), ..*mention })
        };
        lines.enumerate().filter_map(in_line).collect()
    }
}

fn place_in(summary: &str) -> &str {
    let ends = [THROUGH, CALLED_BY].into_iter().filter_map(|joint| summary.find(joint));
    &summary[..ends.min().unwrap_or(summary.len())]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::finding_kind::FindingKind;
    use crate::model::Finding;

    fn loaded(stored: Value) -> Finding {
        serde_json::from_value(stored).unwrap()
    }

    fn saved(finding: &Finding) -> Value {
        serde_json::to_value(finding).unwrap()
    }

    #[test]
    fn an_older_finding_gets_its_parts_from_its_message() {
        let message = "it failed\n  still growing:\n      fix: nested\n  fix: free it\n  the last of 2";
        let finding = loaded(json!({"kind": "out-of-memory", "message": message}));
        let again = saved(&finding);
        assert_eq!(finding.kind, FindingKind::OutOfMemory);
        assert_eq!([&again["headline"], &again["fix"], &again["message"]], ["it failed", "free it", message]);
        assert_eq!(again["details"], json!(["still growing:", "    fix: nested", "the last of 2"]));
        assert_eq!(again.get("holder"), Some(&Value::Null));
        assert_eq!(loaded(again), finding);
    }

    #[test]
    fn any_message_survives() {
        for message in ["", "one line", "a\nb", "a\n  ", "\n  fix: ", "fix: a\n  fix: b\n  fix: c\r\n"] {
            assert_eq!(saved(&loaded(json!({"message": message})))["message"], message);
        }
    }

    #[test]
    fn stored_parts_are_taken_as_they_are() {
        let stored = json!({"message": "a\n  fix: b", "headline": "a", "details": ["fix: b"], "fix": null});
        let parts = loaded(stored).explanation;
        assert_eq!((parts.details, parts.fix), (vec!["fix: b".to_owned()], None));
    }

    #[test]
    fn a_later_releases_kind_is_kept() {
        let again = saved(&loaded(json!({"kind": "gremlins", "holder": "sim.frames"})));
        assert_eq!([&again["kind"], &again["holder"]], ["gremlins", "sim.frames"]);
    }
}
