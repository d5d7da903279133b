//! `clmem top`: running processes, read from their ledgers without their help and without a lock.

mod monitor;
mod view;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clmem_os::command::{Terminal, TerminalEvent};

use crate::output::{self, CommandResult};
use monitor::{Monitor, SortOrder};

const REFRESH: Duration = Duration::from_secs(1);
/// Without a terminal, growth is measured between two readings that are this far apart.
const SNAPSHOT_GAP: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct TopOptions {
    /// One process, or a `clmem run` for those that it started; by default all of yours
    pid: Option<u32>,
}

pub fn run(options: &TopOptions) -> CommandResult {
    let mut monitor = Monitor::new(options.pid);
    monitor.refresh()?;
    if Terminal::is_available() {
        interact(monitor).map_err(|error| format!("cannot use the terminal: {error}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    if !monitor.processes.is_empty() {
        monitor.read_sites(None);
        std::thread::sleep(SNAPSHOT_GAP);
        // A process that has ended meanwhile is shown as it last was.
        let _ = monitor.refresh();
        monitor.read_sites(None);
    }
    output::print(&view::snapshot(&monitor))
}

fn interact(mut monitor: Monitor) -> std::io::Result<()> {
    let terminal = Terminal::open()?;
    let (mut chosen, mut shown, mut due) = (None, None, Instant::now() + REFRESH);
    loop {
        // The choice follows its process through the changing order.
        let mut at = monitor.processes.iter().position(|monitored| Some(monitored.inode) == chosen).unwrap_or(0);
        chosen = monitor.processes.get(at).map(|monitored| monitored.inode);
        if shown != Some((chosen, monitor.order)) {
            monitor.read_sites(Some(at));
            shown = Some((chosen, monitor.order));
        }
        terminal.draw(&view::screen(&monitor, at, terminal.size()))?;
        match terminal.wait(due.saturating_duration_since(Instant::now())) {
            TerminalEvent::Quit => return Ok(()),
            TerminalEvent::Nothing => {}
            // An arrow key is an escape sequence that ends in A or B.
            TerminalEvent::Keys(keys) => {
                for key in &keys {
                    match key {
                        b'q' | b'Q' => return Ok(()),
                        b'k' | b'A' => at = at.saturating_sub(1),
                        b'j' | b'B' => at = (at + 1).min(monitor.processes.len().saturating_sub(1)),
                        b's' => monitor.order = monitor.order.next(),
                        _ => {}
                    }
                }
                chosen = monitor.processes.get(at).map(|monitored| monitored.inode);
            }
        }
        if Instant::now() >= due {
            // The screen says so when the process has ended.
            let _ = monitor.refresh();
            (shown, due) = (None, Instant::now() + REFRESH);
        }
    }
}

impl SortOrder {
    fn next(self) -> SortOrder {
        match self {
            SortOrder::Bytes => SortOrder::Growth,
            SortOrder::Growth => SortOrder::Objects,
            SortOrder::Objects => SortOrder::Bytes,
        }
    }
}
