//! One call's way through the tracer. `enter` writes what a crash should leave behind, and `leave` adds the outcome.

use clmem_ledger::Holder;
use clmem_report::spool::Slot;

use super::kernels::write_launch;
use super::memory::{Changes, to_be_released};
use super::sink::Sink;
use super::tracer::Tracer;
use super::transfers::Movement;
use crate::boundary::guarded_heavy;
use crate::call::Call;
use crate::cl::{CallId, Command, Handle, Operation, Origin, Outcome, Request, Returned};
use crate::json::Line;
use crate::nvtx;
use crate::objects::Name;

/// A call that has been entered.
#[derive(Default)]
pub struct Entry {
    line: Line,
    start: u64,
    /// The place in the spool that holds the line while the call is in progress.
    slot: Option<Slot>,
    has_nvtx_range: bool,
    released: Vec<(Name, u64)>,
    movement: Option<Movement>,
}

impl Tracer {
    /// The entry goes to `leave`. There is none for a call that cannot be traced.
    pub fn enter(&'static self, call: Call, operation: &Operation, request: &mut dyn Request) -> Option<Box<Entry>> {
        if !self.admits_call() {
            return None;
        }
        let _uncancellable = self.hold_cancellation();
        let mut entry = Box::new(Entry { released: to_be_released(call, operation), ..Entry::default() });
        if self.has_nvtx
            && let Some(bytes) = bytes_for_nvtx(call, operation, &entry.released)
        {
            nvtx::push(call.id.name(), bytes);
            entry.has_nvtx_range = true;
        }
        if let Some(sink) = self.sink() {
            self.begin_line(sink, call, operation, request, &mut entry);
        }
        // The program can learn from an event's callback that its data has arrived, so the dump has to come first.
        if let (Some(dumps), Operation::SetEventCallback(_, callback)) = (&self.dumps, operation) {
            let process = call.process;
            let sink = move || self.free_sink().filter(|_| !process.switches.is_stopped());
            let dump = move || _ = guarded_heavy(|| sink().inspect(|sink| dumps.collect(sink)));
            callback.preceded_by(dump).inspect(|&relay| request.replace(relay));
        }
        Some(entry)
    }

    fn begin_line(&self, sink: &Sink, call: Call, operation: &Operation, request: &dyn Request, entry: &mut Entry) {
        let line = &mut entry.line;
        *line = sink.head_of_call(call.id.name());
        if call.holder() == Holder::Manager {
            line.key("by").word("manager");
        }
        let head = line.0.len();
        self.names.write_arguments(line, call, request);
        if has_a_site(operation) {
            self.write_python_site(line, call.process, || call.site());
        }
        match operation {
            Operation::Enqueue(_, _, Command::Launch(kernel, _)) => write_launch(line, call, *kernel),
            Operation::Enqueue(_, _, command) => entry.movement = self.mappings.movement_of(call, command),
            // A build is noted before it starts, because its callback may make kernels.
            Operation::Build(build) => {
                build
                    .step
                    .program()
                    .inspect(|&program| call.objects().programs.note_build(call.ledger(), program, build));
            }
            _ => {}
        }
        if let Some(movement) = &entry.movement {
            movement.write(line, call, &self.names);
            self.dumps.iter().for_each(|dumps| dumps.before_transfer(sink, line, movement));
        }
        let (start, slot) = sink.enter(line, head);
        (entry.start, entry.slot) = (start, Some(slot));
    }

    pub fn leave(&self, call: Call, operation: &Operation, mut entry: Box<Entry>, outcome: Outcome) {
        // If the program has forked within the call, this is the child, and the locks are the parent's.
        if call.process.switches.is_stopped() {
            return;
        }
        let sink = self.sink().filter(|_| entry.slot.is_some());
        let end = sink.map_or(0, Sink::now);
        let _uncancellable = self.hold_cancellation();
        if entry.has_nvtx_range {
            nvtx::pop();
        }
        let changes = Changes::of(call, operation, outcome, &entry.released);
        match (operation, outcome.made().filter(|_| sink.is_some() || self.has_nvtx)) {
            (Operation::CreateProgram(_, code), Some(made)) => {
                call.objects().programs.note_code(call.ledger(), made, *code)
            }
            (Operation::Build(link), Some(made)) => call.objects().programs.note_build(call.ledger(), made, link),
            _ => {}
        }
        if let Some(sink) = sink {
            entry.line.key("duration").number(end - entry.start);
            self.write_outcome(&mut entry.line, call, outcome);
            changes.write(&mut entry.line);
            self.dumps.iter().filter(|_| tells_of_completion(call, operation)).for_each(|dumps| dumps.collect(sink));
            if outcome.is_success() {
                self.write_success(&mut entry, call, operation, outcome, &changes);
            }
            sink.complete(&mut entry.line, entry.slot, end);
            // This comes after the line, because describing a kernel can take a build of its own.
            self.describe_new_kernels(call, operation, outcome);
        }
        self.log(call.process, &changes, || call.site());
    }

