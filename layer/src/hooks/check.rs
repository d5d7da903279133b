//! `--check`: keeps released handles from the driver. When in doubt, it lets the call through.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use clmem_ledger::Kind;
use clmem_ledger::{Known, Marks, Misuse};
use opencl_sys::*;

use super::{Call, Hook, Values};
use crate::abi::*;
use crate::dispatch::CallId;

const CL_INVALID_COMMAND_BUFFER_KHR: Status = -1138;
const SHARDS: usize = 16;

/// A kernel's serial, and the objects that its arguments are set to.
type KernelArguments = (u64, BTreeMap<u32, (u64, Known)>);

#[derive(Default)]
pub struct Checker {
    /// One bit for each handle type of which the program may get objects that clmem never saw made.
    /// Such an object can lie at a released one's address.
    distrusted: AtomicU32,
    kernels: [Mutex<HashMap<u64, KernelArguments>>; SHARDS],
}

impl Checker {
    pub fn distrust(&self, kind: Kind) {
        self.distrusted.fetch_or(1 << kind as u32, Ordering::Relaxed);
    }

    pub fn trusts(&self, kind: Kind) -> bool {
        self.distrusted.load(Ordering::Relaxed) & 1 << kind.handle_type() as u32 == 0
    }

    fn is_surely_dead(&self, object: &Known) -> bool {
        // Drivers differ in what keeps a sub-device, and a freed SVM address may be ordinary memory now.
        let is_checked = !matches!(object.kind, Kind::SubDevice | Kind::Svm) && self.trusts(object.kind);
        is_checked && !object.alive && !object.marks.has(Marks::MAY_RETURN)
    }

    fn shard(&self, kernel: Kernel) -> MutexGuard<'_, HashMap<u64, KernelArguments>> {
        self.kernels[(kernel.0 >> 6) as usize % SHARDS].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_arguments<T: Default>(
        &self,
        call: &Call,
        kernel: Kernel,
        work: impl FnOnce(&mut BTreeMap<u32, (u64, Known)>) -> T,
    ) -> T {
        let Some(known) = call.ledger().lookup(Kind::Kernel, kernel.0) else { return T::default() };
        let mut shard = self.shard(kernel);
        let (serial, arguments) = shard.entry(kernel.0).or_default();
        // The address may have belonged to an earlier kernel.
        if std::mem::replace(serial, known.serial) != known.serial {
            arguments.clear();
        }
        work(arguments)
    }

    pub(super) fn copy_arguments(&self, call: &Call, from: Kernel, to: Kernel) {
        let copy = self.with_arguments(call, from, |arguments| arguments.clone());
        self.with_arguments(call, to, |arguments| *arguments = copy);
    }

    /// A kernel does not retain its arguments (OpenCL 3.0, "Setting Kernel Arguments").
    #[cold]
    pub(super) fn launch(&self, call: &Call, kernel: Kernel) -> Result<(), Status> {
        for (handle, when_set) in
            self.with_arguments(call, kernel, |arguments| arguments.values().copied().collect::<Vec<_>>())
        {
            let now = call.ledger().lookup(when_set.kind, handle).filter(|now| now.serial == when_set.serial);
            let object = now.unwrap_or(Known { alive: false, ..when_set });
            if self.is_surely_dead(&object) {
                return misused(call, Misuse::UseAfterRelease, &object).or(Err(CL_INVALID_KERNEL_ARGS));
            }
        }
        Ok(())
    }
}

/// Records a misuse. Under `--check` the result refuses the call.
pub(super) fn misused(call: &Call, misuse: Misuse, object: &Known) -> Result<(), Status> {
    call.ledger().add_misuse(misuse, object, call.site());
    if call.is_checked() { Err(invalid(object.kind)) } else { Ok(()) }
}

pub(super) fn invalid(kind: Kind) -> Status {
    match kind {
        Kind::Context => CL_INVALID_CONTEXT,
        Kind::Queue => CL_INVALID_COMMAND_QUEUE,
        Kind::Buffer | Kind::Image | Kind::Pipe => CL_INVALID_MEM_OBJECT,
        Kind::Svm => CL_INVALID_VALUE,
        Kind::Program => CL_INVALID_PROGRAM,
        Kind::Kernel => CL_INVALID_KERNEL,
        Kind::Event => CL_INVALID_EVENT,
        Kind::Sampler => CL_INVALID_SAMPLER,
        Kind::SubDevice => CL_INVALID_DEVICE,
        Kind::CommandBuffer => CL_INVALID_COMMAND_BUFFER_KHR,
    }
}

