//! Describes a site, which is a call of the driver together with the stack that made it, in one line.
//!
//! The line names the user's own code first, and folds the frames of libraries into one phrase. `libraries` decides
//! whose code each frame is, `names` shortens the names of functions, and `resolve` writes the line.

mod by_name;
mod cuda;
mod handle;
mod libraries;
mod maker;
mod mfiles;
mod names;
mod owner;
mod python;
mod resolve;

pub use by_name::SiteNames;
pub use handle::HandleCall;
pub use names::{describe_frame, function_of};
pub(crate) use resolve::users_frames_among;
pub use resolve::{CALLED_BY, ResolvedSite, Sites, THROUGH};
