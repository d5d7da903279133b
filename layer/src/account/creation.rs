//! Enters a new object in the ledger, with its site, its scope and its holder.

use clmem_ledger::Creation;

use crate::call::Call;

/// Returns the object's site.
#[inline(always)]
pub fn record(call: Call, object: Creation) -> u32 {
    call.out_of_line(move |call| record_inlined(call, object))
}

/// The same, for a buffer, which a driver makes so quickly that one more function call would show.
#[inline(always)]
pub fn record_inlined(call: Call, mut object: Creation) -> u32 {
    let thread = call.process().thread();
    object.site = call.site_inlined(thread);
    object.holder = call.holder();
    call.process().record(thread, object);
    object.site
}
