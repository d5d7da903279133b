//! Dumps the data of non-blocking commands once it has arrived, and before the program can know that.
//!
//! A program learns of it from a call that waits or asks, or from an event's callback. Each of those
//! first dumps whatever is complete.

use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opencl_sys::*;

use super::arguments::Args;
use super::dump::{Region, Store, Stored, write_stored};
use super::line::Line;
use super::locks::{Locked, is_busy};
use super::sink::Sink;
use super::transfers::Transfer;
use crate::abi::*;
use crate::boundary::sheltered;
use crate::dispatch::{Arguments, CallId, arguments};
use crate::driver::Driver;
use crate::hooks::Call;
use crate::{linux, process};

struct Awaited {
    id: u64,
    region: Region,
    is_to_host: bool,
    driver: Driver,
    /// A reference of the tracer's own.
    event: Event,
    /// Locked during the dump, so that no thread returns to the program in the middle of it.
    is_settled: Locked<bool>,
}

impl Drop for Awaited {
    fn drop(&mut self) {
        // SAFETY: the reference is ours.
        unsafe { arguments::clReleaseEvent { event: self.event }.forward(self.driver.route()) };
    }
}

pub struct Dumps {
    pub store: Store,
    awaited: Locked<Vec<Arc<Awaited>>>,
    ids: AtomicU64,
    /// While there are any, waiting for a command could be waiting for the program.
    pub unset_user_events: AtomicU64,
}

impl Dumps {
    pub fn new(store: Store) -> Dumps {
        Dumps { store, awaited: Locked::default(), ids: AtomicU64::new(0), unset_user_events: AtomicU64::new(0) }
    }

    /// # Safety
    /// The region is readable if it is mapped.
    pub unsafe fn keep(&self, region: Region) -> Stored {
        if !linux::is_mapped(region.span()) {
            return Err("the program had freed the memory".to_owned());
        }
        // SAFETY: the caller's promise.
        self.store.keep(unsafe { region.rows() })
    }

    fn overlapping(&self, region: Region) -> Vec<Arc<Awaited>> {
        let span = region.span();
        let overlaps = |other: &&Arc<Awaited>| other.region.start < span.end && span.start < other.region.span().end;
        self.awaited.with(|awaited| awaited.iter().filter(overlaps).cloned().collect())
    }

    /// Before a command that overwrites or unmaps `region`: dumps what an earlier one is bringing there.
    pub fn make_way(&self, sink: &Sink, region: Region) {
        for earlier in self.overlapping(region) {
            if self.unset_user_events.load(Relaxed) == 0 {
                let wait = arguments::clWaitForEvents { num_events: 1, events: List(&raw const earlier.event) };
                // SAFETY: the event is live.
                unsafe { wait.forward(earlier.driver.route()) };
            }
            self.settle_if_complete(sink, &earlier);
            self.settle(sink, &earlier, || Err("a later command took the memory first".to_owned()));
        }
        self.forget_settled();
    }

    /// Writes `data`, or the `data_id` of the record that will have it.
    ///
    /// # Safety
    /// The transfer was enqueued with these arguments.
    pub unsafe fn enqueued(&self, line: &mut Line, call: &Call, args: Args, transfer: &Transfer) {
        let Some(region) = transfer.data() else { return };
        let is_to_host = transfer.is_to_host();
        // What is to be written may itself still be on its way from the device.
        let is_there =
            args.number("blocking") != 0 || !(is_to_host || self.overlapping(region).iter().any(|it| it.is_to_host));
        // SAFETY: the caller's promise.
        unsafe {
            if is_there {
                return write_stored(line, &self.keep(region));
            }
            let driver = call.driver();
            let Some(event) = event_for(driver, args) else {
                return write_stored(line, &Err("the driver gave no event to wait for".to_owned()));
            };
            let id = self.ids.fetch_add(1, Relaxed) + 1;
            line.key("data_id").number(id);
            let awaited = Arc::new(Awaited { id, region, is_to_host, driver, event, is_settled: Locked::default() });
            self.awaited.with(|all| all.push(awaited));
        }
    }

    /// Dumps whatever has arrived.
    pub fn collect(&self, sink: &Sink) {
        let awaited = self.awaited.with(|awaited| awaited.clone());
        if !awaited.is_empty() {
            awaited.iter().for_each(|awaited| self.settle_if_complete(sink, awaited));
            self.forget_settled();
        }
    }

    /// At exit, when the driver may be gone.
    pub fn give_up(&self, sink: &Sink) {
        let awaited = crate::linux::keep_for_good(Box::new(self.awaited.with(std::mem::take)));
        awaited.iter().for_each(|it| self.settle(sink, it, || Err("the program never waited for it".to_owned())));
    }

    fn settle_if_complete(&self, sink: &Sink, awaited: &Awaited) {
        let status =
            awaited.driver.number::<u32>(CallId::clGetEventInfo, awaited.event.0, CL_EVENT_COMMAND_EXECUTION_STATUS);
        match status.map_or(-1, |status| status as i32) {
            // SAFETY: the program cannot have heard yet that it may free the memory.
            CL_COMPLETE => self.settle(sink, awaited, || unsafe { self.keep(awaited.region) }),
            ..0 => self.settle(sink, awaited, || Err("the command failed".to_owned())),
            _ => {}
        }
    }

    fn settle(&self, sink: &Sink, awaited: &Awaited, outcome: impl FnOnce() -> Stored) {
        awaited.is_settled.with(|is_settled| {
            if !std::mem::replace(is_settled, true) {
                let mut line = Line::record("data");
                write_stored(line.key("data_id").number(awaited.id), &outcome());
                sink.add(&mut line);
            }
        });
    }

    fn forget_settled(&self) {
        // Dropping one calls the driver, so that comes after the lock.
        let _settled: Vec<_> = self.awaited.with(|all| all.extract_if(.., |it| it.is_settled.with(|is| *is)).collect());
    }
}

/// A new reference to the command's event, or to a marker behind the command.
///
/// # Safety
/// The command was enqueued with these arguments.
unsafe fn event_for(driver: Driver, args: Args) -> Option<Event> {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(&event) = args.pointer::<Event>("event").as_ref() {
            return (arguments::clRetainEvent { event }.forward(driver.route()) == CL_SUCCESS).then_some(event);
        }
        let (queue, mut marker) = (Handle(args.number("queue")), Handle(0));
        let enqueue = arguments::clEnqueueMarkerWithWaitList {
            queue,
            num_waits: 0,
            wait_list: List(null()),
            event: Out(&raw mut marker),
        };
        (enqueue.forward(driver.route()) == CL_SUCCESS).then_some(marker)
    }
}

/// Puts a dump of whatever has arrived in front of the program's callback.
pub fn relay_callback(call: &mut arguments::clSetEventCallback) {
    type Callback = unsafe extern "C-unwind" fn(Event, Status, Pointer);
    unsafe extern "C-unwind" fn relay(event: Event, status: Status, original: Pointer) {
        sheltered(|| {
            let tracer = process::existing().filter(|process| !process.is_stopped() && !is_busy())?.tracer.as_ref()?;
            tracer.dumps.as_ref()?.collect(tracer.sink()?);
            Some(())
        });
        // SAFETY: the box that was made below; a driver calls each callback once.
        unsafe {
            let (callback, user_data) = *Box::from_raw(original.cast::<(Pointer, Pointer)>());
            std::mem::transmute::<Pointer, Callback>(callback)(event, status, user_data);
        }
    }
    if !call.callback.is_null() {
        call.user_data = Box::into_raw(Box::new((call.callback, call.user_data))).cast();
        call.callback = relay as Pointer;
    }
}
