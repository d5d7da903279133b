//! OpenCL's C interface, as types that safe code can use.
//!
//! `table` declares each call. `calls` derives from it a `Request`, which the stages read as an `Operation`. `driver`
//! leads the calls that clmem makes itself along a route.
//!
//! # What the safe methods rely on
//!
//! OpenCL requires a program to pass valid pointers, and arrays as long as their counts. The types here that hold a
//! pointer are made only from a program's arguments, by an entry point, so their methods may read what the driver would.
//! They cannot be sent to another thread, which keeps a stage from storing one past the end of its call.

pub mod alias;
mod callback;
mod calls;
mod description;
mod driver;
mod image;
mod operation;
mod outcome;
mod query;
mod route;
mod table;
mod transfer;
mod types;
mod value;

pub use callback::{Callback, ErrorMessage, EventStatus, Listener, listen_to_persistent_contexts};
pub use calls::{Arguments, NO_SUCH_FUNCTION, Request, arguments};
pub use description::describe;
pub use driver::{CountedCalls, Driver, LinkError, OwnEvent, Owned};
pub use image::{ImageRequest, ImageShape};
pub use operation::*;
pub use outcome::{Origin, Outcome, ReturnType, Returned};
pub use query::{Reply, Subject};
pub use route::{CallId, EXPORTED, EntryPoints, Hooking, Mode, Route, TABLE_SLOTS, Table};
pub use transfer::{Action, Command, Extent, Grid, Place, Transfer};
pub use types::*;
pub use value::{Replacement, Value};
