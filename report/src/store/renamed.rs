//! Applies `--library` to a report that was stored without it.
//!
//! A file has its sentences with the sites spelled out, and not the ledger from which they could be written again. So
//! a site is recognised there by its stored summary.

use crate::explanation::Explanation;
use crate::model::{Report, Site};
use crate::sites::{CALLED_BY, ResolvedSite, THROUGH};

/// The names that `--library` has changed in a stored report, each before and after, in the order to try them.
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
                changes.push((std::mem::replace(&mut site.summary, summary), marked));
                (site.user_frame, site.library) = (user_frame, library);
            }
        }
        // One summary may be the start of another, so the longer is tried first.
        changes.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));
        let summaries = changes.iter().map(|(old, new)| (old.clone(), new.summary.clone()));
        let places = changes.iter().map(|(old, new)| (place_in(old).to_owned(), new.place.clone()));
        Renamed(summaries.chain(places).filter(|(old, _)| !old.is_empty()).collect())
    }

    pub fn apply(&self, explanation: &mut Explanation) {
        let Explanation { headline, details, fix, postscript } = explanation;
        [headline].into_iter().chain(details).chain(fix).chain(postscript).for_each(|line| *line = self.line(line));
    }

    /// A line names at most one site: by its summary, or by its innermost place alone.
    fn line(&self, line: &str) -> String {
        let change = self.0.iter().find(|(old, _)| line.contains(old));
        change.map_or_else(|| line.to_owned(), |(old, new)| line.replacen(old, new, 1))
    }
}

fn place_in(summary: &str) -> &str {
    let ends = [THROUGH, CALLED_BY].into_iter().filter_map(|joint| summary.find(joint));
    &summary[..ends.min().unwrap_or(summary.len())]
}

impl Report {
    /// `--library`, for a report that was stored without it.
    pub fn mark_libraries(&mut self, patterns: &[String]) {
        let renamed = Renamed::in_sites(&mut self.sites, patterns);
        self.findings.iter_mut().for_each(|finding| renamed.apply(&mut finding.explanation));
        let causes = self.failed_calls.iter_mut().map(|failed| &mut failed.cause);
        let failures = self.out_of_memory.iter_mut().chain(&mut self.last_out_of_memory);
        for text in causes.chain(failures.map(|failure| &mut failure.message)) {
            *text = text.split_inclusive('\n').map(|line| renamed.line(line)).collect();
        }
    }
}
