//! Reads a stored report, and names the cause when it cannot.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::model::{FORMAT, Report};

pub const MAX_REPORT_BYTES: u64 = 128 << 20;
const MAX_DEPTH: usize = 32;
/// Two bytes of JSON can become a struct of hundreds of bytes, so a file's size alone does not bound the memory.
const MAX_ROWS: usize = 2_000_000;
/// Likewise, a number or a string of two or three bytes can take dozens of bytes in memory.
const MAX_VALUES: usize = 8_000_000;
const MAX_STRINGS_IN_ARRAYS: usize = 2_000_000;
/// Each line of a message becomes a string of its own.
const MAX_LINE_BREAKS: usize = 2_000_000;
/// One array or object grows in one block of memory, which doubles.
const MAX_MEMBERS: usize = 250_000;
/// A string is copied, and may be several times longer once it is escaped for display.
const MAX_STRING_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("is too large: the limit is {} MiB", MAX_REPORT_BYTES >> 20)]
    TooLarge,
    #[error("is nested too deeply: the limit is {MAX_DEPTH} levels")]
    TooDeep,
    #[error("is too large: the limit is {0} {1}")]
    TooMany(usize, &'static str),
    #[error("is empty")]
    Empty,
    #[error("is damaged: the JSON is cut short at line {0}")]
    Truncated(usize),
    #[error("is damaged: {0}")]
    Damaged(serde_json::Error),
    #[error("is not a clmem report: {0}")]
    Foreign(&'static str),
    #[error("has format {0}, which is newer than this clmem reads ({FORMAT}); upgrade clmem")]
    Newer(u64),
}

/// The few fields that tell what a file is, whatever else a later format changes.
#[derive(Deserialize)]
struct Envelope {
    format: Option<Format>,
    totals: Option<IgnoredAny>,
    processes: Option<IgnoredAny>,
}

/// A file that is not a report may have any value under the name `format`.
#[derive(Deserialize)]
#[serde(untagged)]
enum Format {
    Number(u64),
    Other(IgnoredAny),
}

/// What a file holds: the report of one process, or a merge of several.
pub enum StoredReport<Merge> {
    One(Box<Report>),
    Merged(Merge),
}

/// A merge reads as a report too, with its totals, findings and sites.
pub fn load(path: &Path) -> Result<Report, LoadError> {
    parse(&read(path)?)
}

pub fn load_any<Merge: DeserializeOwned>(path: &Path) -> Result<StoredReport<Merge>, LoadError> {
    let bytes = read(path)?;
    let (json, envelope) = validate(&bytes)?;
    match envelope.processes {
        Some(_) => serde_json::from_slice(json).map(StoredReport::Merged).map_err(damaged),
        None => serde_json::from_slice(json).map(StoredReport::One).map_err(damaged),
    }
}

pub fn parse(bytes: &[u8]) -> Result<Report, LoadError> {
    serde_json::from_slice(validate(bytes)?.0).map_err(damaged)
}

fn damaged(error: serde_json::Error) -> LoadError {
    if error.is_eof() { LoadError::Truncated(error.line()) } else { LoadError::Damaged(error) }
}

fn read(path: &Path) -> Result<Vec<u8>, LoadError> {
    let file = std::fs::File::open(path)?;
    let size = file.metadata()?.len();
    if size > MAX_REPORT_BYTES {
        return Err(LoadError::TooLarge);
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(MAX_REPORT_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The JSON in `bytes`, once it is known to be a report within the limits.
fn validate(bytes: &[u8]) -> Result<(&[u8], Envelope), LoadError> {
    if bytes.len() as u64 > MAX_REPORT_BYTES {
        return Err(LoadError::TooLarge);
    }
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(LoadError::Foreign("it is UTF-16; save it as UTF-8"));
    }
    let json = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    match json.trim_ascii_start().first() {
        None => return Err(LoadError::Empty),
        Some(b'{') => check_shape(json)?,
        Some(b'[') => return check_shape(json).and(Err(LoadError::Foreign("it is not a JSON object"))),
        Some(_) => return Err(LoadError::Foreign("it is not a JSON object")),
    }
    let envelope: Envelope = serde_json::from_slice(json).map_err(damaged)?;
    match envelope.format {
        None | Some(Format::Number(0) | Format::Other(_)) => Err(LoadError::Foreign("it has no format number")),
        Some(Format::Number(format)) if format > FORMAT => Err(LoadError::Newer(format)),
        Some(_) if envelope.totals.is_none() => Err(LoadError::Foreign("it has no totals")),
        Some(_) => Ok((json, envelope)),
    }
}

/// Measures the JSON without keeping any of it, so that what would not fit in memory is refused before it is parsed.
fn check_shape(json: &[u8]) -> Result<(), LoadError> {
    // For each array or object that is open: its first byte, and its members so far.
    let mut open: Vec<(u8, usize)> = Vec::new();
    let (mut rows, mut values, mut strings_in_arrays, mut most_members, mut longest_string) = (0, 0, 0, 0, 0);
    let mut line_breaks = 0;
    let mut rest = json.iter();
    while let Some(&byte) = rest.find(|byte| matches!(byte, b'"' | b'{' | b'[' | b'}' | b']' | b',')) {
        match (byte, open.last_mut()) {
            (b'"', innermost) => {
                let before = rest.len();
                while rest.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    let escape = rest.as_slice();
                    let is_numbered_break = escape.get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"u000a"));
                    line_breaks += usize::from(rest.next() == Some(&b'n') || is_numbered_break);
                }
                longest_string = longest_string.max((before - rest.len()).saturating_sub(1));
                strings_in_arrays += usize::from(matches!(innermost, Some((b'[', _))));
            }
            (b',', Some((_, members))) => {
                *members += 1;
                values += 1;
                most_members = most_members.max(*members);
            }
            (b'{' | b'[', _) => {
                if open.len() == MAX_DEPTH {
                    return Err(LoadError::TooDeep);
                }
                open.push((byte, 1));
                rows += 1;
                values += 1;
            }
            _ => {
                open.pop();
            }
        }
    }
    let measures = [
        (rows, MAX_ROWS, "JSON objects and arrays"),
        (most_members, MAX_MEMBERS, "members in one JSON array or object"),
        (values, MAX_VALUES, "JSON values"),
        (strings_in_arrays, MAX_STRINGS_IN_ARRAYS, "strings in JSON arrays"),
        (line_breaks, MAX_LINE_BREAKS, "line breaks in JSON strings"),
        (longest_string, MAX_STRING_BYTES, "bytes in one JSON string"),
    ];
    match measures.into_iter().find(|(found, limit, _)| found > limit) {
        Some((_, limit, what)) => Err(LoadError::TooMany(limit, what)),
        None => Ok(()),
    }
}
