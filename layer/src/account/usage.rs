//! `--usage`: tells its table when memory and views begin, and passes on the uses that `uses.rs` finds.

use clmem_ledger::{Kind, Use};

use crate::call::Call;
use crate::cl::{AnyHandle, Operation, Outcome};

/// Call it for a successful call, before its uses.
pub fn note(call: Call, operation: &Operation, outcome: Outcome) {
    let process = call.process();
    match (*operation, outcome.object()) {
        (Operation::Enqueue(..), _) => process.with_usage(|table, now| _ = table.lifetimes.advance(now)),
        (Operation::EnqueueCommandBuffer(..), _) => process.with_usage(|table, now| {
            table.lifetimes.advance(now);
            table.touch_everything();
        }),
        (Operation::Allocate(_), Some(made)) => add_block(call, made),
        (Operation::CreateImage(image), Some(made)) => match image.parent() {
            Some(parent) => process.with_usage(|table, _| table.add_view(made.raw, parent.raw())),
            None => add_block(call, made),
        },
        (Operation::CreateSubBuffer(parent, ..), Some(made)) => {
            process.with_usage(|table, _| table.add_view(made.raw, parent.raw()));
        }
        (Operation::Create(_, parent, _), Some(made)) if parent.kind == Kind::Buffer => {
            process.with_usage(|table, _| table.add_view(made.raw, parent.raw));
        }
        (Operation::Retain(object), _) if object.kind == Kind::Buffer => {
            let known = call.ledger().lookup(object.kind, object.key());
            if known.is_some_and(|known| known.refs + known.kept == 1) {
                process.with_usage(|table, _| table.hold_again(object.raw));
            }
        }
        _ => {}
    }
}

fn add_block(call: Call, made: AnyHandle) {
    let Some(known) = call.ledger().lookup(made.kind, made.key()) else { return };
    let is_svm = made.kind == Kind::Svm;
    call.process().with_usage(|table, now| table.add_block(made.raw, known.site, known.bytes, is_svm, now));
}

/// Exposed memory counts as mapped for the rest of its life.
#[inline(never)]
pub fn touch(call: Call, handle: u64, how: Use) {
    let maps = match how {
        Use::Map | Use::Expose => 1,
        Use::Unmap => -1,
        Use::Read | Use::Write => 0,
    };
    call.process().with_usage(|table, _| table.touch(handle, maps));
}
