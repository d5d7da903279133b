//! Reads a stored report, and names the cause when it cannot.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{FORMAT, Report};

pub const MAX_REPORT_BYTES: u64 = 128 << 20;
pub const MAX_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("is too large: the limit is {} MiB", MAX_REPORT_BYTES >> 20)]
    TooLarge,
    #[error("is nested too deeply: the limit is {MAX_DEPTH} levels")]
    TooDeep,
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

/// Just enough to tell what a file is, whatever else a later format changes.
#[derive(Deserialize)]
struct Envelope {
    format: Option<serde_json::Value>,
    totals: Option<IgnoredAny>,
}

pub fn load(path: &Path) -> Result<Report, LoadError> {
    let file = std::fs::File::open(path)?;
    if file.metadata()?.len() > MAX_REPORT_BYTES {
        return Err(LoadError::TooLarge);
    }
    let mut bytes = Vec::new();
    file.take(MAX_REPORT_BYTES + 1).read_to_end(&mut bytes)?;
    parse(&bytes)
}

pub fn parse(bytes: &[u8]) -> Result<Report, LoadError> {
    if bytes.len() as u64 > MAX_REPORT_BYTES {
        return Err(LoadError::TooLarge);
    }
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(LoadError::Foreign("it is UTF-16; save it as UTF-8"));
    }
    let json = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    match json.trim_ascii_start().first() {
        None => return Err(LoadError::Empty),
        Some(b'{' | b'[') if is_too_deep(json) => return Err(LoadError::TooDeep),
        Some(b'{') => {}
        Some(_) => return Err(LoadError::Foreign("it is not a JSON object")),
    }
    let damaged = |error: serde_json::Error| {
        if error.is_eof() { LoadError::Truncated(error.line()) } else { LoadError::Damaged(error) }
    };
    let envelope: Envelope = serde_json::from_slice(json).map_err(damaged)?;
    match envelope.format.and_then(|format| format.as_u64()) {
        None | Some(0) => Err(LoadError::Foreign("it has no format number")),
        Some(format) if format > FORMAT => Err(LoadError::Newer(format)),
        Some(_) if envelope.totals.is_none() => Err(LoadError::Foreign("it has no totals")),
        Some(_) => serde_json::from_slice(json).map_err(damaged),
    }
}

fn is_too_deep(json: &[u8]) -> bool {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}
