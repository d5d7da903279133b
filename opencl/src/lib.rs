//! The OpenCL calls that clmem makes itself, as safe methods of `Driver`. The manager and the layer both use them.
//!
//! A handle comes only from the program or the driver. `Driver` passes it on as it is, so use a handle only while the
//! program's call, or an `Owned`, keeps its object alive.
//!
//! This crate is internal to clmem; its API may change in any release.

// A map of the crate. A file imports only from the lines below its own.
//
//   programs.rs    programs and kernels: making, building and binaries
//   commands.rs    contexts, queues, buffers and commands
//   notices.rs     having the driver call clmem back
//   references.rs  retains, releases, and `Owned`, which releases itself
//   queries.rs     the `clGet*Info` calls
//   driver.rs      `Driver`, and how a call is made and fails; start reading here
//   functions.rs   the functions that are called, and where their addresses come from
//   handles.rs     a type of handle for each kind of object

mod commands;
mod driver;
mod functions;
mod handles;
mod notices;
mod programs;
mod queries;
mod references;

pub use driver::{CallError, CallResult, Driver};
pub use functions::{DispatchTable, DriverFunction, FunctionSource, TableSource};
pub use handles::*;
pub use programs::LinkError;
pub use queries::Subject;
pub use references::Owned;
