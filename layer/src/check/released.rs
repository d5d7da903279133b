//! `--check`: refuses and reports the use of an object that the program has released.

use clmem_ledger::{Key, Kind, Known, Marks, Misuse};
use opencl_sys::*;

use super::handles::each_handle;
use crate::call::Call;
use crate::cl::{ArgumentValue, Command, Kernel, Operation, Outcome, Request, Status};

pub fn refuse(call: Call, operation: &Operation, request: &dyn Request) -> Result<(), Status> {
    // The account stage deals with a release too many, with or without `--check`.
    if matches!(operation, Operation::Release(_)) {
        return Ok(());
    }
    each_handle(request, |kind, handle| refuse_if_dead(call, call.ledger().lookup(kind, Key::opencl(handle))))?;
    match *operation {
        Operation::SetArgument(_, _, value) => refuse_if_dead(call, object_in(call, value).map(|(_, known)| known)),
        Operation::Enqueue(_, _, Command::Launch(kernel, _)) => {
            check_arguments(call, kernel).or(Err(CL_INVALID_KERNEL_ARGS))
        }
        _ => Ok(()),
    }
}

fn refuse_if_dead(call: Call, object: Option<Known>) -> Result<(), Status> {
    let is_surely_dead = |object: &Known| {
        // Drivers differ in what keeps a sub-device alive, and a freed SVM address may be ordinary memory now.
        let can_tell = !matches!(object.kind, Kind::SubDevice | Kind::Svm) && call.objects().trust.covers(object.kind);
        can_tell && (!object.alive || object.is_pooled()) && !object.marks.contains(Marks::MAY_RETURN)
    };
    object.filter(is_surely_dead).map_or(Ok(()), |object| call.misuses(&object, Misuse::UseAfterRelease))
}

/// A kernel does not retain its arguments (OpenCL 3.0, "Setting Kernel Arguments").
fn check_arguments(call: Call, kernel: Kernel) -> Result<(), Status> {
    let objects = call.objects().kernels.object_arguments(call.ledger(), kernel);
    objects.into_iter().try_for_each(|(handle, when_set)| {
        let now = call.ledger().lookup(when_set.kind, Key::opencl(handle)).filter(|now| now.serial == when_set.serial);
        refuse_if_dead(call, now.or(Some(Known { alive: false, ..when_set })))
    })
}

/// The memory object or the sampler whose handle a kernel's argument holds.
fn object_in(call: Call, value: ArgumentValue) -> Option<(u64, Known)> {
    let ArgumentValue::Bytes(_, bytes) = value else { return None };
    let handle = u64::from_ne_bytes(bytes[..].try_into().ok()?);
    let can_be_argument = |known: &Known| matches!(known.kind.handle_type(), Kind::Buffer | Kind::Sampler);
    Some((handle, call.ledger().identify(Key::opencl(handle)).filter(can_be_argument)?))
}

/// Call it after a call that has succeeded.
pub fn learn_from(call: Call, operation: &Operation, outcome: Outcome) {
    match *operation {
        Operation::SetArgument(kernel, index, value) => {
            let object = object_in(call, value);
            call.objects().kernels.with(call.ledger(), kernel, |info| match object.filter(|_| info.serial.is_some()) {
                Some(object) => info.objects.insert(index, object),
                None => info.objects.remove(&index),
            });
        }
        // If a query returns a handle, the object is alive, whatever the ledger thought.
        Operation::Query(_, name, reply) => {
            let kind = match name {
                CL_EVENT_COMMAND_QUEUE | CL_QUEUE_DEVICE_DEFAULT => Kind::Queue,
                CL_EVENT_CONTEXT | CL_QUEUE_CONTEXT | CL_PROGRAM_CONTEXT => Kind::Context,
                _ => return,
            };
            let handle = reply.word(outcome, 0).unwrap_or(0);
            if call.ledger().lookup(kind, Key::opencl(handle)).is_some_and(|object| !object.alive) {
                call.ledger().mark(kind, Key::opencl(handle), Marks::MAY_RETURN);
            }
        }
        _ => {}
    }
}
