//! One call's way through the tracer.

use std::sync::atomic::Ordering::Relaxed;

use clmem_ledger::Holder;
use clmem_ledger::Kind;
use clmem_report::spool::{MAX_OPEN_LINE, Slot};
use opencl_sys::{CL_MEM_COPY_HOST_PTR, CL_MEM_USE_HOST_PTR, CL_SUCCESS, cl_image_desc};

use super::arguments::Args;
use super::arrivals::Dumps;
use super::dump::{Region, Stored, write_stored};
use super::line::Line;
use super::memory::{Change, Image, write_changes};
use super::sink::Sink;
use super::transfers::{Transfer, pixels};
use super::{Name, Tracer, locks, nvtx};
use crate::abi::{Status, Value, array};
use crate::dispatch::CallId::{self, *};
use crate::hooks::{Call, Code, Values};
use crate::thread::{self, Probe};

/// A call that has been entered.
pub struct Entry {
    line: Line,
    start: u64,
    slot: Option<Slot>,
    has_range: bool,
    /// The memory that the call releases, named while it still can be.
    released: Vec<Name>,
    transfer: Option<Transfer>,
}

fn allocates(id: CallId) -> bool {
    matches!(
        id,
        clCreateBuffer
            | clCreateBufferWithProperties
            | clCreateBufferWithPropertiesINTEL
            | clCreateBufferNV
            | clCreateSubBuffer
            | clCreateImage
            | clCreateImageWithProperties
            | clCreateImage2D
            | clCreateImage3D
            | clCreatePipe
            | clSVMAlloc
            | clHostMemAllocINTEL
            | clDeviceMemAllocINTEL
            | clSharedMemAllocINTEL
    )
}

/// True if the program can learn from the call that a command has completed.
fn tells_of_completion(id: CallId, args: Args) -> bool {
    matches!(
        id,
        clFinish
            | clWaitForEvents
            | clGetEventInfo
            | clGetEventProfilingInfo
            | clReleaseCommandQueue
            | clMemBlockingFreeINTEL
    ) || args.number("blocking") != 0
}

/// `None` if no option wants this call. Otherwise the entry goes to `leave`.
///
/// # Safety
/// The arguments are as OpenCL requires.
#[inline(never)]
pub(crate) unsafe fn enter(call: &Call, arguments: Values) -> Option<Box<Entry>> {
    let (tracer, args) = (call.process.tracer.as_ref()?, Args(arguments));
    // That is clmem's own question to the loader.
    if call.id == clGetPlatformIDs && !matches!(thread::current().probe.get(), Probe::Idle) {
        return None;
    }
    if locks::is_busy() {
        tracer.missed_calls.fetch_add(1, Relaxed);
        return None;
    }
    let _uncancellable = tracer.hold_cancellation();
    let mut entry = Box::new(Entry {
        line: Line::default(),
        start: 0,
        slot: None,
        has_range: false,
        released: Vec::new(),
        transfer: None,
    });
    let mut released_bytes = 0_u64;
    let mut release = |kind, handle| {
        if let Some(known) = call.ledger().lookup(kind, handle) {
            entry.released.push((known.kind, known.serial));
            released_bytes += known.bytes;
        }
    };
    // SAFETY: the caller's promise.
    unsafe {
        match call.id {
            clReleaseMemObject => release(Kind::Buffer, args.number("memobj")),
            clSVMFree | clMemFreeINTEL | clMemBlockingFreeINTEL => release(Kind::Svm, args.number("svm_pointer")),
            clEnqueueSVMFree => {
                array(args.pointer("svm_pointers"), args.size("num_pointers"))
                    .iter()
                    .for_each(|&it| release(Kind::Svm, it));
            }
            _ => {}
        }
        let builds = matches!(call.id, clBuildProgram | clCompileProgram | clLinkProgram);
        if tracer.has_nvtx && (builds || allocates(call.id) || !entry.released.is_empty()) {
            let pipe = args.number("packet_size") * args.number("max_packets");
            let image = Image::requested(args).map_or(0, |image| image.bytes(image.extent)) as u64;
            let source = if builds { tracer.programs.source_bytes(call, args.number("program")) } else { 0 };
            nvtx::push(call.id.name(), args.number("size") | pipe | image | source | released_bytes);
            entry.has_range = true;
        }
        if let Some(sink) = tracer.sink() {
            tracer.begin_line(sink, call, args, &mut entry);
        }
    }
    Some(entry)
}

