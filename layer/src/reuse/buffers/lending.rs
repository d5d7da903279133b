//! Answers a request for a buffer from the pool, or makes room for a new one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use clmem_ledger::{Holder, Kind, Known};
use clmem_manager::raw::{BufferShape, Released, Taken};
use clmem_report::settings::REUSE_BUFFERS;
use opencl_sys::*;

use super::state::{Buffers, PooledDevice, Reason};
use crate::call::Call;
use crate::cl::{Allocation, CallId, Context, ImageRequest, Mem, Subject};
use crate::managed;
use crate::objects::Loan;

const ACCESS: u64 = CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY;
const HOST_ACCESS: u64 = CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;
/// A driver makes a smaller buffer about as quickly as the pool lends one.
pub const LEAST_POOLED_BYTES: u64 = 1 << 20;
/// Below this, the C library has the pages of a freed buffer ready for the next.
const LEAST_MARKED_BYTES_OF_A_CPU: u64 = 16 << 20;

pub enum BufferSource {
    FromPool(Mem),
    /// The driver makes the buffer. With a loan, it goes to the pool afterwards.
    FromDriver(Option<Loan>, Reason),
}

impl Buffers {
    /// `image` is the request's form, if it is for an image. `None` means that the call is of no concern to the pool.
    pub(super) fn allocate(
        &self,
        call: Call,
        request: &Allocation,
        image: Option<&ImageRequest>,
    ) -> Option<BufferSource> {
        let context = self.known(request.context).filter(|known| known.alive);
        let is_wanted = matches!(request.kind, Kind::Buffer | Kind::Image)
            && request.bytes >= LEAST_POOLED_BYTES
            && self.process.switches.reuses(REUSE_BUFFERS);
        let answer = is_wanted.then(|| match self.loan_for(call, request, image, context) {
            Ok((pool, loan)) => {
                let answer = self.take(call, pool, request, loan);
                managed::count(
                    if matches!(answer, BufferSource::FromPool(_)) { "pool.hits" } else { "pool.misses" },
                    1,
                );
                answer
            }
            Err(reason) => BufferSource::FromDriver(None, reason),
        });
        match (&answer, self.pool().zip(context)) {
            (Some(BufferSource::FromPool(_)), _) => self.raise_own_peak(request.bytes),
            (_, Some((pool, context))) => self.make_room(pool, context.device, request.bytes),
            _ => {}
        }
        answer
    }

    fn loan_for(
        &self,
        call: Call,
        request: &Allocation,
        image: Option<&ImageRequest>,
        context: Option<Known>,
    ) -> Result<(&Released, Loan), Reason> {
        check_request(call, request)?;
        let image = image.map(|image| image.form(call.id).ok_or("reuse.buffers.normal.extension")).transpose()?;
        if self.has_unseen_commands.load(SeqCst) {
            return Err("reuse.buffers.normal.unseen-commands");
        }
        let context = context.ok_or("reuse.buffers.normal.unknown-context")?;
        let device = &self.devices[usize::from(context.device)];
        if device.get().is_none() {
            let _ = device.set(describe_device(call, request.context, context.device));
        }
        device.get().copied().transpose()?;
        let pool = self.pool_or_new().ok_or("reuse.buffers.normal.no-manager")?;
        let epoch = self.order.with(|order| order.context_or_new(request.context, context.serial).epoch);
        let shape =
            BufferShape { context: request.context, flags: request.flags, bytes: request.bytes as usize, image };
        Ok((pool, Loan { shape, epoch, is_recycled: false, open_maps: 0 }))
    }

    fn take(&self, call: Call, pool: &Released, request: &Allocation, loan: Loan) -> BufferSource {
        let buffer = match pool.take(loan.shape) {
            Taken::Buffer(buffer) => buffer,
            Taken::Busy => return BufferSource::FromDriver(Some(loan), "reuse.buffers.normal.busy"),
            Taken::Nothing => return BufferSource::FromDriver(Some(loan), "reuse.buffers.normal.new"),
        };
        // A program that retains a buffer after its last release is at fault, but may get away with it without the pool.
        let is_only_kept = self.known(buffer).is_some_and(|known| known.refs == 0);
        call.ledger().release(Kind::Buffer, buffer.key(), Holder::Manager, 0, || self.process.now_for(Kind::Buffer));
        if is_only_kept && (request.flags & CL_MEM_COPY_HOST_PTR == 0 || self.fill(call, buffer, request)) {
            self.lend(buffer, Loan { is_recycled: true, ..loan });
            self.process.count("reuse.buffers.reused", 1);
            return BufferSource::FromPool(buffer);
        }
        let _ = call.driver().release(buffer.any());
        BufferSource::FromDriver(Some(loan), "reuse.buffers.normal.busy")
    }

    /// The write is made only while the device has nothing else to do, so that it waits for no command of the program's.
    fn fill(&self, call: Call, buffer: Mem, request: &Allocation) -> bool {
        let may_wait = self.may_mark()
            && !self.has_destructors.load(SeqCst)
            && call.ledger().busy_queues(request.context.key()) == 0
            && self.order.with(|order| order.commands_in(request.context).is_empty());
        may_wait && request.write_contents_to(call.driver(), buffer).is_ok()
    }

