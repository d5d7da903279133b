//! The account stage tells the ledger what each call made, retained, released or built.
//!
//! A creation is entered after the driver has returned. A release is entered before the driver sees it, because once the
//! driver has freed a handle, another thread can be given the same address.

mod bounds;
mod builds;
mod causes;
mod commands;
mod contexts;
mod creation;
mod destruction;
mod devices;
mod failures;
mod look_up;
mod maps;
mod measured;
mod memory;
mod programs;
mod queued_free;
mod references;
mod release_time;
mod usage;
mod user_events;
mod uses;
mod variants;

use clmem_ledger::{CommandClass, Creation, Kind, Marks, Release};
use clmem_runtime::boundary::guarded;
use clmem_runtime::process::Measuring;
use opencl_sys::CL_EVENT_COMMAND_EXECUTION_STATUS;

use self::creation::record;
use self::destruction::SafeCallbacks;
use self::variants::Variants;
use crate::call::Call;
use crate::cl::{
    ArgumentValue, Awaited, Command, EntryPoints, Kernel, Operation, Origin, Outcome, Request, Status, Subject,
};
use crate::objects::arguments;

pub struct Account {
    entry_points: EntryPoints,
    callbacks: SafeCallbacks,
    variants: Variants,
}

/// What `before` hands to `after`.
pub enum Pending {
    Entered(Entered),
    Freed(Box<queued_free::QueuedFree>),
    Context(Box<contexts::Started>),
    Build(Box<builds::BuildStart>, Option<Measuring>),
}

/// What the ledger has been told before the driver is called. It is taken back if the call fails.
#[derive(Default)]
pub struct Entered {
    /// The device on which an allocation's bytes are reserved against `--limit`.
    reserved_on: Option<u8>,
    release: Option<Release>,
    is_timed: bool,
    measuring: Option<Measuring>,
}

impl Account {
    pub fn new(entry_points: EntryPoints) -> Account {
        Account { entry_points, callbacks: SafeCallbacks::new(), variants: Variants::default() }
    }

    /// An error keeps the call from the driver.
    pub fn before(&self, call: Call, operation: &Operation, request: &mut dyn Request) -> Result<Pending, Status> {
        // After these two calls, the driver may hand the object back even once the program has released it.
        let may_return = |kind, handle| call.ledger().mark(kind, handle, Marks::MAY_RETURN);
        let measure = || call.process().is_metering().then(|| measured::begin(call, operation))?;
        match *operation {
            Operation::SetDefaultQueue(queue) => may_return(Kind::Queue, queue.key()),
            Operation::SetEventCallback(event, ..) => {
                may_return(Kind::Event, event.key());
                // A program can pace itself by a callback, as it can by a wait.
                call.ledger().note_wait(event.key());
            }
            Operation::SetUserEventStatus(event, status @ ..=0) => user_events::setting(call, event, status),
            Operation::CreateContext(context) => return Ok(Pending::Context(contexts::start(call, &context))),
            Operation::Build(build) => {
                let measuring = measure();
                return Ok(Pending::Build(builds::start(call, &build, request), measuring));
            }
            Operation::CreateQueue(..) => {
                return Ok(Pending::Entered(Entered { measuring: measure(), ..Entered::default() }));
            }
            Operation::CreateImage(image) if image.parent().is_none() => {
                return self
                    .before_frequent(call, &Operation::Allocate(image.allocation()), request)
                    .map(Pending::Entered);
            }
            Operation::EnqueueFree { pointers, event, has_callback: false, .. } => {
                self.before_frequent(call, operation, request)?;
                return queued_free::begin(call, &pointers, event, request, &self.callbacks).map(Pending::Freed);
            }
            _ => return self.before_frequent(call, operation, request).map(Pending::Entered),
        }
        Ok(Pending::Entered(Entered::default()))
    }

    /// The little that even a call which does not enter the pipeline needs.
    #[inline(always)]
    pub fn after_idle(operation: &Operation, outcome: Outcome) {
        let Operation::SetArgument(kernel, index, value) = *operation else { return };
        let value = outcome.is_success().then_some(value);
        match arguments::of(kernel) {
            Some(known) => known.set(index, value),
            None if value.is_some() => adopt(kernel, index, value),
            None => {}
        }
    }

    #[inline(always)]
    pub fn before_frequent(&self, call: Call, operation: &Operation, request: &dyn Request) -> Result<Entered, Status> {
        let mut entered = Entered::default();
        match *operation {
            Operation::Allocate(allocation) if call.limit().is_some() => {
                entered.reserved_on = call.out_of_line(move |call| memory::reserve(call, allocation))?;
            }
            Operation::Release(object) => {
                let (release, is_timed) = references::release(call, object, &self.callbacks)?;
                (entered.release, entered.is_timed) = (Some(release), is_timed);
            }
            Operation::Enqueue(_, _, Command::Unmap(memory, address)) => {
                call.out_of_line(move |call| maps::unmapping(call, memory, address));
            }
            Operation::Enqueue(_, _, Command::Launch(..)) if call.process().is_metering() => {
                entered.measuring = call.out_of_line(move |call| measured::begin(call, &request.operation()));
            }
            // A longer list may not be read until the driver has accepted it. The loader reads the first event in any case.
            Operation::Wait(Awaited::Events(events)) if events.len() == 1 => uses::waiting(call, events[0]),
            _ => {}
        }
        if (operation.event().is_some() || matches!(operation, Operation::Wait(_)))
            && call.objects().user_events.has_any()
        {
            call.out_of_line(move |call| user_events::awaited(call, request));
        }
        Ok(entered)
    }

