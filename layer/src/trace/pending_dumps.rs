//! Decides when data is dumped. That of a non-blocking command is dumped once it has arrived, and before the program can
//! know that it has.
//!
//! A program learns of it from a call that waits or asks, or from an event's callback. Each of those first dumps whatever
//! is complete.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clmem_os::heap::keep_for_good;
use clmem_runtime::sync::Locked;
use clmem_runtime::trace::{DataFolder, Dumped, Line, Region, Sink, data_record, write_dumped};
use opencl_sys::{CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS};

use super::transfers::Movement;
use crate::cl::{CallId, Code, Event, ImageShape, Operation, Owned, Subject};

/// The data of a command that has not completed yet.
struct PendingDump {
    id: u64,
    region: Region,
    is_to_host: bool,
    event: Owned<Event>,
    /// This is locked during the dump, so that no thread returns to the program in the middle of it.
    is_settled: Locked<bool>,
}

pub struct Dumps {
    folder: &'static DataFolder,
    pending: Locked<Vec<Arc<PendingDump>>>,
    /// While there are any, waiting for a command could mean waiting for the program.
    unset_user_events: AtomicU64,
}

impl Dumps {
    pub fn new(folder: &'static DataFolder) -> Dumps {
        Dumps { folder, pending: Locked::default(), unset_user_events: AtomicU64::new(0) }
    }

    fn overlapping(&self, region: Region) -> Vec<Arc<PendingDump>> {
        let span = region.span();
        let overlaps =
            |other: &&Arc<PendingDump>| other.region.span().start < span.end && span.start < other.region.span().end;
        self.pending.with(|pending| pending.iter().filter(overlaps).cloned().collect())
    }

    /// If the transfer will overwrite or unmap memory, this dumps what an earlier one is bringing there.
    pub fn before_transfer(&self, sink: &Sink, line: &mut Line, movement: &Movement) {
        let Some(region) = movement.host.filter(|_| movement.is_to_host() || movement.is_unmap()) else { return };
        for earlier in self.overlapping(region) {
            if self.unset_user_events.load(Relaxed) == 0 {
                earlier.event.driver.wait(*earlier.event);
            }
            self.settle_if_complete(sink, &earlier);
            self.settle(sink, &earlier, || Err("a later command took the memory first".to_owned()));
        }
        self.forget_settled();
        if let Some(data) = movement.data().filter(|_| movement.is_unmap()) {
            write_dumped(line, &self.folder.keep_region(data));
        }
    }

    /// Writes `data`, or the `data_id` of the record that will have it. `event` gives an event to wait for.
    pub fn after_transfer(
        &self,
        line: &mut Line,
        movement: &Movement,
        is_blocking: bool,
        event: impl FnOnce() -> Option<Owned<Event>>,
    ) {
        let Some(region) = movement.data() else { return };
        let is_to_host = movement.is_to_host();
        // What is to be written to the device may itself still be on its way from there.
        if is_blocking || !(is_to_host || self.overlapping(region).iter().any(|earlier| earlier.is_to_host)) {
            return write_dumped(line, &self.folder.keep_region(region));
        }
        let Some(event) = event() else {
            return write_dumped(line, &Err("the driver gave no event to wait for".to_owned()));
        };
        let id = self.folder.promise(line);
        let pending = Arc::new(PendingDump { id, region, is_to_host, event, is_settled: Locked::default() });
        self.pending.with(|all| all.push(pending));
    }

    /// Keeps a new program's code or new memory's first contents, and counts user events. `shape` is that of a new image.
    pub fn after_call(&self, line: &mut Line, call: CallId, operation: &Operation, shape: ImageShape) {
        match (call, operation) {
            (CallId::clCreateUserEvent, _) => _ = self.unset_user_events.fetch_add(1, Relaxed),
            (CallId::clSetUserEventStatus, _) => {
                _ = self.unset_user_events.fetch_update(Relaxed, Relaxed, |unset| unset.checked_sub(1));
            }
            (_, Operation::CreateProgram(_, code @ Code::Binaries(..))) => {
                line.key("binaries").list(code.pieces(), |line, binary| {
                    write_dumped(line.raw("{"), &self.folder.keep([binary].into_iter()));
                    line.raw("}")
                });
            }
            (_, Operation::CreateProgram(_, code @ (Code::Source(..) | Code::Il(_)))) => {
                write_dumped(line, &self.folder.keep(code.pieces().into_iter()));
            }
            _ => {
                if let Some(contents) = operation.first_contents(&shape) {
                    write_dumped(line, &self.folder.keep_region(contents));
                }
            }
        }
    }

    /// Dumps whatever has arrived.
    pub fn collect(&self, sink: &Sink) {
        let pending = self.pending.with(|pending| pending.clone());
        if !pending.is_empty() {
            pending.iter().for_each(|pending| self.settle_if_complete(sink, pending));
            self.forget_settled();
        }
    }

    /// Call it at exit. The events are not released, because the driver may be gone.
    pub fn give_up(&self, sink: &Sink) {
        let pending = keep_for_good(Box::new(self.pending.with(std::mem::take)));
        pending.iter().for_each(|it| self.settle(sink, it, || Err("the program never waited for it".to_owned())));
    }

    fn settle_if_complete(&self, sink: &Sink, pending: &PendingDump) {
        let event = &pending.event;
        match event.driver.number(Subject::Event(**event), CL_EVENT_COMMAND_EXECUTION_STATUS).unwrap_or(-1) {
            CL_COMPLETE => self.settle(sink, pending, || self.folder.keep_region(pending.region)),
            ..0 => self.settle(sink, pending, || Err("the command failed".to_owned())),
            _ => {}
        }
    }

    /// Writes the `data` record, unless another thread has.
    fn settle(&self, sink: &Sink, pending: &PendingDump, outcome: impl FnOnce() -> Dumped) {
        pending.is_settled.with(|is_settled| {
            if !std::mem::replace(is_settled, true) {
                sink.add(&mut data_record(pending.id, &outcome()));
            }
        });
    }

    fn forget_settled(&self) {
        // They are dropped after the lock, because that calls the driver.
        let _settled: Vec<_> = self.pending.with(|all| all.extract_if(.., |it| it.is_settled.with(|is| *is)).collect());
    }
}