/// There is no result if clmem refused the call, and the driver never saw it.
///
/// # Safety
/// The call gave this result and status for these arguments.
#[inline(never)]
pub(crate) unsafe fn leave(
    call: &Call,
    entry: Option<Box<Entry>>,
    arguments: Values,
    result: Option<Value>,
    status: Status,
) {
    let Some(mut entry) = entry else { return };
    let (refused, result) = (result.is_none(), result.unwrap_or(Value::Nothing));
    // In the child of a fork from within the call, the locks are the parent's.
    let Some(tracer) = call.process.tracer.as_ref().filter(|_| !call.process.is_stopped()) else { return };
    let (args, sink) = (Args(arguments), tracer.sink().filter(|_| entry.slot.is_some()));
    let end = sink.map_or(0, Sink::now);
    let _uncancellable = tracer.hold_cancellation();
    if entry.has_range {
        nvtx::pop();
    }
    let mut changes = Vec::new();
    // SAFETY: the caller's promise.
    unsafe {
        match result {
            Value::Handle(kind @ (Kind::Buffer | Kind::Svm), made) => {
                tracer.memory.allocated(call, args, kind, made, &mut changes)
            }
            _ if call.id == clRetainMemObject && status == CL_SUCCESS => {
                tracer.memory.allocated(call, args, Kind::Buffer, args.number("memobj"), &mut changes);
            }
            _ => entry.released.iter().for_each(|&name| tracer.memory.released(call, name, &mut changes)),
        }
        if let (Value::Handle(Kind::Program, program @ 1..), true) = (result, sink.is_some() || tracer.has_nvtx) {
            tracer.note_program(call, args, program);
        }
        if let Some(sink) = sink {
            entry.line.key("duration").number(end - entry.start).key("status").number(status);
            if refused {
                entry.line.key("refused").raw("true");
            }
            tracer.end_line(sink, call, args, &mut entry, (result, status), &changes);
            sink.complete(&mut entry.line, entry.slot, end);
            // After the line, because this may take a build of its own.
            if status == CL_SUCCESS {
                tracer.note_kernels(call, args, result);
            }
        }
    }
    if let Some(log) = tracer.log.as_ref().filter(|_| !changes.is_empty()) {
        log.tell(call, &changes);
    }
}

fn code_of(id: CallId, args: Args) -> Option<Code> {
    Some(match id {
        clCreateProgramWithSource => {
            Code::Source(args.number("count") as u32, args.pointer("strings"), args.pointer("lengths"))
        }
        clCreateProgramWithBinary => {
            Code::Binaries(args.number("num_devices") as u32, args.pointer("binaries"), args.pointer("lengths"))
        }
        clCreateProgramWithIL | clCreateProgramWithILKHR => Code::Il(args.pointer("il"), args.size("length")),
        _ => return None,
    })
}

impl Tracer {
    /// Everything that is known before the driver is called, which is all that a crash leaves.
    ///
    /// # Safety
    /// The arguments are as OpenCL requires.
    unsafe fn begin_line(&self, sink: &Sink, call: &Call, args: Args, entry: &mut Entry) {
        let line = &mut entry.line;
        line.0.reserve(1000);
        line.raw("{").key("call").word(call.id.name()).key("thread").number(sink.thread());
        if call.holder() == Holder::Manager {
            line.key("by").word("manager");
        }
        let head = line.0.len();
        // SAFETY: the caller's promise.
        unsafe {
            self.write_arguments(line, call, args);
            match call.id {
                clSetKernelArg => {}
                clEnqueueNDRangeKernel | clEnqueueTask => self.kernels.write_launch(line, call, args.number("kernel")),
                clReleaseKernel => self.kernels.releasing(call, args.number("kernel")),
                clBuildProgram | clCompileProgram => self.programs.building(call, args, args.number("program")),
                _ if matches!(args.0.first(), Some(("queue", _))) => entry.transfer = self.transfer(call, args),
                _ => {}
            }
            if let Some(transfer) = &entry.transfer {
                self.write_transfer(line, call, transfer);
                if let Some((dumps, host)) = self.dumps.as_ref().zip(transfer.host) {
                    if transfer.is_to_host() || transfer.is_unmap() {
                        dumps.make_way(sink, host);
                    }
                    transfer
                        .data()
                        .filter(|_| transfer.is_unmap())
                        .inspect(|&data| write_stored(line, &dumps.keep(data)));
                }
            }
        }
        entry.start = sink.now();
        line.key("start").number(entry.start);
        entry.slot = Some(if line.0.len() <= MAX_OPEN_LINE {
            sink.enter(line, entry.start)
        } else {
            let mut brief = Line(line.0[..head].to_vec());
            sink.enter(brief.key("start").number(entry.start).key("args_lost").raw("true"), entry.start)
        });
    }

