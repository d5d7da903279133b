//! Who can own a frame.

use crate::known::KnownLibrary;

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    User,
    Known(&'static KnownLibrary),
    /// It is installed, lies in a folder for other people's code, or matches `--library`.
    Library,
    /// A header with a namespace of its own, which may be a vendored library or the user's work.
    Header,
    /// The C or C++ runtime, and the like.
    Glue,
    /// An interpreter of this language.
    Interpreter(&'static str),
}
