//! `--usage`: tells the table of uses what each successful call has done. In doubt, memory counts as used.

use clmem_ledger::{Key, Kind};
use clmem_runtime::sync::holds_a_lock;
use clmem_runtime::uses::UseTable;
use opencl_sys::CL_MEM_SVM_FINE_GRAIN_BUFFER;

use crate::call::Call;
use crate::cl::{Action, AnyHandle, ArgumentValue, CallId, Command, Operation, Outcome, Request, Transfer, Value};

pub fn note(call: Call, operation: &Operation, request: &dyn Request, outcome: Outcome) {
    // A signal handler may have interrupted clmem.
    if holds_a_lock() {
        return;
    }
    let process = call.process();
    match (*operation, outcome.object()) {
        (Operation::SetArgument(kernel, index, value), _) => {
            let value = match value {
                ArgumentValue::Bytes(_, bytes) => bytes[..].try_into().map_or(0, u64::from_ne_bytes),
                ArgumentValue::Pointer(address) => address.get() as u64,
            };
            process.note_argument(kernel.raw(), index as usize, handle_for(call, value));
        }
        (Operation::Enqueue(_, _, Command::Launch(kernel, _)), _) => {
            process.with_uses(|uses, now| uses.launch(kernel.raw(), now));
        }
        (Operation::Enqueue(_, _, command), _) => {
            process.with_uses(|uses, now| touch(call, uses, &command, request, now))
        }
        // clmem does not see what is recorded in a command buffer.
        (Operation::EnqueueCommandBuffer(..), _) => process.with_uses(|uses, now| {
            uses.lifetimes.advance(now);
            uses.touch_everything();
        }),
        (Operation::SetExecutionInfo(kernel), _) => process.with_uses(|uses, _| uses.let_reach_all_svm(kernel.raw())),
        (Operation::Allocate(allocation), Some(made)) => {
            let is_fine_grained = allocation.flags & CL_MEM_SVM_FINE_GRAIN_BUFFER != 0;
            let may_be_shared = matches!(call.id, CallId::clSharedMemAllocINTEL | CallId::clSVMAllocWithPropertiesKHR);
            let is_shared = is_fine_grained || allocation.is_on_host || may_be_shared;
            add_block(call, made, allocation.kind == Kind::Svm && is_shared);
            // If the buffer is made over SVM, commands can use that without naming it.
            if let address @ 1.. = allocation.host_address() {
                process.with_uses(|uses, _| uses.touch(handle_for(call, address as u64), 1));
            }
        }
        (Operation::CreateImage(image), Some(made)) => match image.parent() {
            Some(parent) => process.with_uses(|uses, _| uses.add_view(made.raw, parent.raw())),
            None => add_block(call, made, false),
        },
        (Operation::CreateSubBuffer(parent, ..), Some(made)) => {
            process.with_uses(|uses, _| uses.add_view(made.raw, parent.raw()));
        }
        (Operation::Create(_, parent, _), Some(made)) if parent.kind == Kind::Buffer => {
            process.with_uses(|uses, _| uses.add_view(made.raw, parent.raw));
        }
        (Operation::Retain(object), _) if object.kind == Kind::Buffer => {
            let known = call.ledger().lookup(object.kind, object.key());
            if known.is_some_and(|known| known.refs + known.kept == 1) {
                process.with_uses(|uses, _| uses.hold_again(object.raw));
            }
        }
        _ => {}
    }
}

/// The handle of the SVM allocation that holds an address, or else the value itself.
fn handle_for(call: Call, value: u64) -> u64 {
    call.process().locate(Key::opencl(value)).map_or(value, |found| found.key.handle)
}

/// Memory that the host can use without any command counts as mapped for its whole life.
fn add_block(call: Call, made: AnyHandle, is_always_mapped: bool) {
    let Some(known) = call.ledger().lookup(made.kind, made.key()) else { return };
    call.process().with_uses(|uses, now| {
        uses.add_block(made.raw, known.site, known.bytes, made.kind == Kind::Svm, now);
        if is_always_mapped {
            uses.touch(made.raw, 1);
        }
    });
}

/// A command uses all the memory that is among its arguments.
fn touch(call: Call, uses: &mut UseTable, command: &Command, request: &dyn Request, now: u64) {
    let maps = match command {
        Command::Transfer(Transfer { action: Action::Map { .. }, .. }) => 1,
        Command::Unmap(..) => -1,
        _ => 0,
    };
    uses.lifetimes.advance(now);
    request.each_argument(&mut |_, value| match value {
        Value::Handle(handle) if handle.kind == Kind::Buffer => uses.touch(handle.raw, maps),
        Value::Handles(Kind::Buffer, list) => list.iter().for_each(|&handle| uses.touch(handle, maps)),
        Value::Address(address) => uses.touch(handle_for(call, address.get() as u64), maps),
        Value::Addresses(list) => {
            list.iter().for_each(|address| uses.touch(handle_for(call, address.get() as u64), maps))
        }
        _ => {}
    });
}
