//! Works out why a call has failed.
//!
//! The driver has just refused these arguments, so any handle among them may be bad. It is asked only about objects that
//! the ledger knows to be held.

use clmem_ledger::{FailureCause, Key, Kind, Member, Parameter};
use opencl_sys::*;

use super::bounds;
use crate::call::Call;
use crate::cl::{
    ArgumentValue, Command, Device, Grid, Kernel, Operation, Outcome, Program, Queue, Request, Subject, Value, invalid,
};
use crate::objects::arguments;

const MOST_LETTERS: usize = 300;

pub fn explain(call: Call, request: &dyn Request, outcome: Outcome) -> Option<FailureCause> {
    let (status, is_held) = (outcome.status, |kind, handle| call.holds(kind, handle));
    let mut null = None;
    request.each_argument(&mut |name, value| {
        if matches!(value, Value::Handle(handle) if handle.raw == 0 && invalid(handle.kind) == status) {
            null.get_or_insert(name);
        }
    });
    match request.operation() {
        _ if null.is_some() => Some(FailureCause::NullHandle { argument: null?.to_owned() }),
        _ if status == CL_INVALID_CONTEXT => different_contexts(call, request),
        Operation::Enqueue(queue, _, Command::Launch(kernel, grid))
            if is_held(Kind::Queue, queue.raw()) && is_held(Kind::Kernel, kernel.raw()) =>
        {
            different_contexts(call, request).or_else(|| FailedLaunch::new(call, queue, kernel)?.explain(status, grid))
        }
        Operation::Enqueue(_, _, Command::Transfer(transfer)) if status == CL_INVALID_VALUE => {
            bounds::of_transfer(call, &transfer)
        }
        Operation::CreateSubBuffer(parent, _, region)
            if matches!(status, CL_INVALID_VALUE | CL_INVALID_BUFFER_SIZE) =>
        {
            bounds::of_buffer(call, parent, region.first()?.origin.saturating_add(region.first()?.size))
        }
        Operation::SetArgument(kernel, _, ArgumentValue::Bytes(_, bytes))
            if matches!(status, CL_INVALID_MEM_OBJECT | CL_INVALID_SAMPLER) =>
        {
            let kind = if status == CL_INVALID_SAMPLER { Kind::Sampler } else { Kind::Buffer };
            let argument = call.ledger().member(kind, Key::opencl(u64::from_ne_bytes(bytes[..].try_into().ok()?)))?;
            let kernel = call.ledger().member(Kind::Kernel, kernel.key())?;
            (kernel.context_serial != argument.context_serial)
                .then_some(FailureCause::DifferentContexts([kernel, argument]))
        }
        Operation::Allocate(allocation) if allocation.bytes == 0 => Some(FailureCause::ZeroSize),
        Operation::SetArgument(kernel, index, _)
            if status == CL_INVALID_ARG_INDEX && is_held(Kind::Kernel, kernel.raw()) =>
        {
            let count = call.driver().number(Subject::Kernel(kernel), CL_KERNEL_NUM_ARGS)?;
            Some(FailureCause::NoSuchArgument { kernel: call.driver().kernel_name(kernel), index, count })
        }
        Operation::CreateKernel(program, name)
            if status == CL_INVALID_KERNEL_NAME && is_held(Kind::Program, program.raw()) =>
        {
            let cached = call.objects().programs.cached(program);
            let built = cached.as_ref().map_or(program, |cached| cached.backing.program());
            let available = call.driver().text(Subject::Program(built), CL_PROGRAM_KERNEL_NAMES)?.replace(';', ", ");
            Some(FailureCause::NoSuchKernel { name: shortened(&name.lossy()), available: shortened(&available) })
        }
        Operation::Build(build)
            if matches!(status, CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE) =>
        {
            // A build's callback may have released the program.
            let program = build.step.program().or(outcome.made()).filter(|it| is_held(Kind::Program, it.raw()))?;
            first_error(call, program).map(FailureCause::BuildError)
        }
        _ => None,
    }
}

fn shortened(text: &str) -> String {
    text.trim().chars().take(MOST_LETTERS).collect()
}

fn first_error(call: Call, program: Program) -> Option<String> {
    let log_of = |device| call.driver().text(Subject::Build(program, device), CL_PROGRAM_BUILD_LOG);
    let logs: Vec<_> = call.driver().devices_of_program(program).into_iter().filter_map(log_of).collect();
    let lines = || logs.iter().flat_map(|log| log.lines()).filter(|line| !line.trim().is_empty());
    let containing = |word: &str| lines().find(|line| line.to_lowercase().contains(word));
    containing("error:").or_else(|| containing("error")).or_else(|| lines().next()).map(shortened)
}

