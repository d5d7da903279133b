//! The account stage tells the ledger what each call made or freed.
//!
//! A creation is entered after the driver has returned. A release is entered before the driver sees it, because once the
//! driver has freed an address, another thread can be given it.

mod contexts;
mod devices;
mod failures;
mod graphs;
mod measured;
mod memory;
mod modules;
mod objects;
mod pushes;
mod refills;
mod uses;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clmem_ledger::{CommandClass, Creation, DriverView, Key, Kind};

use self::contexts::Contexts;
use self::failures::Failures;
use self::graphs::Graphs;
use self::memory::{Destination, StreamPools};
use self::refills::{PoolReading, PoolSizes};
use crate::api::*;
use crate::call::Call;
use crate::kernels::Kernels;

#[derive(Default)]
pub struct Account {
    pub has_captured: AtomicBool,
    contexts: Contexts,
    stream_pools: StreamPools,
    pool_sizes: PoolSizes,
    graphs: Graphs,
    kernels: Kernels,
    failures: Failures,
    signatures: Signatures,
}

/// What `before` hands to `after`.
pub enum Pending {
    Nothing,
    Allocation(Destination, Option<PoolReading>),
    /// The allocation or the release only goes into the graph that this stream is captured into.
    CapturedAllocation(Stream, Destination),
    CapturedFree,
    /// The kernel or the graph is to run, and not only to go into a graph.
    Launched,
    /// These have been released in the ledger, which is taken back if the driver refuses.
    Released(Kind, u64),
    Ended(Vec<(Kind, u64)>),
    Unmapped(Vec<memory::Mapping>),
    /// What the driver showed before a context was made, to learn what that costs.
    Context(Box<Option<DriverView>>),
}

impl Account {
    /// Call it if some calls may pass clmem by. A capture may then begin unseen, and a module be unloaded.
    pub fn expect_gaps(&self) {
        self.has_captured.store(true, Relaxed);
        self.signatures.stop_keeping();
    }

    /// An error keeps the call from the driver.
    #[inline(always)]
    pub fn before(&self, call: &Call, operation: &Operation) -> Result<Pending, Status> {
        if operation.may_unload_modules() {
            self.signatures.forget();
        }
        measured::begin(call, &self.contexts, operation);
        match *operation {
            Operation::Free(Kind::Graph, handle) => self.graphs.forget_executable(Executable(handle)),
            Operation::Graph(GraphEdit::Destroy(graph)) => self.graphs.forget(graph),
            _ => {}
        }
        Ok(match *operation {
            Operation::Allocate(ref allocation) => {
                let destination = Destination::of(call, &self.contexts, &self.stream_pools, allocation.place);
                match allocation.place {
                    Place::OfStream(stream) | Place::OfPool(_, stream) if call.is_captured(stream) => {
                        Pending::CapturedAllocation(stream, destination)
                    }
                    _ => Pending::Allocation(
                        destination.reserved(call, allocation)?,
                        refills::read_if_due(call, &self.contexts, allocation, destination.device),
                    ),
                }
            }
            Operation::FreeInOrder(_, stream) if call.is_captured(stream) => Pending::CapturedFree,
            Operation::FreeInOrder(Address(it), _) if objects::release(call, Kind::Buffer, it) => {
                Pending::Released(Kind::Buffer, it)
            }
            Operation::Free(kind, handle) if objects::release(call, kind, handle) => Pending::Released(kind, handle),
            Operation::Unmap(address, bytes) => Pending::Unmapped(memory::unmap(call, address, bytes)),
            Operation::CreateContext(_, device) => Pending::Context(Box::new(self.contexts.view_before(call, device))),
            // A kernel can fault before its launch has returned, so it is noted first.
            Operation::Launch(ref launch) if !call.is_captured(launch.shape.stream) => {
                self.kernels.note_launch(launch.function.raw(), || {
                    measured::begin_launch(call, &self.contexts, launch.function);
                    call.driver.name_of(launch.function)
                });
                self.contexts.note_command(call, CommandClass::Launch);
                Pending::Launched
            }
            Operation::LaunchOthers(what, stream) if !call.is_captured(stream) => {
                self.launch_unseen(call, what, stream)
            }
            Operation::LaunchGraph(_, stream) if !call.is_captured(stream) => {
                self.launch_unseen(call, "a graph", stream)
            }
            Operation::DetachContext(context) if contexts::detach_one_of_several(call, context) => {
                Pending::Released(Kind::Context, context.0)
            }
            // The driver refuses to destroy a primary context.
            Operation::DestroyContext(context) | Operation::DetachContext(context)
                if !self.contexts.is_primary(context) =>
            {
                Pending::Ended(self.end_context(call, context))
            }
            Operation::ResetPrimary(device) => {
                Pending::Ended(self.contexts.primary(device).map(|it| self.empty_context(call, it)).unwrap_or_default())
            }
            Operation::BeginCapture(_) => {
                self.has_captured.store(true, Relaxed);
                Pending::Nothing
            }
            _ => Pending::Nothing,
        })
    }

