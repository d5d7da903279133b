//! `clmem top`: running processes, read from their ledgers without their help and without a lock.

mod view;
mod watch;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clmem_os::command::{Terminal, TerminalEvent};

use crate::output::{self, Outcome};
use watch::{Order, Watch};

const REFRESH: Duration = Duration::from_secs(1);
/// Without a terminal, growth is measured between two readings that are this far apart.
const SNAPSHOT_GAP: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Options {
    /// One process, or a `clmem run` for those that it started; by default all of yours
    pid: Option<u32>,
}

pub fn run(options: &Options) -> Outcome {
    let mut watch = Watch::new(options.pid);
    watch.refresh()?;
    if Terminal::is_available() {
        interact(watch).map_err(|error| format!("cannot use the terminal: {error}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    if !watch.processes.is_empty() {
        watch.read_sites(None);
        std::thread::sleep(SNAPSHOT_GAP);
        // A process that has ended meanwhile is shown as it last was.
        let _ = watch.refresh();
        watch.read_sites(None);
    }
    output::print(&view::snapshot(&watch))
}

fn interact(mut watch: Watch) -> std::io::Result<()> {
    let terminal = Terminal::open()?;
    let (mut chosen, mut shown, mut due) = (None, None, Instant::now() + REFRESH);
    loop {
        // The choice follows its process through the changing order.
        let mut at = watch.processes.iter().position(|watched| Some(watched.inode) == chosen).unwrap_or(0);
        chosen = watch.processes.get(at).map(|watched| watched.inode);
        if shown != Some((chosen, watch.order)) {
            watch.read_sites(Some(at));
            shown = Some((chosen, watch.order));
        }
        terminal.draw(&view::screen(&watch, at, terminal.size()))?;
        match terminal.wait(due.saturating_duration_since(Instant::now())) {
            TerminalEvent::Quit => return Ok(()),
            TerminalEvent::Nothing => {}
            // An arrow key is an escape sequence that ends in A or B.
            TerminalEvent::Keys(keys) => {
                for key in &keys {
                    match key {
                        b'q' | b'Q' => return Ok(()),
                        b'k' | b'A' => at = at.saturating_sub(1),
                        b'j' | b'B' => at = (at + 1).min(watch.processes.len().saturating_sub(1)),
                        b's' => watch.order = watch.order.next(),
                        _ => {}
                    }
                }
                chosen = watch.processes.get(at).map(|watched| watched.inode);
            }
        }
        if Instant::now() >= due {
            // The screen says so when the process has ended.
            let _ = watch.refresh();
            (shown, due) = (None, Instant::now() + REFRESH);
        }
    }
}

impl Order {
    fn next(self) -> Order {
        match self {
            Order::Bytes => Order::Growth,
            Order::Growth => Order::Objects,
            Order::Objects => Order::Bytes,
        }
    }
}
