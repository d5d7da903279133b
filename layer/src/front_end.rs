//! What a front end for another API shares with OpenCL's: the ledger, sites, scopes, the limit, post-mortems and the tracer.

use clmem_ledger::{Api, Attachment, Creation, DriverView, Holder, Kind, Ledger, Moment, Release};

pub use crate::account::Shortage;
use crate::attach;
pub use crate::cl::Region;
pub use crate::json::{Line, Numeric};
pub use crate::nvtx::{pop as pop_nvtx_range, push as push_nvtx_range};
pub use crate::objects::{Block, Name};
use crate::pipeline::Pipeline;
use crate::process::{Observer, Process, Span};
pub use crate::sync::{Locked, StaticRef, lock_briefly};
pub use crate::trace::{Changes, Sink, Store, Tracer, data_record, write_stored};

/// The accounts of this process.
#[derive(Clone, Copy)]
pub struct Accounts {
    pub process: &'static Process,
    /// `None` unless an option asks for a trace, a log or NVTX ranges.
    pub tracer: Option<&'static Tracer>,
    pipeline: &'static Pipeline,
}

impl Accounts {
    /// Call it inside the panic boundary, when a call of the program's has arrived. `None` if nothing can be counted.
    pub fn open() -> Option<Accounts> {
        let pipeline = attach::pipeline().filter(|pipeline| !pipeline.process.switches.is_stopped())?;
        pipeline.process.ledger.saw_call(Attachment::Preload);
        Some(Accounts { process: pipeline.process, tracer: pipeline.tracer, pipeline })
    }

    /// They are closed after an internal fault, and in the child of a fork, which has to open its own.
    #[inline]
    pub fn are_closed(&self) -> bool {
        self.process.switches.is_stopped()
    }

    #[inline]
    pub fn ledger(&self) -> &'static Ledger<'static> {
        &self.process.ledger
    }

    #[inline]
    pub fn limit(&self) -> Option<u64> {
        self.process.switches.limit()
    }

    /// The time for a change to this kind of object.
    #[inline]
    pub fn now_for(&self, kind: Kind) -> u64 {
        self.process.now_for(kind)
    }

    /// The ledger's number for the caller's stack. `number` tells the front end's functions apart.
    #[inline(always)]
    pub fn site(&self, number: u32, name: &'static str) -> u32 {
        self.process.site_of_other(self.process.thread(), number, name)
    }

    /// Enters a new object, in the calling thread's scope.
    #[inline]
    pub fn record(&self, object: Creation) {
        let thread = self.process.thread();
        let at = Moment { shard: thread.shard.get(), now: self.now_for(object.kind) };
        self.ledger().create(&Creation { scope: thread.scope.get(), ..object }, at);
    }

    /// Gives up one of the program's references.
    #[inline]
    pub fn release(&self, kind: Kind, handle: u64) -> Release {
        self.ledger().release(kind, handle, Holder::Program, 0, || self.now_for(kind))
    }

    /// Shows `work` as a span in a trace, and as an NVTX range.
    pub fn in_span<T>(&self, name: &str, bytes: u64, work: impl FnOnce() -> T) -> T {
        self.tracer.inspect(|tracer| tracer.begin(Span::Own, name, bytes));
        let result = work();
        self.tracer.inspect(|tracer| tracer.end(bytes));
        result
    }

    pub fn add_post_mortem(&self, site: u32, shortage: Shortage) {
        self.pipeline.account.post_mortems.add_at(self.process, Api::Cuda, site, shortage);
    }

    /// Call it before a context is made on a device that has had one already, and give the result to `note_context_cost`.
    pub fn view_before_context(&self, device: u8) -> Option<DriverView> {
        self.process.view_if_due(device)
    }

    pub fn note_context_cost(&self, device: u8, before: Option<DriverView>) {
        self.process.note_context_cost(device, before);
    }
}