fn refuse_if_dead(call: &Call, object: Option<Known>) -> Result<(), Status> {
    match object {
        Some(object) if call.process.checker.is_surely_dead(&object) => misused(call, Misuse::UseAfterRelease, &object),
        _ => Ok(()),
    }
}

/// Checks every handle among a call's arguments.
///
/// # Safety
/// The arguments are as OpenCL requires.
pub(super) unsafe fn handles(call: &Call, arguments: Values) -> Result<(), Status> {
    // SAFETY: OpenCL requires each list to be as long as its count says.
    unsafe { each_handle(arguments, |kind, handle| refuse_if_dead(call, call.ledger().lookup(kind, handle))) }
}

/// Stops at the first handle that `check` refuses.
///
/// # Safety
/// Each list among the arguments is as long as the argument before it says.
pub(super) unsafe fn each_handle(
    arguments: Values,
    check: impl Fn(Kind, u64) -> Result<(), Status>,
) -> Result<(), Status> {
    let mut count = 0;
    for &(name, value) in arguments {
        match value {
            Value::Unsigned(number) => count = number as usize,
            Value::Handle(kind, handle) => check(kind, handle)?,
            Value::Handles(kind, list) => {
                // SAFETY: a list's length is the argument before it.
                let refusal = unsafe { array(list, count) }.iter().try_for_each(|&handle| check(kind, handle));
                refusal.map_err(|status| if name == "wait_list" { CL_INVALID_EVENT_WAIT_LIST } else { status })?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// A handle that a query returns is the driver's word that the object lives, whatever the ledger thought.
///
/// # Safety
/// The call succeeded with these arguments.
pub(super) unsafe fn note_query_result(call: &Call, arguments: Values) {
    let [.., (_, Value::Unsigned(name)), (_, Value::Unsigned(8..)), ("param_value", Value::Pointer(answer)), _] =
        *arguments
    else {
        return;
    };
    let kind = match (call.id, name as u32) {
        (CallId::clGetEventInfo, CL_EVENT_COMMAND_QUEUE) => Kind::Queue,
        (CallId::clGetCommandQueueInfo, CL_QUEUE_DEVICE_DEFAULT) => Kind::Queue,
        (_, CL_EVENT_CONTEXT | CL_QUEUE_CONTEXT | CL_PROGRAM_CONTEXT) => Kind::Context,
        _ => return,
    };
    // SAFETY: the driver has just written a handle there.
    let handle = if answer.is_null() { 0 } else { unsafe { answer.cast::<u64>().read_unaligned() } };
    if call.ledger().lookup(kind, handle).is_some_and(|object| !object.alive) {
        call.ledger().mark(kind, handle, Marks::MAY_RETURN);
    }
}

/// The kernel, and the argument's index, size and value. The size is 0 for a pointer.
pub struct SetArgument(pub Kernel, pub u32, pub usize, pub Pointer);

impl SetArgument {
    /// # Safety
    /// The value is null, or has the stated size.
    unsafe fn object(&self, call: &Call) -> Option<(u64, Known)> {
        let SetArgument(_, _, size, value) = *self;
        // SAFETY: the caller's promise.
        let handle = (call.is_checked() && size == 8 && !value.is_null())
            .then(|| unsafe { value.cast::<u64>().read_unaligned() })?;
        let is_argument = |known: &Known| matches!(known.kind.handle_type(), Kind::Buffer | Kind::Sampler);
        Some((handle, call.ledger().identify(handle).filter(is_argument)?))
    }
}

impl Hook<Status> for SetArgument {
    const ALWAYS: bool = false;
    const NEEDS_ROOM: bool = false;

    unsafe fn before(&mut self, call: &Call) -> Result<(), Status> {
        // SAFETY: the caller's promise.
        refuse_if_dead(call, unsafe { self.object(call) }.map(|(_, known)| known))
    }

    unsafe fn after(&mut self, call: &Call, _: &mut Status, status: Status) {
        if status == CL_SUCCESS && call.is_checked() {
            // SAFETY: the caller's promise.
            let object = unsafe { self.object(call) };
            call.process.checker.with_arguments(call, self.0, |arguments| match object {
                Some(object) => arguments.insert(self.1, object),
                None => arguments.remove(&self.1),
            });
        }
    }
}
