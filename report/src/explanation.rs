//! What a finding or a post-mortem says, in parts. Every form of output is rendered from these.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Explanation {
    /// What happened, in one line.
    pub headline: String,
    /// Where it happened and how clmem knows, a line each. One that is `indented` belongs to the line before it.
    pub details: Vec<String>,
    /// What the user can do about it.
    pub fix: Option<String>,
    /// Details that are shown after the fix.
    pub postscript: Vec<String>,
}

pub(crate) const INDENT: &str = "  ";
pub(crate) const FIX_LABEL: &str = "fix: ";

pub(crate) fn indented(line: impl AsRef<str>) -> String {
    format!("{INDENT}{}", line.as_ref())
}

impl Explanation {
    pub fn new(headline: String, details: impl IntoIterator<Item = String>, fix: impl Into<String>) -> Explanation {
        Explanation { headline, details: Vec::from_iter(details), fix: Some(fix.into()), postscript: Vec::new() }
    }

    /// One for each of `lines`, without its label and its indent.
    pub(crate) fn parts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        [&mut self.headline].into_iter().chain(&mut self.details).chain(&mut self.fix).chain(&mut self.postscript)
    }

    /// The lines under the headline.
    pub fn body(&self) -> impl Iterator<Item = String> {
        let fix = self.fix.iter().map(|fix| format!("{FIX_LABEL}{fix}"));
        self.details.iter().cloned().chain(fix).chain(self.postscript.iter().cloned())
    }

    /// The headline, and the body indented under it.
    pub fn lines(&self) -> Vec<String> {
        [self.headline.clone()].into_iter().chain(self.body().map(indented)).collect()
    }

    pub fn message(&self) -> String {
        self.lines().join("\n")
    }
}
