//! Describes a CUDA call to the runtime's `CallRecord`.

use clmem_ledger::{Holder, Kind};
use clmem_runtime::call_record::{CallRecord, write_script_site};
use clmem_runtime::trace::{Line, MemoryChanges, TracedMemory, Tracer};

use super::launches::{self, Signatures};
use super::names::Names;
use super::transfers;
use crate::api::{Operation, Place, SUCCESS, Status, Value, handle_of, key};
use crate::call::Call;

/// Visits each argument of a call, with its name.
pub type Arguments<'a> = &'a dyn Fn(&mut dyn FnMut(&str, Value));

pub struct Trace {
    tracer: &'static Tracer,
    names: Names,
    signatures: Signatures,
}

impl Trace {
    pub fn new(tracer: &'static Tracer) -> Trace {
        Trace { tracer, names: Names::default(), signatures: Signatures::default() }
    }

    /// The record goes to `leave`. There is none for a call that cannot be traced.
    pub fn enter(&self, call: &Call, operation: &Operation, arguments: Arguments) -> Option<CallRecord> {
        CallRecord::enter(
            call.process,
            call.id.name(),
            Holder::Program,
            || bytes_for_nvtx(call, operation),
            |_, line| self.write_request(line, call, operation, arguments),
        )
    }

    fn write_request(&self, line: &mut Line, call: &Call, operation: &Operation, arguments: Arguments) {
        line.key("args").raw("{");
        arguments(&mut |name, value| {
            if !matches!(value, Value::Absent | Value::Address(0)) {
                self.names.write_value(line.key(name), call, value);
            }
        });
        line.raw("}");
        let record_of = |transfer| transfers::record_of(call, &self.names, &transfer);
        let stream = match *operation {
            Operation::Launch(ref launch) => {
                launches::write(line, call, &self.names, &self.signatures, launch);
                Some(launch.shape.stream)
            }
            Operation::Copy(transfer, stream) => {
                record_of(transfer).write(line.key("transfer"));
                stream
            }
            Operation::CopyBatch(batch, stream) => {
                line.key("transfers").list(batch.transfers(), |line, it| record_of(it).write(line));
                Some(stream)
            }
            _ => None,
        };
        if stream.is_some_and(|stream| call.is_captured(stream)) {
            line.key("captured").raw("true");
        }
        if matches!(
            operation,
            Operation::Allocate(_) | Operation::Launch(_) | Operation::Copy(..) | Operation::Load { .. }
        ) {
            write_script_site(line, call.process, || call.site());
        }
    }

    pub fn leave(&self, call: &Call, operation: &Operation, record: CallRecord, status: Status, is_refused: bool) {
        let changes = || {
            let (all, are_freed) =
                (call.changes.take(), !matches!(operation, Operation::Allocate(_) | Operation::Register(..)));
            self.update_names(call, operation, &all, are_freed, status);
            MemoryChanges { all: all.into_iter().map(|it| it.1).collect(), are_freed }
        };
        record.leave(
            status,
            is_refused,
            || call.site(),
            changes,
            |_, line| {
                if status == SUCCESS {
                    self.write_results(line, call, operation);
                }
            },
        );
    }

    fn write_results(&self, line: &mut Line, call: &Call, operation: &Operation) {
        if let Some((kind, handle)) = result_of(operation) {
            self.names.write_value(line.key("result"), call, Value::Object(kind, handle));
        }
        if let Operation::Copy(transfer, stream) = operation {
            transfers::dump(line, call, &self.names, self.tracer, transfer, *stream);
        }
    }

    fn update_names(
        &self,
        call: &Call,
        operation: &Operation,
        changes: &[(u64, TracedMemory)],
        are_freed: bool,
        status: Status,
    ) {
        // The handle of memory from `cuMemCreate` is no address. That memory gets its addresses when it is mapped.
        let has_address = !matches!(operation, Operation::Allocate(it) if matches!(it.place, Place::Physical(_)));
        for (handle, block) in changes.iter().filter(|(_, block)| block.name.0 == Kind::Buffer && has_address) {
            let start = handle_of(*handle);
            match are_freed {
                true => self.names.remove(start, block.name),
                false => self.names.add(start..start.saturating_add(block.bytes), block.name),
            }
        }
        match (*operation, status) {
            (Operation::Map(start, bytes, memory), SUCCESS) => {
                let known = call.ledger().lookup(Kind::Buffer, key(memory.0)).filter(|known| known.alive);
                known.inspect(|it| self.names.add(start.0..start.0.saturating_add(bytes as u64), (it.kind, it.serial)));
            }
            (Operation::Unmap(start, bytes), SUCCESS) => {
                self.names.remove_all_in(start.0..start.0.saturating_add(bytes as u64))
            }
            _ => {}
        }
    }
}

/// The object that a call has made or found. Call it only after a success.
fn result_of(operation: &Operation) -> Option<(Kind, u64)> {
    match *operation {
        Operation::Allocate(allocation) => Some((allocation.kind, allocation.made.get())),
        Operation::Create(kind, made) => Some((kind, made.get())),
        Operation::Load { made, .. } => Some((Kind::Module, made.get())),
        Operation::CreateContext(made, _) | Operation::RetainPrimary(made, _) => Some((Kind::Context, made.get())),
        _ => None,
    }
}

/// The payload of a call's NVTX range. Only allocations, releases of memory and loads have a range.
fn bytes_for_nvtx(call: &Call, operation: &Operation) -> Option<u64> {
    match *operation {
        Operation::Allocate(allocation) => Some(allocation.bytes.unwrap_or(0)),
        Operation::Register(_, bytes) => Some(bytes as u64),
        Operation::Free(kind @ (Kind::Buffer | Kind::Array), handle) => {
            Some(call.ledger().lookup(kind, key(handle))?.bytes)
        }
        Operation::Load { .. } => Some(0),
        _ => None,
    }
}
