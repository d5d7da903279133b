//! Finishes the traces of processes that died without their exit handlers.

use std::fs::File;

use clmem_os::command::files::map_shared_memory;
use clmem_report::Ending;
use clmem_report::spool::Spool;

use crate::output::print_error;

const MOST_HELD: usize = 32;

#[derive(Default)]
pub struct Traces {
    /// The pid, the spool and the file.
    open: Vec<(u32, File, File)>,
    /// The first few finished files. While one is open it stays locked, so no later process takes its name.
    held: Vec<File>,
}

impl Traces {
    pub fn add(&mut self, pid: u32, spool: File, file: File) {
        // The same pid again is an exec, and what happens to it from now on is not the old program's ending.
        self.finish(|earlier| if earlier == pid { Some(Ending::Gone) } else { None });
        self.open.push((pid, spool, file));
    }

    /// Finishes each trace whose process has ended. One that still runs finishes its own.
    pub fn finish(&mut self, ending_of: impl Fn(u32) -> Option<Ending>) {
        for (pid, spool, file) in std::mem::take(&mut self.open) {
            match ending_of(pid) {
                None | Some(Ending::Running) => self.open.push((pid, spool, file)),
                Some(ending) => {
                    if let Err(error) = finish(&spool, &file, ending) {
                        print_error(&format!("clmem: cannot finish the trace of process {pid}: {error}\n"));
                    }
                    if self.held.len() < MOST_HELD {
                        self.held.push(file);
                    }
                }
            }
        }
    }
}

fn finish(spool: &File, file: &File, ending: Ending) -> std::io::Result<()> {
    let mut block = map_shared_memory(spool)?;
    Spool::adopt(&mut block).map_or(Ok(()), |mut spool| spool.finish(file, ending))
}