    /// # Safety
    /// The call gave this result and status for these arguments.
    unsafe fn end_line(
        &self,
        sink: &Sink,
        call: &Call,
        args: Args,
        entry: &mut Entry,
        (result, status): (Value, Status),
        changes: &[Change],
    ) {
        let line = &mut entry.line;
        let mut returned = 0;
        match result {
            Value::Handle(kind, handle) => self.write_handle(line.key("result"), call, kind, handle),
            Value::Pointer(pointer) => {
                returned = pointer.addr();
                line.key("result").raw(if pointer.is_null() { "null" } else { "\"host\"" });
            }
            _ => {}
        }
        write_changes(line, changes);
        if let Some(dumps) = self.dumps.as_ref().filter(|_| tells_of_completion(call.id, args)) {
            dumps.collect(sink);
        }
        if status != CL_SUCCESS {
            return;
        }
        // SAFETY: the call succeeded.
        unsafe {
            match call.id {
                clSetKernelArg | clSetKernelArgSVMPointer | clSetKernelArgMemPointerINTEL => {
                    return self.set_argument(line, call, args);
                }
                clCreateKernelsInProgram => self.write_handles(line.key("made"), call, Kind::Kernel, made(args)),
                clCreateSubDevices | clCreateSubDevicesEXT => {
                    self.write_handles(line.key("made"), call, Kind::SubDevice, made(args))
                }
                _ => {
                    if let Some(&event) = args.pointer::<u64>("event").as_ref() {
                        self.write_handle(line.key("event"), call, Kind::Event, event);
                    }
                }
            }
            if let Some(transfer) = &mut entry.transfer {
                self.transferred(call, args, transfer, returned);
            }
            match (&self.dumps, &entry.transfer) {
                (Some(dumps), Some(transfer)) if !transfer.is_unmap() => dumps.enqueued(line, call, args, transfer),
                (Some(dumps), None) => dump_creation(dumps, line, call.id, args, changes),
                _ => {}
            }
        }
    }

    /// # Safety
    /// The call made `program` from these arguments.
    unsafe fn note_program(&self, call: &Call, args: Args, program: u64) {
        // SAFETY: the caller's promise.
        unsafe {
            match code_of(call.id, args) {
                Some(code) => self.programs.created(call, program, code, &code.pieces()),
                None => self.programs.building(call, args, program),
            }
        }
    }

    /// # Safety
    /// The call succeeded with these arguments.
    unsafe fn note_kernels(&self, call: &Call, args: Args, result: Value) {
        // SAFETY: the caller's promise.
        unsafe {
            match (call.id, result) {
                (clCreateKernel, Value::Handle(_, kernel)) => {
                    self.describe_kernel(call, kernel, args.number("program"))
                }
                (clCloneKernel, Value::Handle(_, clone)) => self.kernels.cloned(call, args.number("kernel"), clone),
                (clCreateKernelsInProgram, _) => {
                    made(args).iter().for_each(|&kernel| self.describe_kernel(call, kernel, args.number("program")));
                }
                _ => {}
            }
        }
    }
}

/// The handles from a call that makes several. Its last arguments are their room, their place and their count.
///
/// # Safety
/// The call succeeded with these arguments.
unsafe fn made<'a>(args: Args) -> &'a [u64] {
    let [.., (_, Value::Unsigned(room)), (_, Value::HandlesOut(_, out)), (_, Value::Count(count))] = *args.0 else {
        return &[];
    };
    // SAFETY: the driver has written the count, and that many handles.
    unsafe { array(out, room.min(count.as_ref().map_or(0, |&count| count.into())) as usize) }
}

/// Keeps a new program's code or a new object's first contents, and counts user events.
///
/// # Safety
/// The call succeeded with these arguments.
unsafe fn dump_creation(dumps: &Dumps, line: &mut Line, id: CallId, args: Args, changes: &[Change]) {
    let start = args.pointer::<u8>("host_ptr").addr();
    let has_contents = start != 0 && args.number("flags") & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR) != 0;
    // SAFETY: the caller's promise.
    unsafe {
        match (id, code_of(id, args), changes.last()) {
            (clCreateUserEvent, ..) => _ = dumps.unset_user_events.fetch_add(1, Relaxed),
            (clSetUserEventStatus, ..) => {
                _ = dumps.unset_user_events.fetch_update(Relaxed, Relaxed, |unset| unset.checked_sub(1))
            }
            (_, Some(code @ Code::Binaries(..)), _) => {
                let binaries: Vec<Stored> =
                    code.pieces().into_iter().map(|it| dumps.store.keep([it].into_iter())).collect();
                line.key("binaries").raw("[");
                for binary in &binaries {
                    write_stored(line.item().raw("{"), binary);
                    line.raw("}");
                }
                line.raw("]");
            }
            (_, Some(code), _) => write_stored(line, &dumps.store.keep(code.pieces().into_iter())),
            (_, _, Some(Change { block, .. })) if has_contents => {
                let description = args.pointer::<cl_image_desc>("description").as_ref();
                let (row, slice) = description.map_or((args.size("row_pitch"), args.size("slice_pitch")), |it| {
                    (it.image_row_pitch, it.image_slice_pitch)
                });
                let region = match block.image {
                    Some(image) => pixels(&image, start, image.extent, row, slice),
                    None => Region::flat(start, block.bytes as usize),
                };
                write_stored(line, &dumps.keep(region));
            }
            _ => {}
        }
    }
}
