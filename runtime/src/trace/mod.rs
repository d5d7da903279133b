//! What `--log`, `--trace`, `--dump-data` and `--nvtx` write, whichever API made the call. docs/tracing.md has the format.
//!
//! Locks are taken in this order: a front end's, the sink, and last the ledger's.

#[forbid(unsafe_code)]
mod changes;
#[forbid(unsafe_code)]
mod data_folder;
#[forbid(unsafe_code)]
mod line;
#[forbid(unsafe_code)]
mod log;
#[forbid(unsafe_code)]
mod numeric;
mod nvtx;
mod region;
#[forbid(unsafe_code)]
mod sink;
#[forbid(unsafe_code)]
mod tracer;
#[forbid(unsafe_code)]
mod transfer;

pub use changes::{MemoryChanges, Pixels, TracedMemory};
pub use data_folder::{DataFolder, Dumped, data_record, write_dumped};
pub use line::{Line, Name, Named};
pub use numeric::Numeric;
pub use region::{Region, real_pitches};
pub use sink::Sink;
pub use tracer::{SpanKind, Tracer};
pub use transfer::{Location, TransferEnd, TransferRecord};
