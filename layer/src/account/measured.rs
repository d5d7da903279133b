//! The calls that can take memory on the device without asking for any.

use clmem_ledger::{Cause, Holder, Key, Kind, Known, Payer};
use clmem_report::settings::REUSE_PROGRAMS;
use clmem_runtime::process::Measuring;
use opencl_sys::CL_KERNEL_PRIVATE_MEM_SIZE;

use crate::call::Call;
use crate::cl::{Command, Kernel, Operation, Outcome, Queue, Step, Subject};
use crate::objects::arguments;

fn known(call: Call, kind: Kind, key: Key) -> Option<Known> {
    call.ledger().lookup(kind, key).filter(|it| it.alive)
}

/// Under this part of `--reuse`, the manager makes the real call inside the program's, and that is the one to measure.
pub fn is_left_to_manager(call: Call, part: u32) -> bool {
    call.process().switches.reuses(part) && call.holder() == Holder::Program
}

/// Call it while the process is metering. Contexts are measured in `contexts.rs`.
pub fn begin(call: Call, operation: &Operation) -> Option<Measuring> {
    let (cause, on) = match *operation {
        Operation::CreateQueue(context, _) => (Cause::Queue, known(call, Kind::Context, context.key())),
        Operation::Build(_) if is_left_to_manager(call, REUSE_PROGRAMS) => return None,
        Operation::Build(build) => match build.step {
            Step::Build(program) => (Cause::Program, known(call, Kind::Program, program.key())),
            Step::Link(context, _) => (Cause::Program, known(call, Kind::Context, context.key())),
            Step::Compile(..) => return None,
        },
        Operation::Enqueue(queue, _, Command::Launch(kernel, _)) if arguments::of(kernel)?.note_launch() => {
            let code = call.ledger().code_of(kernel.key(), call.process().switches.reuses(REUSE_PROGRAMS));
            call.process().is_new_code(code).then_some(())?;
            let device = known(call, Kind::Queue, queue.key())?.device;
            return call.process().begin_measuring_launch(device, &|| private_bytes(call, queue, kernel).unwrap_or(0));
        }
        _ => return None,
    };
    call.process().begin_measuring(on?.device, cause, (cause == Cause::Queue).then(|| call.site()))
}

/// Call it once the call's objects and uses have been entered.
pub fn end(call: Call, operation: &Operation, measuring: Measuring, outcome: Outcome) {
    if let Operation::CreateQueue(..) = operation {
        return call.process().end_measuring_one_of_many(measuring, Payer::new(Cause::Queue, call.site()));
    }
    call.process().end_measuring(measuring, &|| match *operation {
        _ if !outcome.is_success() => None,
        Operation::Build(build) => {
            let program = build.step.program().map(|it| it.key()).or(outcome.object().map(|it| it.key()))?;
            Some(Payer { owner: known(call, Kind::Program, program)?.site, ..Payer::new(Cause::Program, call.site()) })
        }
        Operation::Enqueue(queue, _, Command::Launch(kernel, _)) => blame_kernel(call, queue, kernel),
        _ => None,
    });
}

/// The driver keeps what a launch has taken for as long as the context.
fn blame_kernel(call: Call, queue: Queue, kernel: Kernel) -> Option<Payer> {
    let ledger = call.ledger();
    let kernel = (ledger.text(&call.driver().kernel_name(kernel)), private_bytes(call, queue, kernel).unwrap_or(0));
    let owner = ledger.site_of_context_of(Kind::Queue, queue.key())?;
    Some(Payer { cause: Cause::Kernel, site: call.site(), owner, kernel })
}

fn private_bytes(call: Call, queue: Queue, kernel: Kernel) -> Option<u32> {
    let on_device = Subject::WorkGroup(kernel, call.driver().device_of(queue)?);
    call.driver().number::<u64>(on_device, CL_KERNEL_PRIVATE_MEM_SIZE)?.try_into().ok()
}
