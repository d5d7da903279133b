//! The kernels of cached programs. Each is a new kernel of the backing program, so its arguments are its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use opencl_sys::{CL_KERNEL_ATTRIBUTES, CL_KERNEL_PROGRAM};

use super::plan::Plan;
use super::recording::{KERNEL_AT, NO_SUCH_ARGUMENT, Question};
use super::state::Reuse;
use crate::cl::{Device, Kernel, Made, Program, Reply, Subject};
use crate::objects::CachedProgram;

impl Reuse {
    fn add_kernel(&self, cached: &Arc<CachedProgram>, kernel: Kernel) {
        cached.kernels_made.fetch_add(1, SeqCst);
        self.objects.kernels.add_cached(kernel, cached.clone());
    }

    fn adding_kernel(&'static self, plan: Plan, cached: Arc<CachedProgram>) -> Plan {
        plan.on_success(move |outcome| outcome.made().into_iter().for_each(|kernel| self.add_kernel(&cached, kernel)))
    }

    pub(super) fn create_kernel(&'static self, program: Program) -> Option<Plan> {
        let cached = self.cached(program)?;
        Some(self.adding_kernel(Plan::forward_with(cached.redirection()), cached))
    }

    pub(super) fn clone_kernel(&'static self, original: Kernel) -> Option<Plan> {
        Some(self.adding_kernel(Plan::forward(), self.objects.kernels.cached_program(original)?))
    }

    pub(super) fn create_kernels(&'static self, program: Program, made: Made<Kernel>) -> Option<Plan> {
        let cached = self.cached(program)?;
        Some(Plan::forward_with(cached.redirection()).on_success(move |outcome| {
            // A binary may list its kernels in another order than its source did.
            let names = (0..).map_while(|place| cached.recording().find(Question(KERNEL_AT, place, "")));
            let places: BTreeMap<&[u8], usize> = names.map(|(_, name)| name).zip(0..).collect();
            made.sort_by_key(outcome, |&kernel| {
                places.get(cached.program.driver.kernel_name(kernel).as_bytes()).copied()
            });
            made.list(outcome).iter().for_each(|&kernel| self.add_kernel(&cached, kernel));
        }))
    }

    /// The kernel is forgotten first, because once the driver has freed it, another thread can be given its address.
    pub(super) fn release_kernel(&'static self, kernel: Kernel) -> Option<Plan> {
        let cached = self.objects.kernels.release_cached(kernel)?;
        Some(Plan::forward().then(move |_| {
            cached.kernels_released.fetch_add(1, SeqCst);
            self.forget_if_unused(&cached);
            self.due_destructors()
        }))
    }

    /// Answers the queries to which a kernel that came from a binary may have another answer.
    pub(super) fn query_kernel(&self, subject: Subject, name: u32, reply: Reply) -> Option<Plan> {
        let kernel = match subject {
            Subject::Kernel(kernel) if matches!(name, CL_KERNEL_PROGRAM | CL_KERNEL_ATTRIBUTES) => kernel,
            Subject::Argument(kernel, _) | Subject::WorkGroup(kernel, _) => kernel,
            _ => return None,
        };
        let cached = self.objects.kernels.cached_program(kernel)?;
        let replay =
            |place| cached.recording().replay(Question(name, place, &cached.program.driver.kernel_name(kernel)), reply);
        let status = match subject {
            Subject::Argument(_, index) => replay(index).or_else(|| replay(NO_SUCH_ARGUMENT)),
            Subject::WorkGroup(_, Device::NULL) if cached.devices.len() == 1 => replay(0),
            Subject::WorkGroup(_, device) => replay(cached.place_of(device)?),
            _ if name == CL_KERNEL_PROGRAM => Some(reply.give(&cached.program.raw().to_ne_bytes())),
            _ => replay(0),
        };
        status.map(Plan::answer)
    }
}
