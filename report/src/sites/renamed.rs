//! Applies `--library` to a report that was stored without it, by rewriting the sites and the messages that name them.

use super::resolve::{ResolvedSite, place_in};
use crate::model::{Report, Site};

/// The summaries that `--library` has changed in a stored report, each before and after.
pub struct Renamed(Vec<(String, String)>);

impl Renamed {
    /// Folds the frames that match `patterns` too.
    pub fn in_sites(sites: &mut [Site], patterns: &[String]) -> Renamed {
        if patterns.is_empty() {
            return Renamed(Vec::new());
        }
        let mut changes = Vec::new();
        for site in sites {
            let resolve = |patterns| ResolvedSite::new(String::new(), site.all_frames().cloned().collect(), patterns);
            let marked = resolve(patterns);
            if marked.summary != resolve(&[]).summary {
                let Site { summary, user_frame, library, .. } = marked.row();
                changes.push((std::mem::replace(&mut site.summary, summary.clone()), summary));
                (site.user_frame, site.library) = (user_frame, library);
            }
        }
        // One summary may be the start of another, so the longer is tried first.
        changes.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
        Renamed(changes)
    }

    /// Each line of a message names at most one site: by its summary, or by its innermost place alone.
    pub fn apply(&self, message: &mut String) {
        let rename = |line: &str| {
            let summaries = self.0.iter().map(|(old, new)| (old.as_str(), new.as_str()));
            let places = summaries.clone().map(|(old, new)| (place_in(old), place_in(new)));
            let change = summaries.chain(places).find(|(old, _)| !old.is_empty() && line.contains(old));
            change.map_or_else(|| line.to_owned(), |(old, new)| line.replacen(old, new, 1))
        };
        if !self.0.is_empty() {
            *message = message.lines().map(rename).collect::<Vec<_>>().join("\n");
        }
    }
}

impl Report {
    /// `--library`, for a report that was stored without it.
    pub fn mark_libraries(&mut self, patterns: &[String]) {
        let renamed = Renamed::in_sites(&mut self.sites, patterns);
        self.findings.iter_mut().for_each(|finding| renamed.apply(&mut finding.message));
        self.failed_calls.iter_mut().for_each(|failed| renamed.apply(&mut failed.cause));
        for failure in self.out_of_memory.iter_mut().chain(&mut self.last_out_of_memory) {
            renamed.apply(&mut failure.message);
        }
    }
}