    fn write_outcome(&self, line: &mut Line, call: Call, outcome: Outcome) {
        line.key("status").number(outcome.status);
        if outcome.origin == Origin::Refusal {
            line.key("refused").raw("true");
        }
        match outcome.returned {
            Returned::Handle(handle) => _ = self.names.write_handle(line.key("result"), call, handle.pair()),
            Returned::Address(address) => _ = line.key("result").raw(if address == 0 { "null" } else { "\"host\"" }),
            Returned::Nothing => {}
        }
    }

    fn write_success(&self, entry: &mut Entry, call: Call, operation: &Operation, outcome: Outcome, changes: &Changes) {
        let line = &mut entry.line;
        if let Some(event) = operation.event().and_then(|event| outcome.written(event)) {
            self.names.write_handle(line.key("event"), call, event.any().pair());
        }
        match (operation, &mut entry.movement) {
            (&Operation::SetArgument(kernel, index, value), _) => self.set_argument(line, call, kernel, index, value),
            (Operation::CreateKernels(_, made), _) => self.write_made(line, call, &made.list(outcome)),
            (Operation::CreateSubDevices(_, made), _) => self.write_made(line, call, &made.list(outcome)),
            (Operation::Enqueue(queue, event, command), Some(movement)) => {
                self.mappings.update(call, command, movement, outcome);
                if let (Some(dumps), Command::Transfer(transfer)) = (&self.dumps, command) {
                    // That is a new reference to the command's event, or to a marker behind the command.
                    let event = || {
                        outcome
                            .written(*event)
                            .map_or_else(|| call.driver().marker(*queue), |it| call.driver().retain(it))
                            .ok()
                    };
                    dumps.after_transfer(line, movement, transfer.is_blocking, event);
                }
            }
            _ => self.dumps.iter().for_each(|dumps| dumps.after_call(line, call.id, operation, changes.blocks.last())),
        }
    }

    fn write_made<const KIND: usize>(&self, line: &mut Line, call: Call, made: &[Handle<KIND>]) {
        line.key("made").list(made, |line, handle| self.names.write_handle(line, call, handle.any().pair()));
    }

    fn describe_new_kernels(&self, call: Call, operation: &Operation, outcome: Outcome) {
        match (*operation, outcome.made()) {
            (Operation::CreateKernel(program, _), Some(kernel)) => self.describe_kernel(call, kernel, Some(program)),
            (Operation::CreateKernels(program, made), _) => {
                made.list(outcome).iter().for_each(|&kernel| self.describe_kernel(call, kernel, Some(program)));
            }
            _ => {}
        }
    }
}

fn has_a_site(operation: &Operation) -> bool {
    use Operation::*;
    matches!(operation, Allocate(_) | CreateImage(_) | CreateSubBuffer(..) | Build(_) | Enqueue(..))
}

/// The payload of a call's NVTX range. Only allocations, releases of memory and builds have a range.
fn bytes_for_nvtx(call: Call, operation: &Operation, released: &[(Name, u64)]) -> Option<u64> {
    match operation {
        Operation::Allocate(allocation) => Some(allocation.bytes),
        Operation::CreateImage(image) => Some(image.shape().bytes() as u64),
        Operation::CreateSubBuffer(..) => Some(0),
        Operation::Build(build) => {
            let recipe = build.step.program().map(|program| call.objects().programs.recipe(call.ledger(), program));
            Some(recipe.map_or(0, |recipe| recipe.source.len() + recipe.il.len()) as u64)
        }
        _ => released.iter().map(|&(_, bytes)| bytes).reduce(u64::saturating_add),
    }
}

/// True if the program can learn from the call that a command has completed.
fn tells_of_completion(call: Call, operation: &Operation) -> bool {
    use CallId::*;
    let waits = matches!(call.id, clFinish | clWaitForEvents | clReleaseCommandQueue | clMemBlockingFreeINTEL);
    let blocks = matches!(operation, Operation::Enqueue(_, _, Command::Transfer(transfer)) if transfer.is_blocking);
    waits || blocks || matches!(call.id, clGetEventInfo | clGetEventProfilingInfo)
}
