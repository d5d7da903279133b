//! Writing to the standard streams without a panic when they are closed.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

/// How a subcommand ends. An error is a sentence for standard error.
pub type Outcome = Result<ExitCode, String>;

/// Standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Outcome {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(format!("cannot write to standard output: {error}")),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Standard error.
pub fn tell(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
