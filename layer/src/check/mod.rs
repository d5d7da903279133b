//! The check stage keeps handles of freed objects from the driver, which could crash on them. In doubt it lets a call pass.

mod handles;
mod host_memory;
mod reclaimed;
mod released;

use clmem_report::settings::Settings;

use crate::call::Call;
use crate::cl::{CallId, Operation, Outcome, Request, Status};

/// Whether this stage has to see every call from the start.
pub fn is_wanted(settings: &Settings) -> bool {
    settings.check || injected_fault().is_some()
}

/// An error keeps the call from the driver.
pub fn before(call: Call, operation: &Operation, request: &dyn Request) -> Result<(), Status> {
    assert!(injected_fault() != Some(call.id), "injected fault");
    if call.objects().reclaimed.has_any() {
        reclaimed::refuse(call, operation, request)?;
    }
    if call.is_checked() {
        released::refuse(call, operation, request)?;
        host_memory::refuse(call, operation, request)?;
    }
    Ok(())
}

pub fn after(call: Call, operation: &Operation, outcome: Outcome) {
    if call.is_checked() && outcome.is_success() {
        released::learn_from(call, operation, outcome);
    }
}

/// The call at which the tests of the panic boundary want a panic. A release build has no such switch.
fn injected_fault() -> Option<CallId> {
    if cfg!(debug_assertions) { CallId::named(std::env::var("CLMEM_INJECT_FAULT").ok()?.as_bytes()) } else { None }
}
