//! The full-screen terminal of `clmem top`, which reads single keys.
//!
//! The terminal is restored on every exit that can be caught, and while the process is stopped by Ctrl-Z. The
//! `crossterm` crate leaves both to its user, and they are most of this file.

use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use libc::*;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::masks::{change_mask, set_of};

/// Switches to the alternate screen, hides the cursor and turns off wrapping, so that a line of wide letters is cut
/// too.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

pub enum TerminalEvent {
    Keys(Vec<u8>),
    /// The time is up, or the screen needs drawing again.
    Nothing,
    Quit,
}

pub struct Terminal {
    /// The modes to restore, or `None` if standard input is not a terminal.
    modes: Option<Termios>,
    signals: OwnedFd,
}

impl Terminal {
    pub fn is_available() -> bool {
        io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
    }

    pub fn open() -> io::Result<Terminal> {
        let set = set_of([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH]);
        // SAFETY: `set` is initialised, and nothing else owns the descriptor that the call has just made.
        let signals = unsafe {
            match signalfd(-1, &raw const set, SFD_CLOEXEC | SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => OwnedFd::from_raw_fd(descriptor),
            }
        };
        change_mask(SIG_BLOCK, &set);
        let terminal = Terminal { modes: termios::tcgetattr(io::stdin()).ok(), signals };
        terminal.enter();
        Ok(terminal)
    }

    fn enter(&self) {
        let keys_at_once = self.modes.clone().map(|mut modes| {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            (modes.special_codes[SpecialCodeIndex::VMIN], modes.special_codes[SpecialCodeIndex::VTIME]) = (1, 0);
            modes
        });
        switch(&keys_at_once, ENTER);
    }

    /// Returns the columns and the rows.
    pub fn size(&self) -> (usize, usize) {
        let size = termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col != 0 && size.ws_row != 0);
        size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
    }

    /// Each line overwrites its row, so nothing flickers.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        let rows = 0..self.size().1;
        let row = |at: usize| format!("\x1b[{};1H\x1b[K{}", at + 1, lines.get(at).map_or("", String::as_str));
        write(&rows.map(row).collect::<String>())
    }

    pub fn wait(&self, timeout: Duration) -> TerminalEvent {
        let keyboard = if self.modes.is_some() { STDIN_FILENO } else { -1 };
        let mut ready = [self.signals.as_raw_fd(), keyboard].map(|fd| pollfd { fd, events: POLLIN, revents: 0 });
        // SAFETY: `ready` has the two entries that the call is told of.
        unsafe { poll(ready.as_mut_ptr(), 2, timeout.as_millis() as c_int + 1) };
        let mut bytes = [0; size_of::<signalfd_siginfo>()];
        if rustix::io::read(&self.signals, &mut bytes).is_ok() {
            // The record starts with the signal's number.
            match c_int::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) {
                SIGTSTP => {
                    switch(&self.modes, LEAVE);
                    // SAFETY: SIGSTOP runs no handler. It only pauses this process until SIGCONT.
                    unsafe { raise(SIGSTOP) };
                }
                SIGCONT => self.enter(),
                SIGWINCH => {}
                _ => return TerminalEvent::Quit,
            }
        } else if ready[1].revents != 0 {
            let count = rustix::io::read(io::stdin(), &mut bytes).unwrap_or(0);
            return if count == 0 { TerminalEvent::Quit } else { TerminalEvent::Keys(bytes[..count].to_vec()) };
        }
        TerminalEvent::Nothing
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        switch(&self.modes, LEAVE);
    }
}

fn switch(modes: &Option<Termios>, sequence: &str) {
    if let Some(modes) = modes {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, modes);
    }
    let _ = write(sequence);
}

fn write(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
