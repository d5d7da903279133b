//! The calls that can take memory on the card without asking for any.

use clmem_ledger::{Cause, Key, Kind, Payer};
use clmem_runtime::last_reading;
use clmem_runtime::process::Measuring;

use super::contexts::Contexts;
use crate::api::*;
use crate::call::Call;

/// Call it before the driver, for any call but a launch.
#[inline(always)]
pub fn begin(call: &Call, contexts: &Contexts, operation: &Operation) {
    match *operation {
        Operation::CreateContext(_, device) => begin_context(call, contexts, device),
        Operation::RetainPrimary(_, device)
            if contexts.primary(device).is_none_or(|it| site_of(call, it).is_none()) =>
        {
            begin_context(call, contexts, device)
        }
        Operation::Create(Kind::Stream, _) => begin_in_context(call, contexts, Cause::Stream),
        Operation::Load { .. } => begin_in_context(call, contexts, Cause::Module),
        Operation::Instantiate { .. } => begin_in_context(call, contexts, Cause::Graph),
        Operation::SetLimit => begin_in_context(call, contexts, Cause::Limit),
        Operation::DestroyContext(_) | Operation::ResetPrimary(_) => call.process.read_figures_if(true),
        Operation::ReleasePrimary(device) => {
            let references =
                contexts.primary(device).and_then(|it| call.ledger().lookup(Kind::Context, Key::cuda(it.0)));
            call.process.read_figures_if(references.is_some_and(|it| it.refs == 1));
        }
        _ => {}
    }
}

#[inline(never)]
fn begin_context(call: &Call, contexts: &Contexts, device: Ordinal) {
    let device = contexts.device_or_current(call, Some(device));
    call.measuring.set(call.process.begin_measuring(device, Cause::Context, None).map(|it| (it, Cause::Context)));
}

#[inline(never)]
fn begin_in_context(call: &Call, contexts: &Contexts, cause: Cause) {
    if let Some((_, device)) = call.process.is_metering().then(|| contexts.current(call)).flatten() {
        let site = is_one_of_many(cause).then(|| call.site());
        call.measuring.set(call.process.begin_measuring(device, cause, site).map(|it| (it, cause)));
    }
}

/// Call it before a kernel's first launch.
pub fn begin_launch(call: &Call, contexts: &Contexts, function: Function) {
    if let Some((_, device)) = call.process.is_metering().then(|| contexts.current(call)).flatten() {
        let local_bytes = || call.driver.local_bytes_of(function).unwrap_or(0);
        call.measuring.set(call.process.begin_measuring_launch(device, &local_bytes).map(|it| (it, Cause::Kernel)));
    }
}

fn is_one_of_many(cause: Cause) -> bool {
    matches!(cause, Cause::Stream | Cause::Graph)
}

fn site_of(call: &Call, context: Context) -> Option<u32> {
    call.ledger().lookup(Kind::Context, Key::cuda(context.0)).filter(|it| it.alive).map(|it| it.site)
}

/// Call it last, whether or not the call has succeeded.
#[cold]
pub fn end(
    call: &Call,
    contexts: &Contexts,
    operation: &Operation,
    status: Status,
    measuring: Measuring,
    cause: Cause,
) {
    if is_one_of_many(cause) {
        return call.process.end_measuring_one_of_many(measuring, Payer::new(cause, call.site()));
    }
    call.process.end_measuring(measuring, &|| {
        let mut payer = Payer::new(cause, (status == SUCCESS).then(|| call.site())?);
        if let Operation::Launch(Launch { function, .. }) = *operation {
            let name = call.ledger().text(&call.driver.name_of(function).unwrap_or_default());
            payer.kernel = (name, call.driver.local_bytes_of(function).unwrap_or(0));
        }
        // The driver keeps what a launch or a limit has taken for as long as the context.
        if matches!(cause, Cause::Kernel | Cause::Limit) {
            payer.owner = site_of(call, contexts.current(call)?.0)?;
        }
        Some(payer)
    });
    last_reading::ask_for(call.process);
}
