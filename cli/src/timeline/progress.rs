//! A progress bar on standard error, if that is a terminal.

use std::io::IsTerminal;

use clmem_report::words::bytes;

use crate::output::print_error;

const WIDTH: usize = 30;
const STEP_BYTES: u64 = 4 << 20;

pub struct ProgressLine {
    /// The size of the input, or 0 if it is a pipe.
    total: u64,
    next: u64,
    is_shown: bool,
}

impl ProgressLine {
    pub fn new(total: u64) -> ProgressLine {
        ProgressLine {
            total,
            next: if std::io::stderr().is_terminal() { STEP_BYTES } else { u64::MAX },
            is_shown: false,
        }
    }

    pub fn show(&mut self, done: u64) {
        if done < self.next {
            return;
        }
        (self.next, self.is_shown) = (done + STEP_BYTES.max(self.total / 200), true);
        print_error(&match (100 * done.min(self.total)).checked_div(self.total) {
            Some(percent) => {
                let bar = "#".repeat(WIDTH * percent as usize / 100);
                format!("\r[{bar:WIDTH$}] {percent:3}% of {}", bytes(self.total))
            }
            None => format!("\r{}\x1b[K", bytes(done)),
        });
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.is_shown {
            print_error("\r\x1b[K");
        }
    }
}
