//! Hits and misses, summed over every process that has used a folder.
//!
//! Each process appends a line of JSON with what it has counted since its last line. That needs no lock, and a line
//! that is cut short loses only its own counts.

use crate::miss::Miss;
use clmem_os::{files, thread};
use clmem_report::sums::add;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

pub(super) const FILE: &str = "counts.clmem";
/// Once the file is longer than this, its lines are replaced by their sum.
const COMPACT_ABOVE: u64 = 64 << 10;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CacheCounts {
    pub memory_hits: u64,
    pub disk_hits: u64,
    pub saved_ns: u64,
    pub misses: BTreeMap<String, u64>,
}

/// The counts that this process has not yet written.
#[derive(Default)]
pub(crate) struct PendingCounts {
    pub memory_hits: AtomicU64,
    pub disk_hits: AtomicU64,
    pub saved_ns: AtomicU64,
    pub misses: [AtomicU64; Miss::ALL.len()],
}

impl PendingCounts {
    /// Returns the counts and resets them to zero, or returns `None` if nothing was counted.
    pub fn take(&self) -> Option<CacheCounts> {
        let misses = Miss::ALL.iter().map(|&miss| (miss, self.misses[miss as usize].swap(0, Relaxed)));
        let counts = CacheCounts {
            memory_hits: self.memory_hits.swap(0, Relaxed),
            disk_hits: self.disk_hits.swap(0, Relaxed),
            saved_ns: self.saved_ns.swap(0, Relaxed),
            misses: misses.filter(|&(_, n)| n > 0).map(|(miss, n)| (miss.name().into(), n)).collect(),
        };
        if counts == CacheCounts::default() { None } else { Some(counts) }
    }
}

pub(super) fn read(path: &Path) -> CacheCounts {
    let mut text = Vec::new();
    let file = files::private_file().read(true).open(path);
    let _ = file.and_then(|file| file.take(16 * COMPACT_ABOVE).read_to_end(&mut text));
    let mut sum = CacheCounts::default();
    for line in text.split(|&byte| byte == b'\n') {
        let Ok(counts) = serde_json::from_slice::<CacheCounts>(line) else { continue };
        add(&mut sum.memory_hits, counts.memory_hits);
        add(&mut sum.disk_hits, counts.disk_hits);
        add(&mut sum.saved_ns, counts.saved_ns);
        for (reason, count) in counts.misses {
            add(sum.misses.entry(reason).or_default(), count);
        }
    }
    sum
}

pub(super) fn append(path: &Path, counts: &CacheCounts) -> io::Result<()> {
    if append_line(path, counts)? > COMPACT_ABOVE {
        // Two writers that summed the same lines would double them. So the file is first moved to a name that no other
        // thread, process or host uses, which only one of them can do.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let claimed = path.with_file_name(format!("{FILE}.{:x}-{now:x}-{:x}.tmp", std::process::id(), thread::id()));
        fs::rename(path, &claimed)?;
        let sum = read(&claimed);
        fs::remove_file(&claimed)?;
        append_line(path, &sum)?;
    }
    Ok(())
}

/// Returns the file's new length.
fn append_line(path: &Path, counts: &CacheCounts) -> io::Result<u64> {
    let line = format!("\n{}", serde_json::to_string(counts)?);
    let mut file = files::private_file().append(true).create(true).open(path)?;
    let length = file.metadata()?.len() + line.len() as u64;
    files::check_file_size(length)?;
    file.write_all(line.as_bytes()).map(|()| length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_survive_a_torn_line_and_compaction() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE);
        fs::write(&path, "{\"disk_hits\":9").unwrap();
        for _ in 0..3000 {
            append(&path, &CacheCounts { disk_hits: 1, ..CacheCounts::default() }).unwrap();
        }
        assert_eq!(read(&path).disk_hits, 3000);
        assert!(fs::metadata(&path).unwrap().len() <= COMPACT_ABOVE);
    }
}