    #[inline(always)]
    pub fn after(&self, call: &Call, operation: &Operation, pending: Pending, status: Status) {
        self.enter(call, operation, pending, status);
        if let Some((measuring, cause)) = call.measuring.take() {
            measured::end(call, &self.contexts, operation, status, measuring, cause);
        }
    }

    #[inline(always)]
    fn enter(&self, call: &Call, operation: &Operation, pending: Pending, status: Status) {
        if status != SUCCESS {
            return self.failed(call, operation, pending, status);
        }
        match *operation {
            Operation::Allocate(ref allocation) => match pending {
                Pending::Allocation(destination, reading) => {
                    if let Some(reading) = reading {
                        self.pool_sizes.compare(call, reading);
                    }
                    memory::allocated(call, allocation, destination)
                }
                Pending::CapturedAllocation(stream, to) => {
                    self.graphs.captured_allocation(call, stream, allocation, to)
                }
                _ => {}
            },
            Operation::FreeInOrder(address, stream) if matches!(pending, Pending::CapturedFree) => {
                self.graphs.captured_free(call, stream, address)
            }
            Operation::Copy(transfer, stream) if !stream.is_some_and(|stream| call.is_captured(stream)) => {
                self.contexts.note_command(call, CommandClass::Transfer);
                uses::copied(call, &transfer);
                uses::stream(call, stream.unwrap_or(Stream::DEFAULT));
            }
            Operation::Launch(ref launch) if matches!(pending, Pending::Launched) => {
                uses::launched(call, &self.signatures, launch)
            }
            Operation::Name(handles) => handles.into_iter().for_each(|it| uses::handle(call, it)),
            Operation::Free(Kind::Module, _) => self.kernels.forget_handles(),
            Operation::Free(..) | Operation::FreeInOrder(..) | Operation::Launch(_) | Operation::Other => {}
            Operation::Create(kind, made) => objects::record(call, self.contexts.member(call, kind, made.get())),
            Operation::Push(context) => pushes::push(call, context),
            Operation::Pop | Operation::SetCurrent(Context(0)) => pushes::pop(call),
            Operation::SetCurrent(context) => {
                pushes::replace_top(context);
                failures::context_set(call);
            }
            _ => self.after_rare(call, operation, pending),
        }
    }

