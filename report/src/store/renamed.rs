//! Applies `--library` to a report that was stored without it: its sites get other names, and its texts are rendered
//! again from their mentions.

use std::collections::HashMap;

use super::explanation::OlderNames;
use crate::mention::{self, Mention};
use crate::model::{Finding, Report, Site};
use crate::sites::ResolvedSite;

/// The sites whose names `--library` has changed.
pub struct Renamed {
    sites: HashMap<u32, ResolvedSite>,
    older: OlderNames,
}

impl Renamed {
    /// Folds the frames that match `patterns` too.
    pub fn in_sites(sites: &mut [Site], patterns: &[String]) -> Renamed {
        let (mut changed, mut summaries) = (HashMap::new(), Vec::new());
        for site in sites.iter_mut().filter(|_| !patterns.is_empty()) {
            let resolve = |patterns| ResolvedSite::new(String::new(), site.all_frames().cloned().collect(), patterns);
            let folded = resolve(patterns);
            if folded.summary != resolve(&[]).summary {
                let Site { summary, user_frame, library, .. } = folded.row();
                summaries.push((site.id, std::mem::replace(&mut site.summary, summary)));
                (site.user_frame, site.library) = (user_frame, library);
                changed.insert(site.id, folded);
            }
        }
        Renamed { sites: changed, older: OlderNames::new(summaries) }
    }

    pub fn apply(&self, finding: &mut Finding) {
        self.render(finding.explanation.parts_mut().collect(), &mut finding.mentions);
    }

    fn render(&self, lines: Vec<&mut String>, mentions: &mut Option<Vec<Mention>>) {
        if self.sites.is_empty() {
            return;
        }
        let name_for = |mention: &Mention| {
            let site = self.sites.get(&mention.site)?;
            Some(if mention.is_short { site.place.as_str() } else { &site.summary })
        };
        match mentions {
            Some(mentions) => *mentions = mention::render(lines, mentions, name_for),
            // These are not all of the text's mentions, so they are not kept.
            None => {
                let recognised = self.older.mentions_in(lines.iter().map(|line| line.as_str()));
                mention::render(lines, &recognised, name_for);
            }
        }
    }
}

impl Report {
    /// `--library`, for a report that was stored without it.
    pub fn mark_libraries(&mut self, patterns: &[String]) {
        let renamed = Renamed::in_sites(&mut self.sites, patterns);
        if renamed.sites.is_empty() {
            return;
        }
        self.findings.iter_mut().for_each(|finding| renamed.apply(finding));
        let causes = self.failed_calls.iter_mut().map(|it| (&mut it.cause, &mut it.mentions));
        let failures = self.out_of_memory.iter_mut().chain(&mut self.last_out_of_memory);
        for (text, mentions) in causes.chain(failures.map(|it| (&mut it.message, &mut it.mentions))) {
            mention::in_lines(text, |lines| renamed.render(lines, mentions));
        }
    }
}
