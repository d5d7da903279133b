//! Backing programs, which bring the program cache to an application that knows nothing of clmem.
//!
//! With `--reuse`, the layer never has the driver build the application's own program object. It asks here for a
//! backing program, built from the same source and options, and takes the application's kernels from that.

use crate::key::BuildTarget;
use crate::miss::Miss;
use crate::policy::Policy;
use crate::programs::{BuildOrigin, Built, ProgramRequest, ProgramSharing};
use clmem_opencl::Device;
use clmem_os::fork;
use std::sync::Arc;

impl Policy {
    /// A backing program for all the devices of a program, or the reason why the application's own has to be built.
    ///
    /// Only a persistent context keeps backing programs in memory, because they would keep any other context alive.
    /// `note` is called with the backing program even if it then turns out to be unusable.
    pub fn backing_program(
        &self,
        request: &ProgramRequest<'_>,
        devices: &[Device],
        note: impl FnOnce(&Arc<Built>),
    ) -> Result<(Arc<Built>, BuildOrigin), &'static str> {
        if fork::is_child() {
            return Err("no-manager");
        }
        let kept = self.contexts.find(request.context.pointer()).ok().and_then(|(_, kept)| kept);
        let kept = kept.filter(|kept| kept.info.target.devices == devices);
        let target = match &kept {
            Some(kept) => &kept.info.target,
            None if self.disk().is_none_or(|disk| disk.is_off()) => return Err(Miss::DiskOff.name()),
            None => &BuildTarget::new(self.own, devices).map_err(|_| "no-manager")?,
        };
        let key = self.programs.key(request, target).map_err(|reason| {
            self.programs.count_miss(reason);
            reason.name()
        })?;
        if key.has_headers() && request.options.is_none() {
            // The headers' digest is passed as an option, and some drivers act differently once they have any options.
            return Err("headers-without-options");
        }
        let memory = kept.as_ref().map(|kept| &kept.programs);
        let fetched = self.programs.fetch(memory, request, target, &key).map_err(|_| "build-failed")?;
        note(&fetched.built);
        if let ProgramSharing::Never(reason) = request.usage(&fetched.built) {
            return Err(reason);
        }
        self.programs.count_hit(fetched.origin);
        Ok((fetched.built, fetched.origin))
    }

    /// Call this before the application's own query for a backing program's binaries.
    ///
    /// If storing the program was put off as too slow, it is done now, since that query has to wait for the binaries
    /// anyway. Other threads wait here meanwhile, because two threads must not ask PoCL for a first binary at once.
    pub fn prepare_binaries(&self, built: &Built) {
        if !fork::is_child() {
            self.programs.store_binaries(built);
        }
    }
}