fn different_contexts(call: Call, request: &dyn Request) -> Option<FailureCause> {
    let mut members: Vec<Member> = Vec::new();
    request.each_argument(&mut |_, value| match value {
        Value::Handle(handle) => members.extend(call.ledger().member(handle.kind, handle.key())),
        // A driver stops at the first bad handle, so the list may be shorter than the program says.
        Value::Handles(kind, list) => {
            members.extend(list.iter().map_while(|&it| call.ledger().member(kind, Key::opencl(it))))
        }
        _ => {}
    });
    let first = *members.first()?;
    let other = *members.iter().find(|other| other.context_serial != first.context_serial)?;
    Some(FailureCause::DifferentContexts([first, other]))
}

struct FailedLaunch {
    call: Call,
    kernel: Kernel,
    name: String,
    device: Device,
}

impl FailedLaunch {
    fn new(call: Call, queue: Queue, kernel: Kernel) -> Option<FailedLaunch> {
        Some(FailedLaunch {
            call,
            kernel,
            name: call.driver().kernel_name(kernel),
            device: call.driver().device_of(queue)?,
        })
    }

    /// Drivers differ in which of these errors they give for which fault, so every limit is compared.
    fn explain(&self, status: i32, grid: Grid) -> Option<FailureCause> {
        match status {
            CL_INVALID_KERNEL_ARGS => Some(self.unset_arguments()),
            CL_INVALID_WORK_GROUP_SIZE | CL_INVALID_WORK_ITEM_SIZE => {
                self.work_group(&grid.local).or_else(|| uneven(grid)).or_else(|| self.local_memory())
            }
            CL_OUT_OF_RESOURCES | CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_INVALID_VALUE => {
                self.local_memory().or_else(|| self.work_group(&grid.local).filter(|_| status == CL_OUT_OF_RESOURCES))
            }
            _ => None,
        }
    }

    fn of_kernel(&self, name: u32) -> Option<u64> {
        self.call.driver().number(Subject::WorkGroup(self.kernel, self.device), name)
    }

    fn of_device(&self, name: u32) -> Option<u64> {
        self.call.driver().number(Subject::Device(self.device), name)
    }

    fn unset_arguments(&self) -> FailureCause {
        let driver = self.call.driver();
        let count = driver.number(Subject::Kernel(self.kernel), CL_KERNEL_NUM_ARGS).unwrap_or(0);
        let name_of =
            |index| driver.text(Subject::Argument(self.kernel, index), CL_KERNEL_ARG_NAME).unwrap_or_default();
        let unset = arguments::unset(self.kernel, count).map(|index| Parameter { index, name: name_of(index) });
        FailureCause::UnsetArguments { kernel: self.name.clone(), unset: unset.collect() }
    }

    fn local_memory(&self) -> Option<FailureCause> {
        let (needed, limit) = (self.of_kernel(CL_KERNEL_LOCAL_MEM_SIZE)?, self.of_device(CL_DEVICE_LOCAL_MEM_SIZE)?);
        (needed > limit).then(|| FailureCause::LocalMemory { kernel: self.name.clone(), needed, limit })
    }

    fn work_group(&self, local: &[usize]) -> Option<FailureCause> {
        let (driver, kernel) = (self.call.driver(), self.name.clone());
        let sides: [u64; 3] = std::array::from_fn(|at| local.get(at).map_or(1, |&side| side as u64));
        let size = sides.into_iter().fold(1, u64::saturating_mul);
        let device_limit = self.of_device(CL_DEVICE_MAX_WORK_GROUP_SIZE).filter(|_| !local.is_empty())?;
        let limit = self.of_kernel(CL_KERNEL_WORK_GROUP_SIZE).unwrap_or(device_limit).min(device_limit);
        let required = driver.number(Subject::WorkGroup(self.kernel, self.device), CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
        if let Some(required) = required.filter(|&required| required != [0; 3] && required != sides) {
            return Some(FailureCause::WorkGroupNotAsRequired { kernel, size: sides, required });
        }
        if size > limit {
            return Some(FailureCause::WorkGroupTooLarge { kernel, size, limit, device_limit });
        }
        let widest: [u64; 3] = driver.number(Subject::Device(self.device), CL_DEVICE_MAX_WORK_ITEM_SIZES)?;
        let at = (0..3).find(|&at| sides[at] > widest[at])?;
        Some(FailureCause::WorkGroupTooWide { dimension: at as u32, size: sides[at], limit: widest[at] })
    }
}

fn uneven(grid: Grid) -> Option<FailureCause> {
    let mut sides = (0..).zip(grid.global.iter().zip(grid.local.iter()));
    let (dimension, (&global, &local)) = sides.find(|(_, (global, local))| !global.is_multiple_of(**local))?;
    Some(FailureCause::UnevenWorkGroups { dimension, global: global as u64, local: local as u64 })
}