    #[inline(never)]
    fn after_rare(&self, call: &Call, operation: &Operation, pending: Pending) {
        match (*operation, pending) {
            (Operation::Register(address, bytes), _) => memory::registered(call, &self.contexts, address, bytes),
            (Operation::Load { made, code, is_in_context }, _) => {
                let module = match is_in_context {
                    true => self.contexts.member(call, Kind::Module, made.get()),
                    false => Creation::new(Kind::Module, Key::cuda(made.get()), None),
                };
                modules::loaded(call, module, code);
            }
            (Operation::CopyBatch(batch, stream), _) if !call.is_captured(stream) => {
                self.contexts.note_command(call, CommandClass::Transfer);
                batch.transfers().for_each(|transfer| uses::copied(call, &transfer));
                uses::stream(call, stream);
            }
            (Operation::CopyBatch3d(batch, stream), _) if !call.is_captured(stream) => {
                self.contexts.note_command(call, CommandClass::Transfer);
                batch.ends().for_each(|ends| uses::copied_between(call, ends));
                uses::stream(call, stream);
            }
            (Operation::LaunchGraph(graph, _), Pending::Launched) => self.graphs.launched(call, graph),
            (Operation::Instantiate { made, graph, flags }, _) => {
                self.graphs.instantiated(call, &self.contexts, Executable(made.get()), graph, flags)
            }
            (Operation::Graph(edit), _) => self.graphs.edited(call, &self.contexts, edit),
            (Operation::BeginCapture(Some(stream)), _) => self.graphs.capture_began(call, stream),
            (Operation::Expose(address), _) => uses::expose(call, address),
            (Operation::Map(address, bytes, memory), _) => memory::map(call, address, bytes, memory),
            (Operation::RetainPhysical(made), _) => _ = objects::retain(call, Kind::Buffer, made.get()),
            (Operation::GetPool(pool, properties), _) => self.stream_pools.set(Opaque(pool.get()), properties),
            (Operation::DestroyPool(pool), _) => {
                self.stream_pools.set(pool, None);
                self.pool_sizes.forget(pool)
            }
            (Operation::CreateContext(made, device), Pending::Context(view)) => {
                self.contexts.created(call, Context(made.get()), device, *view);
                pushes::push(call, Context(made.get()));
            }
            (Operation::AttachContext(made), _) => _ = objects::retain(call, Kind::Context, made.get()),
            (Operation::DestroyContext(context) | Operation::DetachContext(context), Pending::Ended(_)) => {
                pushes::pop_if_current(call, context)
            }
            (Operation::RetainPrimary(made, device), _) => {
                self.contexts.primary_retained(call, Context(made.get()), device)
            }
            (Operation::ReleasePrimary(device), _) => {
                self.contexts.primary_if_ended(call, device).inspect(|&context| _ = self.end_context(call, context));
            }
            (Operation::Uncounted(caveat), _) => call.ledger().add_caveat(caveat),
            (Operation::MemoryInfo(free, total, device), _) => {
                memory::claim_less(call, free, total, || self.contexts.device_or_current(call, device))
            }
            _ => {}
        }
    }

    fn launch_unseen(&self, call: &Call, what: &'static str, stream: Stream) -> Pending {
        self.kernels.note_launch(what.as_ptr().addr() as u64, || Some(what.to_owned()));
        self.contexts.note_command(call, CommandClass::Launch);
        uses::unseen(call);
        uses::stream(call, stream);
        Pending::Launched
    }

    /// Returns what it has released.
    fn end_context(&self, call: &Call, context: Context) -> Vec<(Kind, u64)> {
        let references = contexts::references_at_end(call, context);
        let mut released = if references > 0 { self.empty_context(call, context) } else { Vec::new() };
        for _ in 0..references {
            objects::release(call, Kind::Context, context.0);
            released.push((Kind::Context, context.0));
        }
        released
    }

    /// The driver frees whatever is in a context when it destroys or resets it. Returns what that is.
    fn empty_context(&self, call: &Call, context: Context) -> Vec<(Kind, u64)> {
        self.kernels.forget_handles();
        self.failures.forget_fault();
        let mut members = call.ledger().list_members(Key::cuda(context.0));
        // A trace and a log show this order, which must not depend on the addresses that the driver chose.
        members.sort_by_cached_key(|&(kind, key)| (call.ledger().lookup(kind, key).map(|it| it.serial), kind as u8));
        // A pool's parts end with their block.
        let members = members.into_iter().filter(|(_, key)| !key.is_part()).map(|(kind, key)| (kind, key.handle));
        members.filter(|&(kind, handle)| objects::release(call, kind, handle)).collect()
    }

    #[cold]
    fn failed(&self, call: &Call, operation: &Operation, pending: Pending, status: Status) {
        // After a kernel's fault, and at exit, the driver refuses everything. The program has still done its part.
        let is_kept = !is_a_kernels_fault(status) && status != DEINITIALIZED;
        let mut request = None;
        match (*operation, pending) {
            (Operation::Allocate(allocation), Pending::Allocation(destination, _)) => {
                destination.unreserve(call, &allocation);
                request = Some((destination.device, allocation.bytes));
            }
            (_, Pending::Released(kind, handle)) if is_kept => objects::undo_release(call, kind, handle),
            (_, Pending::Ended(all)) if is_kept => {
                all.into_iter().for_each(|(kind, it)| objects::undo_release(call, kind, it))
            }
            (_, Pending::Unmapped(mappings)) if is_kept => memory::undo_unmap(call, mappings),
            _ => {}
        }
        let request = || request.unwrap_or_else(|| (self.contexts.device_or_current(call, None), None));
        self.failures.add(call, operation, status, &self.kernels, request);
    }
}
