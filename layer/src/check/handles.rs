//! Visits the handles among a call's arguments.

use clmem_ledger::Kind;
use opencl_sys::CL_INVALID_EVENT_WAIT_LIST;

use crate::cl::{Operation, Request, Status, Value};

/// Stops at the first handle that `check` refuses.
pub fn each_handle(request: &dyn Request, check: impl Fn(Kind, u64) -> Result<(), Status>) -> Result<(), Status> {
    // A bad event in a command's wait list has an error of its own.
    let for_list = |kind, status| match request.operation() {
        Operation::Wait(_) => status,
        _ if kind == Kind::Event => CL_INVALID_EVENT_WAIT_LIST,
        _ => status,
    };
    let mut verdict = Ok(());
    request.each_argument(&mut |_, value| {
        verdict = verdict.and_then(|()| match value {
            Value::Handle(handle) => check(handle.kind, handle.raw),
            Value::Handles(kind, list) => {
                list.iter().try_for_each(|&handle| check(kind, handle)).map_err(|status| for_list(kind, status))
            }
            _ => Ok(()),
        });
    });
    verdict
}
