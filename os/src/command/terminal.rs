//! The full-screen terminal of `clmem top`, which reads single keys.
//!
//! The terminal is restored on every exit that can be caught, and while the process is stopped by Ctrl-Z. The
//! `crossterm` crate leaves both to its user, and they are most of this file.

use std::io::{self, IsTerminal, Write};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::time::Duration;

use libc::*;

/// Switches to the alternate screen, hides the cursor and turns off wrapping, so that a line of wide letters is cut
/// too.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

pub enum Input {
    Keys(Vec<u8>),
    /// The time is up, or the screen needs drawing again.
    Nothing,
    Quit,
}

pub struct Terminal {
    /// The modes to restore, or `None` if standard input is not a terminal.
    modes: Option<termios>,
    signals: OwnedFd,
}

impl Terminal {
    pub fn is_available() -> bool {
        io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
    }

    pub fn open() -> io::Result<Terminal> {
        // SAFETY: zeroed sets and modes are valid, each call is given writable memory, and the descriptor is new.
        let terminal = unsafe {
            let (mut set, mut modes) = (zeroed(), zeroed());
            for number in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH] {
                sigaddset(&raw mut set, number);
            }
            let signals = signalfd(-1, &raw const set, SFD_CLOEXEC | SFD_NONBLOCK);
            if signals < 0 {
                return Err(io::Error::last_os_error());
            }
            pthread_sigmask(SIG_BLOCK, &raw const set, null_mut());
            let has_keys = tcgetattr(STDIN_FILENO, &raw mut modes) == 0;
            Terminal { modes: if has_keys { Some(modes) } else { None }, signals: OwnedFd::from_raw_fd(signals) }
        };
        terminal.enter();
        Ok(terminal)
    }

    fn enter(&self) {
        let keys_at_once = self.modes.map(|mut modes| {
            modes.c_lflag &= !(ICANON | ECHO);
            (modes.c_cc[VMIN], modes.c_cc[VTIME]) = (1, 0);
            modes
        });
        switch(keys_at_once, ENTER);
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        let mut size = winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: this request writes one `winsize`, and `size` is one.
        unsafe { ioctl(STDOUT_FILENO, TIOCGWINSZ, &raw mut size) };
        if size.ws_col == 0 || size.ws_row == 0 { (80, 24) } else { (size.ws_col.into(), size.ws_row.into()) }
    }

    /// Each line overwrites its row, so nothing flickers.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        let rows = 0..self.size().1;
        let row = |at: usize| format!("\x1b[{};1H\x1b[K{}", at + 1, lines.get(at).map_or("", String::as_str));
        write(&rows.map(row).collect::<String>())
    }

    pub fn wait(&self, timeout: Duration) -> Input {
        let keyboard = if self.modes.is_some() { STDIN_FILENO } else { -1 };
        let mut ready = [self.signals.as_raw_fd(), keyboard].map(|fd| pollfd { fd, events: POLLIN, revents: 0 });
        // SAFETY: `ready` has the two entries that the call is told of.
        unsafe { poll(ready.as_mut_ptr(), 2, timeout.as_millis() as c_int + 1) };
        let mut bytes = [0; size_of::<signalfd_siginfo>()];
        if rustix::io::read(&self.signals, &mut bytes).is_ok() {
            // The record starts with the signal's number.
            match c_int::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) {
                SIGTSTP => {
                    switch(self.modes, LEAVE);
                    // SAFETY: SIGSTOP runs no handler. It only pauses this process until SIGCONT.
                    unsafe { raise(SIGSTOP) };
                }
                SIGCONT => self.enter(),
                SIGWINCH => {}
                _ => return Input::Quit,
            }
        } else if ready[1].revents != 0 {
            let count = rustix::io::read(io::stdin(), &mut bytes).unwrap_or(0);
            return if count == 0 { Input::Quit } else { Input::Keys(bytes[..count].to_vec()) };
        }
        Input::Nothing
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        switch(self.modes, LEAVE);
    }
}

fn switch(modes: Option<termios>, sequence: &str) {
    if let Some(modes) = modes {
        // SAFETY: the call only reads `modes`, which is a valid `termios`.
        unsafe { tcsetattr(STDIN_FILENO, TCSANOW, &raw const modes) };
    }
    let _ = write(sequence);
}

fn write(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
