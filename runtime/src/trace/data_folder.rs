//! `--dump-data`: a folder of raw files, each named by the BLAKE3 hash of its bytes.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use clmem_os::files::{Draft, PRIVATE, create_private_dirs};
use clmem_os::stderr;
use clmem_os::thread::without_io_signals;
use clmem_report::words::{self, printable};

use super::line::Line;
use super::region::Region;

/// A file's name, or why there is none.
pub type Dumped = Result<blake3::Hash, String>;

pub fn write_dumped(line: &mut Line, dumped: &Dumped) {
    match dumped {
        Ok(hash) => line.key("data").word(&hash.to_hex()),
        Err(cause) => line.key("data_lost").text(cause),
    };
}

/// The record for data that has arrived after its call returned.
pub fn data_record(id: u64, dumped: &Dumped) -> Line {
    let mut line = Line::record("data");
    write_dumped(line.key("data_id").number(id), dumped);
    line
}

pub struct DataFolder {
    folder: PathBuf,
    cap: u64,
    used: AtomicU64,
    has_warned: AtomicBool,
    promises: AtomicU64,
}

impl DataFolder {
    /// Files from earlier runs are shared, and count against the cap.
    pub fn open(folder: &Path, cap: u64) -> DataFolder {
        // A failure shows when the first file is written.
        let _ = create_private_dirs(folder);
        let files = folder.read_dir().into_iter().flatten().flatten();
        let ours = files.filter(|file| blake3::Hash::from_hex(file.file_name().as_encoded_bytes()).is_ok());
        let used = AtomicU64::new(ours.filter_map(|file| Some(file.metadata().ok()?.len())).sum());
        DataFolder {
            folder: folder.to_owned(),
            cap,
            used,
            has_warned: AtomicBool::new(false),
            promises: AtomicU64::new(0),
        }
    }

    /// Writes a new `data_id` in a call's line, and returns it.
    pub fn promise(&self, line: &mut Line) -> u64 {
        let id = self.promises.fetch_add(1, Relaxed) + 1;
        line.key("data_id").number(id);
        id
    }

    pub fn keep_region(&self, region: Region) -> Dumped {
        self.keep(region.rows().ok_or("the program had freed the memory")?)
    }

    /// Keeps the pieces, one after the other, as one file.
    pub fn keep<'a>(&self, pieces: impl Iterator<Item = &'a [u8]> + Clone) -> Dumped {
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
        let with_this_file = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= self.cap);
        if self.used.fetch_update(Relaxed, Relaxed, with_this_file).is_err() {
            return over_cap();
        }
        without_io_signals(|| write(&path, pieces)).map(|()| hash).or_else(|error| {
            self.used.fetch_sub(bytes, Relaxed);
            self.lost(error.to_string())
        })
    }

    fn lost(&self, cause: String) -> Dumped {
        if !self.has_warned.swap(true, Relaxed) {
            let folder = printable(&self.folder.to_string_lossy());
            stderr::write(&format!("clmem: some data is not dumped to {folder}: {cause}. The trace says which\n"));
        }
        Err(cause)
    }
}

fn write<'a>(path: &Path, mut pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<()> {
    let draft = Draft::create(path, PRIVATE)?;
    let mut file = BufWriter::new(&draft.file);
    pieces.try_for_each(|piece| file.write_all(piece))?;
    file.into_inner()?;
    draft.commit()
}
