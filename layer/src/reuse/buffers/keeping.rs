//! Puts a buffer into the pool at the program's last release of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use clmem_ledger::{Creation, Detail, Holder, Kind, Marks};
use clmem_manager::raw::{BufferUsers, Readiness};
use clmem_report::settings::REUSE_BUFFERS;
use opencl_sys::CL_MEM_ALLOC_HOST_PTR;

use super::progress::{Commands, UsableQueue};
use super::state::{Buffers, Reason};
use crate::cl::{Context, Mem};
use crate::objects::Loan;

/// The commands that may still use an idle buffer.
struct QueuedCommands {
    queues: Vec<Commands>,
}

impl BufferUsers for QueuedCommands {
    fn is_worth_waiting_for(&self) -> bool {
        self.queues.iter().all(|commands| commands.marker.is_some())
    }

    fn readiness(&mut self) -> Readiness {
        let mut is_lost = false;
        self.queues.retain(|commands| match commands.readiness() {
            Readiness::Ready => false,
            Readiness::Busy => true,
            Readiness::Unknown => {
                is_lost = true;
                true
            }
        });
        match &self.queues[..] {
            _ if is_lost => Readiness::Unknown,
            [] => Readiness::Ready,
            _ => Readiness::Busy,
        }
    }
}

impl Buffers {
    /// Returns whether the pool has taken the program's reference, so that the driver must not see the release.
    pub(super) fn release_buffer(&self, buffer: Mem) -> bool {
        // The account stage has counted the release already. If two threads release their references at once, both may
        // find that none is left, and the slower may come only when the buffer has been lent again.
        let mut known = None;
        let is_over = || {
            known = self.known(buffer);
            known.is_none_or(|known| known.refs == 0 && !known.is_pooled())
        };
        let Some(loan) = self.end_loan_if(buffer, is_over) else { return false };
        let is_kept =
            known.filter(|known| !known.alive && self.process.switches.reuses(REUSE_BUFFERS)).is_some_and(|known| {
                self.keep(buffer, loan, known.device).inspect_err(|reason| self.process.count(reason, 1)).is_ok()
            });
        self.tidy_after(&loan);
        is_kept
    }

    /// The loan may have been the last in a released context. Or another thread may have released the context, and
    /// emptied its pool, just before the buffer went in.
    pub(super) fn tidy_after(&self, loan: &Loan) {
        let context = loan.shape.context;
        if !self.is_held(context) {
            self.release_context(context);
        }
    }

    fn keep(&self, buffer: Mem, loan: Loan, device: u8) -> Result<(), Reason> {
        let (context, bytes) = (loan.shape.context, loan.shape.bytes as u64);
        let device = self.device(device).ok_or("reuse.buffers.freed.too-large")?;
        let most_bytes = self.pool_size().unwrap_or(device.bytes / 2);
        if bytes > most_bytes {
            return Err("reuse.buffers.freed.too-large");
        }
        if loan.open_maps > 0 {
            return Err("reuse.buffers.freed.mapped");
        }
        let pool = self.pool().filter(|_| !self.has_unseen_commands.load(SeqCst));
        let (pool, pending) = (
            pool.ok_or("reuse.buffers.freed.unseen-commands")?,
            self.uses_of(context, &loan, bytes >= device.least_marked_bytes)?,
        );
        self.enter_as_kept(buffer, &loan);
        pool.keep(buffer, loan.shape, pending, most_bytes);
        Ok(())
    }

    /// The program's buffer has ended in the ledger, as it would without the pool. What the pool keeps is a new record.
    fn enter_as_kept(&self, buffer: Mem, Loan { shape, .. }: &Loan) {
        let (ledger, context) = (&self.process.ledger, shape.context);
        let kept = Creation {
            bytes: shape.bytes as u64,
            marks: if shape.flags & CL_MEM_ALLOC_HOST_PTR != 0 { Marks::HOST } else { Marks::empty() },
            detail: Detail::Pooled,
            site: *self.site.get_or_init(|| ledger.site_of_own_pool()),
            holder: Holder::Manager,
            ..Creation::new(
                if shape.image.is_some() { Kind::Image } else { Kind::Buffer },
                buffer.key(),
                Some(context.any().pair()),
            )
        };
        ledger.create(&kept, self.process.frequent_moment(Kind::Buffer));
    }

    fn uses_of(
        &self,
        context: Context,
        loan: &Loan,
        needs_markers: bool,
    ) -> Result<Option<Box<dyn BufferUsers>>, Reason> {
        if self.objects.user_events.has_any() {
            return Err("reuse.buffers.freed.user-event");
        }
        let is_held = self.is_held(context);
        let busy = self.order.with(|order| {
            let known = order.context(context).filter(|known| is_held || known.usable_queues > 0);
            match known.ok_or("reuse.buffers.freed.context-released")?.epoch == loan.epoch {
                true => Ok(order.commands_in(context)),
                false => Err("reuse.buffers.freed.queue-released"),
            }
        })?;
        if busy.is_empty() {
            return Ok(None);
        }
        let marked = |(commands, queue): (Commands, Option<Arc<UsableQueue>>)| Commands {
            marker: queue.filter(|_| needs_markers && self.may_mark()).and_then(|queue| queue.marker()),
            ..commands
        };
        Ok(Some(Box::new(QueuedCommands { queues: busy.into_iter().map(marked).collect() })))
    }
}
