//! The life of a cached program, which lasts for as long as the host holds it or one of its kernels.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use opencl_sys::CL_PROGRAM_REFERENCE_COUNT;

use super::recording::Recording;
use super::state::Reuse;
use crate::cl::{Device, Program, Replacement, Subject};
use crate::objects::CachedProgram;

impl CachedProgram {
    /// Has a call made on the backing program.
    pub(super) fn redirection(&self) -> Replacement {
        Replacement::Program(self.backing.program())
    }

    pub(super) fn recording(&self) -> Recording<'_> {
        Recording(self.backing.metadata())
    }

    /// The index of a device among the program's.
    pub(super) fn place_of(&self, device: Device) -> Option<u32> {
        self.devices.iter().position(|&own| own == device).map(|place| place as u32)
    }

    pub(super) fn kernels(&self) -> u64 {
        let released = self.kernels_released.load(SeqCst);
        self.kernels_made.load(SeqCst) - released
    }

    /// The host's own references to the program.
    pub(super) fn references(&self) -> u32 {
        let all = self.program.driver.number::<u32>(Subject::Program(*self.program), CL_PROGRAM_REFERENCE_COUNT);
        all.map_or(1, |all| all.saturating_sub(1))
    }

    /// Tries that with another program, because only the backing program has this one's kernels.
    fn can_rebuild_under_a_kernel(&self) -> Option<bool> {
        let driver = self.program.driver;
        let trial = driver
            .program_from_source(driver.context_of(*self.program)?, b"kernel void trial(global int *x) {}")
            .ok()?;
        let _ = driver.build(*trial, &[], None);
        let _kernel = driver.kernel(*trial, c"trial").ok()?;
        Some(driver.build(*trial, &[], None).is_ok())
    }
}

impl Reuse {
    pub(super) fn cached(&self, program: Program) -> Option<Arc<CachedProgram>> {
        self.objects.programs.cached(program)
    }

    fn forget(&self, cached: &CachedProgram) {
        // It is dropped after the lock, because that may call the driver.
        let _forgotten = self.objects.programs.cached.with(|all| all.remove(&*cached.program));
    }

    /// Another thread may trade a reference for a kernel meanwhile, which `kernels_made` gives away.
    pub(super) fn forget_if_unused(&self, cached: &CachedProgram) {
        let made = cached.kernels_made.load(SeqCst);
        if cached.kernels() == 0 && cached.references() == 0 && cached.kernels_made.load(SeqCst) == made {
            self.forget(cached);
        }
    }

    /// Does the build that was skipped, after which the driver knows all that the host thinks it does.
    pub(super) fn build_for_real(&self, cached: &CachedProgram) {
        let _ = cached.program.driver.build(*cached.program, &[], cached.options.as_deref());
        self.forget(cached);
        self.count("reuse.programs.built_later");
    }

    /// Whether the driver builds a program that has kernels, against the specification. Oclgrind does.
    pub(super) fn driver_rebuilds_under_kernels(&self, cached: &CachedProgram) -> bool {
        let device = cached.devices[0];
        self.rebuilds_under_kernels.with(|known| known.get(&device).copied()).unwrap_or_else(|| {
            let answer = cached.can_rebuild_under_a_kernel().unwrap_or(false);
            self.rebuilds_under_kernels.with(|known| known.insert(device, answer));
            answer
        })
    }
}
