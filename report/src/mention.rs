//! Where a text names a site, so that the text can be rendered again when `--library` gives the site another name.
//!
//! A rule writes its sentences with `format!`. The names that it is given for them are `marked`, which makes each
//! sentence a template. `fill_in` turns templates into plain lines and their mentions, before anyone reads them.

use serde::{Deserialize, Serialize};

/// Unicode reserves these for a program's internal use.
const NAME_START: char = '\u{fdd0}';
const NAME_END: char = '\u{fdd1}';

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mention {
    pub site: u32,
    /// The text has only the user's innermost frame, and not the site's whole summary.
    pub is_short: bool,
    /// The line, from 0, and the range of UTF-8 bytes in it.
    pub line: usize,
    pub start: usize,
    pub end: usize,
}

/// The site that a name in a template stands for, and what that site is called now.
#[derive(Clone, Copy)]
pub struct NamedSite<'n> {
    pub site: u32,
    pub is_short: bool,
    pub name: &'n str,
}

pub(crate) fn marked(name: &str) -> String {
    format!("{NAME_START}{name}{NAME_END}")
}

/// A name for which `site_named` has no site stays as it is, and gets no mention.
pub(crate) fn fill_in<'l, 'n>(
    lines: impl IntoIterator<Item = &'l mut String>,
    site_named: impl Fn(&str) -> Option<NamedSite<'n>>,
) -> Vec<Mention> {
    let mut mentions = Vec::new();
    for (line, text) in lines.into_iter().enumerate() {
        let template = std::mem::take(text);
        let mut rest = template.as_str();
        while let Some((words, name, after)) = next_name(rest) {
            text.push_str(words);
            let (start, named) = (text.len(), site_named(name));
            text.push_str(named.map_or(name, |named| named.name));
            let end = text.len();
            mentions.extend(named.map(|NamedSite { site, is_short, .. }| Mention { site, is_short, line, start, end }));
            rest = after;
        }
        text.push_str(rest);
    }
    mentions
}

fn next_name(template: &str) -> Option<(&str, &str, &str)> {
    let (words, rest) = template.split_once(NAME_START)?;
    let (name, after) = rest.split_once(NAME_END)?;
    Some((words, name, after))
}

/// Renders the lines from their words and the names that `name_for` gives. A mention for which it gives none keeps its
/// name. One that is out of order or outside its line, as in a damaged file, is dropped.
pub(crate) fn render<'l, 'n>(
    lines: impl IntoIterator<Item = &'l mut String>,
    mentions: &[Mention],
    name_for: impl Fn(&Mention) -> Option<&'n str>,
) -> Vec<Mention> {
    let (mut waiting, mut placed) = (mentions.iter().peekable(), Vec::new());
    for (line, text) in lines.into_iter().enumerate() {
        let (stored, mut done) = (std::mem::take(text), 0);
        while let Some(mention) = waiting.next_if(|mention| mention.line <= line) {
            let parts = stored.get(done..mention.start).zip(stored.get(mention.start..mention.end));
            let Some((words, name)) = parts.filter(|(_, name)| mention.line == line && !name.is_empty()) else {
                continue;
            };
            text.push_str(words);
            let start = text.len();
            text.push_str(name_for(mention).unwrap_or(name));
            placed.push(Mention { start, end: text.len(), ..*mention });
            done = mention.end;
        }
        text.push_str(&stored[done..]);
    }
    placed
}

/// Lets `work` treat one text as its lines.
pub(crate) fn in_lines<T>(text: &mut String, work: impl FnOnce(Vec<&mut String>) -> T) -> T {
    let mut lines: Vec<String> = text.split('\n').map(str::to_owned).collect();
    let result = work(lines.iter_mut().collect());
    *text = lines.join("\n");
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mention_follows_its_site() {
        let mut lines =
            ["\"f\" leaked".to_owned(), format!("é {} and {}, or {}", marked("f"), marked("g"), marked("?"))];
        let sites = [(0, "f"), (1, "g")].map(|(site, name)| NamedSite { site, is_short: false, name });
        let mentions = fill_in(&mut lines, |name| sites.into_iter().find(|it| it.name == name));
        assert_eq!(lines, ["\"f\" leaked", "é f and g, or ?"]);

        let mentions = render(&mut lines, &mentions, |it| (it.site == 0).then_some("main, through f"));
        assert_eq!(lines, ["\"f\" leaked", "é main, through f and g, or ?"]);
        render(&mut lines, &mentions, |it| (it.site == 1).then_some("h"));
        assert_eq!(lines[1], "é main, through f and h, or ?");
    }

    #[test]
    fn a_mention_that_does_not_fit_is_dropped() {
        for (line, start, end) in [(0, 1, 3), (0, 3, 2), (0, 2, 2), (0, 2, 9), (1, 0, 2)] {
            let mut lines = ["é f".to_owned()];
            let kept = render(&mut lines, &[Mention { line, start, end, ..Mention::default() }], |_| Some("g"));
            assert_eq!((lines, kept), (["é f".to_owned()], Vec::new()));
        }
    }
}