    pub(super) fn lend(&self, buffer: Mem, loan: Loan) {
        let stale = self.objects.loans.add(buffer, loan).map_or(0, |stale| stale.shape.bytes);
        managed::count("pool.in_use_bytes", loan.shape.bytes as i64 - stale as i64);
    }

    pub(super) fn end_loan(&self, buffer: Mem) -> Option<Loan> {
        self.end_loan_if(buffer, || true)
    }

    pub(super) fn end_loan_if(&self, buffer: Mem, is_over: impl FnOnce() -> bool) -> Option<Loan> {
        let loan = self.objects.loans.remove_if(buffer, is_over)?;
        managed::count("pool.in_use_bytes", -(loan.shape.bytes as i64));
        Some(loan)
    }

    /// Frees idle buffers before the program gets `bytes` more. Together, the two then hold at most a quarter more than the
    /// program's own peak, and leave a quarter of the device free.
    fn make_room(&self, pool: &Released, device: u8, bytes: u64) {
        let (ledger, idle) = (&self.process.ledger, pool.idle_bytes());
        let size = self.device(device).map_or(u64::MAX, |device| device.bytes);
        // A request that no device can meet will fail.
        if idle > 0 && bytes <= size {
            let own = self.own_bytes().saturating_add(bytes);
            let peak = self.own_peak.load(Relaxed).max(own);
            let on_device = ledger.device_live_bytes(device).saturating_add(bytes);
            let excess = on_device.saturating_sub((size - size / 4).min(self.process.switches.limit().unwrap_or(size)));
            pool.shrink_to((peak - own).saturating_add(peak / 4).min(idle.saturating_sub(excess)));
        }
    }

    fn own_bytes(&self) -> u64 {
        self.process.ledger.total_live_bytes().saturating_sub(self.pool().map_or(0, Released::idle_bytes))
    }

    /// Call it when the program has been given `bytes` that the ledger does not have yet. `--max-peak` judges this peak.
    pub(super) fn raise_own_peak(&self, bytes: u64) {
        self.raise_own_peak_to(self.own_bytes().saturating_add(bytes));
    }

    pub(super) fn raise_own_peak_to(&self, own: u64) {
        if own > self.own_peak.load(Relaxed) {
            let rise = own.saturating_sub(self.own_peak.fetch_max(own, Relaxed));
            self.process.count("reuse.own_peak_bytes", rise as i64);
        }
    }
}

/// Any request that the driver could refuse goes to the driver, which then gives its own error. An equal one has succeeded
/// before any that is answered from the pool.
fn check_request(call: Call, request: &Allocation) -> Result<(), Reason> {
    let (flags, copies) = (request.flags, request.flags & CL_MEM_COPY_HOST_PTR != 0);
    if flags & CL_MEM_USE_HOST_PTR != 0 || copies != request.has_contents() {
        return Err("reuse.buffers.normal.host-pointer");
    }
    if !matches!(
        call.id,
        CallId::clCreateBuffer | CallId::clCreateImage | CallId::clCreateImage2D | CallId::clCreateImage3D
    ) || flags & !(ACCESS | HOST_ACCESS | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR) != 0
    {
        return Err("reuse.buffers.normal.extension");
    }
    let is_writable = flags & (CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS) == 0;
    if copies && (request.kind == Kind::Image || !is_writable) {
        return Err("reuse.buffers.normal.copied");
    }
    Ok(())
}

/// The ledger gives a context with several devices a number of its own, so the answer holds for all that have this number.
#[cold]
fn describe_device(call: Call, context: Context, number: u8) -> Result<PooledDevice, Reason> {
    // A buffer that moves to another device would take memory on both.
    let [device] = call.driver().devices_of_context(context)[..] else {
        return Err("reuse.buffers.normal.several-devices");
    };
    // Before OpenCL 1.2, a driver's table has no slots for the markers that are needed.
    let version = call.driver().platform_text(device, CL_PLATFORM_VERSION);
    let is_recent = number != 0 && !version.starts_with("OpenCL 1.0") && !version.starts_with("OpenCL 1.1");
    // In early versions of rusticl, `clFinish` does not wait for commands that have been flushed.
    let driver_version = call.driver().text(Subject::Device(device), CL_DRIVER_VERSION).unwrap_or_default();
    let finishes_early = call.driver().platform_text(device, CL_PLATFORM_NAME) == "rusticl"
        && ["22.", "23."].iter().any(|major| driver_version.starts_with(major));
    let size = call.driver().number(Subject::Device(device), CL_DEVICE_GLOBAL_MEM_SIZE);
    let bytes = size.filter(|_| is_recent && !finishes_early).ok_or("reuse.buffers.normal.old-driver")?;
    let is_cpu = call
        .driver()
        .number(Subject::Device(device), CL_DEVICE_TYPE)
        .is_some_and(|it: u64| it & CL_DEVICE_TYPE_CPU != 0);
    Ok(PooledDevice { bytes, least_marked_bytes: if is_cpu { LEAST_MARKED_BYTES_OF_A_CPU } else { 0 } })
}
