//! Enters a new object in the ledger, with its site, its scope and its holder.

use clmem_ledger::{Creation, Moment};

use crate::call::Call;

/// Returns the object's site.
#[inline(always)]
pub fn record(call: Call, object: Creation) -> u32 {
    call.out_of_line(move |call| record_inlined(call, object))
}

/// The same, for a buffer, which a driver makes so quickly that one more function call would show.
#[inline(always)]
pub fn record_inlined(call: Call, mut object: Creation) -> u32 {
    let thread = call.process.thread();
    object.site = call.site_inlined(thread);
    object.scope = thread.scope.get();
    object.holder = call.holder();
    call.ledger().create(&object, Moment { shard: thread.shard.get(), now: call.process.now_for(object.kind) });
    object.site
}