    pub fn after(
        &self,
        call: Call,
        operation: &Operation,
        request: &dyn Request,
        pending: Pending,
        outcome: &mut Outcome,
    ) {
        let mut measured = None;
        match (*operation, pending) {
            (Operation::CreateContext(_), _) if outcome.origin == Origin::Reuse => {
                outcome.object().inspect(|&context| references::retain(call, context));
            }
            (Operation::CreateContext(context), Pending::Context(started)) => {
                contexts::created(call, &context, *started, *outcome, &self.callbacks);
            }
            (Operation::CreateSubDevices(parent, made), _) => {
                contexts::split(call, parent, &made.list(*outcome), &self.callbacks);
            }
            (Operation::CreateQueue(context, options), Pending::Entered(entered)) => {
                measured = entered.measuring;
                commands::queue_created(call, context, options, *outcome)
            }
            (Operation::CreateImage(image), Pending::Entered(entered)) => {
                memory::image_created(call, &image, entered.reserved_on, *outcome, &self.callbacks);
            }
            (Operation::CreateProgram(context, code), _) => programs::created(call, context, code, *outcome),
            (Operation::Build(build), Pending::Build(started, measuring)) => {
                measured = measuring;
                builds::finish(call, &build, &started, *outcome, &self.variants)
            }
            (Operation::Query(Subject::Program(program), name, reply), _) => {
                programs::queried(call, program, name, reply, *outcome);
            }
            (Operation::Query(Subject::Device(_), name, reply), _) => devices::queried(call, name, reply, *outcome),
            (Operation::CreateUserEvent(context), _) => user_events::created(call, context, *outcome),
            (Operation::CreateKernel(program, name), _) => {
                outcome.made().inspect(|&kernel| programs::kernel_created(call, kernel, program, &name.lossy(), None));
            }
            (Operation::CreateKernels(program, made), _) => {
                for &kernel in made.list(*outcome).iter() {
                    programs::kernel_created(call, kernel, program, &call.driver().kernel_name(kernel), None);
                }
            }
            (Operation::CloneKernel(original), _) => programs::kernel_cloned(call, original, *outcome),
            (Operation::EnqueueFree { queue, event, pointers, .. }, pending) => {
                if let Pending::Freed(free) = pending {
                    free.finish(call, &pointers, event, *outcome);
                }
                commands::enqueued(call, queue, event, CommandClass::Other, *outcome);
            }
            (Operation::CreateCommandBuffer(queues), _) => commands::buffer_created(call, &queues, *outcome),
            (Operation::EnqueueCommandBuffer(buffer, event), _) => {
                commands::buffer_enqueued(call, buffer, event, *outcome)
            }
            (Operation::LookUp(name), _) => look_up::follow(call, &name.lossy(), outcome, self.entry_points),
            (_, Pending::Entered(entered)) => return self.after_frequent(call, operation, request, entered, *outcome),
            _ => {}
        }
        if outcome.is_success() {
            uses::note(call, operation, request, *outcome);
        }
        if let Some(measuring) = measured {
            measured::end(call, operation, measuring, *outcome);
        }
    }

    #[inline(always)]
    pub fn after_frequent(
        &self,
        call: Call,
        operation: &Operation,
        request: &dyn Request,
        entered: Entered,
        outcome: Outcome,
    ) {
        match *operation {
            Operation::Allocate(allocation) => {
                memory::allocated(call, &allocation, entered.reserved_on, outcome, &self.callbacks);
                // `clSVMAlloc` fails without a status, so the pipeline does not see that as a failure.
                if outcome.object().is_none() && outcome.is_success() {
                    call.out_of_line(move |call| self.note_failure(call, request, outcome));
                }
            }
            Operation::Create(kind, parent, _) if parent.kind == Kind::Buffer => {
                call.out_of_line(move |call| memory::whole_view_created(call, kind, parent, outcome));
            }
            Operation::Create(kind, parent, _) => {
                outcome.object().inspect(|made| _ = record(call, Creation::new(kind, made.key(), Some(parent.pair()))));
            }
            Operation::Retain(object) if outcome.is_success() => references::retain(call, object),
            Operation::Release(object) if !outcome.is_success() => {
                if let Some(release) = entered.release {
                    call.out_of_line(move |call| references::undo(call, object, release));
                }
            }
            Operation::Release(_) if entered.is_timed => call.out_of_line(release_time::end),
            Operation::Enqueue(queue, event, command) => {
                commands::enqueued(call, queue, event, commands::kind_of(&command), outcome);
                if let (Command::Transfer(transfer), true) = (command, outcome.is_success()) {
                    commands::transferred(call, queue, &transfer, outcome);
                }
            }
            Operation::CreateSubBuffer(parent, _, region) => {
                memory::view_created(call, Kind::Buffer, parent, region.first().map_or(0, |it| it.size), outcome);
            }
            Operation::Wait(awaited) => {
                commands::waited(call, awaited, outcome);
                call.process().note_wait();
            }
            Operation::Query(Subject::Event(event), CL_EVENT_COMMAND_EXECUTION_STATUS, _) => {
                call.ledger().note_wait(event.key());
            }
            _ => Account::after_idle(operation, outcome),
        }
        if outcome.is_success() {
            uses::note(call, operation, request, outcome);
        }
        if let Some(measuring) = entered.measuring {
            call.out_of_line(move |call| measured::end(call, &request.operation(), measuring, outcome));
        }
    }

    /// Counts a call that has failed, and explains it if that is possible.
    pub fn note_failure(&self, call: Call, request: &dyn Request, outcome: Outcome) {
        failures::call_failed(call, request, outcome);
    }
}

#[cold]
#[inline(never)]
fn adopt(kernel: Kernel, index: u32, value: Option<ArgumentValue>) {
    guarded(|| arguments::adopt(kernel).inspect(|it| it.set(index, value)));
}
