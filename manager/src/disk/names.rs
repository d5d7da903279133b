//! What the cache's files are called. Nothing with another name is ever deleted.
//!
//! An entry is `INPUT/PARTS.clmem`: a folder for each source, and a file for each way to build it.
//! A marker is an empty file, `INPUT/PARTS.clmem.seen`, for a build that was done and not stored.

use crate::key::{Digest, Key, hex};
use crate::miss::Miss;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

const FOLDER_DIGITS: usize = 32;
const PART_DIGITS: usize = 16;
const EXTENSION: &str = ".clmem";
const MARKER_EXTENSION: &str = ".seen";

pub fn folder(key: &Key) -> String {
    hex(&key.input[..FOLDER_DIGITS / 2])
}

pub fn part(digest: &Digest) -> String {
    hex(&digest[..PART_DIGITS / 2])
}

pub fn file(key: &Key) -> String {
    key.parts.iter().map(part).collect::<String>() + EXTENSION
}

pub fn marker(key: &Key) -> String {
    file(key) + MARKER_EXTENSION
}

/// A name beside `path` that no other thread, process or host is using.
pub fn temporary(path: &Path) -> PathBuf {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{:x}-{now:x}-{count:x}.tmp", std::process::id()));
    name.into()
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn is_folder(name: &str) -> bool {
    is_hex(name, FOLDER_DIGITS)
}

pub fn is_entry(name: &str) -> bool {
    name.strip_suffix(EXTENSION).is_some_and(|stem| is_hex(stem, PART_DIGITS * Key::CHANGES.len()))
}

pub fn is_marker(name: &str) -> bool {
    name.strip_suffix(MARKER_EXTENSION).is_some_and(is_entry)
}

/// The name that a temporary file was to get.
pub fn destination(temporary: &str) -> Option<&str> {
    Some(temporary.strip_suffix(".tmp")?.rsplit_once('.')?.0)
}

/// What differs between two entries of one source.
pub fn differences(one: &str, other: &str) -> Vec<Miss> {
    let pairs = one.as_bytes().chunks(PART_DIGITS).zip(other.as_bytes().chunks(PART_DIGITS));
    pairs.zip(Key::CHANGES).filter(|((a, b), _)| a != b).map(|(_, change)| change).collect()
}
