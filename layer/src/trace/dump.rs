//! `--dump-data`: a folder of raw files, each named by the BLAKE3 hash of its bytes.

use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use clmem_report::words::{self, printable};

use super::line::Line;
use crate::linux;

/// A box of bytes in the host's memory.
#[derive(Clone, Copy)]
pub struct Region {
    pub start: usize,
    /// Bytes in a row, rows and slices.
    pub extent: [usize; 3],
    /// Of rows and of slices.
    pub pitches: [usize; 2],
}

impl Region {
    pub fn flat(start: usize, bytes: usize) -> Region {
        Region { start, extent: [bytes, 1, 1], pitches: [bytes; 2] }
    }

    pub fn bytes(&self) -> usize {
        self.extent.into_iter().fold(1, usize::saturating_mul)
    }

    /// From its first byte to its last.
    pub fn span(&self) -> Range<usize> {
        let last = |axis: usize| self.extent[axis + 1].saturating_sub(1).saturating_mul(self.pitches[axis]);
        self.start..[last(0), last(1), self.extent[0]].into_iter().fold(self.start, usize::saturating_add)
    }

    /// # Safety
    /// The region stays readable while the result is in use.
    pub unsafe fn rows<'a>(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        let Region { start, extent: [width, rows, slices], pitches: [row_pitch, slice_pitch] } = self;
        let starts =
            (0..slices).flat_map(move |slice| (0..rows).map(move |row| start + slice * slice_pitch + row * row_pitch));
        // SAFETY: the caller's promise.
        starts.map(move |start| unsafe { crate::abi::array(std::ptr::with_exposed_provenance(start), width) })
    }
}

/// A file's name, or why there is none.
pub type Stored = Result<blake3::Hash, String>;

pub fn write_stored(line: &mut Line, stored: &Stored) {
    match stored {
        Ok(hash) => line.key("data").word(&hash.to_hex()),
        Err(cause) => line.key("data_lost").text(cause),
    };
}

pub struct Store {
    pub folder: PathBuf,
    cap: u64,
    used: AtomicU64,
    drafts: AtomicU64,
    has_warned: AtomicBool,
}

impl Store {
    /// Files from earlier runs are shared, and count against the cap.
    pub fn open(folder: &Path, cap: u64) -> Store {
        // A failure shows when the first file is written.
        let _ = linux::create_private_folder(folder);
        let files = folder.read_dir().into_iter().flatten().flatten();
        let ours = files.filter(|file| blake3::Hash::from_hex(file.file_name().as_encoded_bytes()).is_ok());
        let used = AtomicU64::new(ours.filter_map(|file| Some(file.metadata().ok()?.len())).sum());
        Store { folder: folder.to_owned(), cap, used, drafts: AtomicU64::new(0), has_warned: AtomicBool::new(false) }
    }

    /// Keeps the pieces, one after the other, as one file.
    pub fn keep<'a>(&self, pieces: impl Iterator<Item = &'a [u8]> + Clone) -> Stored {
        let bytes: u64 = pieces.clone().map(|piece| piece.len() as u64).sum();
        let over_cap = || self.lost(format!("over the cap of {}; raise --dump-size", words::bytes(self.cap)));
        if bytes > self.cap {
            return over_cap();
        }
        let mut hasher = blake3::Hasher::new();
        pieces.clone().for_each(|piece| _ = hasher.update(piece));
        let hash = hasher.finalize();
        let path = self.folder.join(hash.to_hex().as_str());
        if path.metadata().is_ok_and(|file| file.len() == bytes) {
            return Ok(hash);
        }
        if self
            .used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|&sum| sum <= self.cap))
            .is_err()
        {
            return over_cap();
        }
        linux::without_io_signals(|| self.write(&path, pieces)).map(|()| hash).or_else(|error| {
            self.used.fetch_sub(bytes, Relaxed);
            self.lost(error.to_string())
        })
    }

    /// A file under its own name is always whole.
    fn write<'a>(&self, path: &Path, mut pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<()> {
        let draft = path.with_extension(format!("{}-{}.tmp", std::process::id(), self.drafts.fetch_add(1, Relaxed)));
        let mut file = BufWriter::new(linux::create_private_file(&draft)?);
        let written = pieces.try_for_each(|piece| file.write_all(piece)).and_then(|()| file.flush());
        written.and_then(|()| std::fs::rename(&draft, path)).inspect_err(|_| _ = std::fs::remove_file(&draft))
    }

    fn lost(&self, cause: String) -> Stored {
        if !self.has_warned.swap(true, Relaxed) {
            let folder = printable(&self.folder.to_string_lossy());
            linux::write_stderr(&format!(
                "clmem: some data is not dumped to {folder}: {cause}. The trace says which\n"
            ));
        }
        Err(cause)
    }
}
