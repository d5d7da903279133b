//! Plain values that callers and the ledger exchange. Nothing here touches the shared memory.

mod cause;
mod caveats;
mod detail;
mod frames;
mod key;
mod kind;
mod lives;
mod object;
mod rows;

pub use cause::{FailureCause, Member, Parameter};
pub use caveats::*;
pub use detail::{Detail, Position};
pub use frames::{MAX_FRAMES, ModuleId, ScriptLine, StackEnd, pack_frame, unpack_frame};
pub(crate) use frames::{in_script, script_offset};
pub use key::{Api, Key};
pub use kind::{Counts, Kind};
pub use lives::{HostSample, Lives, Traits, Use};
pub use object::*;
pub use rows::{
    BuildStats, DeviceFacts, DriverView, ProcessInfo, Scope, ScopeSpan, SiteUsage, TimelinePoint, Usage, UsagePoint,
    Uses, Variation,
};
