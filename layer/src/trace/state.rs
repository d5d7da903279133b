//! What the trace stage keeps from one call to the next.

use clmem_runtime::trace::Tracer;

use super::arguments::RootNames;
use super::pending_dumps::Dumps;
use super::signatures::Signatures;
use super::transfers::OpenMappings;

pub struct Trace {
    pub(super) tracer: &'static Tracer,
    pub(super) dumps: Option<Dumps>,
    pub(super) names: RootNames,
    pub(super) mappings: OpenMappings,
    pub(super) signatures: Signatures,
}

impl Trace {
    pub fn new(tracer: &'static Tracer) -> Trace {
        let (names, mappings, signatures) = Default::default();
        Trace { tracer, dumps: tracer.data.as_ref().map(Dumps::new), names, mappings, signatures }
    }

    /// Call it at exit.
    pub fn give_up_dumps(&self) {
        if let Some((dumps, sink)) = self.dumps.as_ref().zip(self.tracer.free_sink()) {
            dumps.give_up(sink);
        }
    }
}
