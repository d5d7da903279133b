//! Twins: built programs that stand in for the program objects of an unmodified application.

use crate::driver::Handle;
use crate::key::Target;
use crate::miss::Miss;
use crate::policy::{Policy, check_process};
use crate::programs::{Built, Origin, Request};
use std::ffi::CStr;
use std::sync::Arc;

/// How many program objects a twin can stand in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Shared,
    /// One. Each request gets a new twin, from the binary.
    Private,
    /// None, for this reason. It is cached all the same, so that the next request finds that out at once.
    Never(&'static str),
}

/// Notes what only a program built from source can tell.
pub trait Recorder {
    /// Names the layout of what `record` returns. Entries of different layouts never meet.
    fn format(&self) -> &'static str;
    /// The metadata for a program that has just been built, with these options.
    fn record(&self, program: Handle, options: &CStr) -> Vec<u8>;
    fn usage(&self, metadata: &[u8]) -> Usage;
}

impl Policy {
    /// A twin for all the devices of a program, or the reason why the program has to be built itself.
    ///
    /// Only a persistent context keeps twins in memory: they would pin any other. `note` is shown each
    /// twin, even one that cannot be used.
    pub fn backing_program(
        &self,
        request: &Request<'_>,
        devices: &[Handle],
        note: impl FnOnce(&Arc<Built>),
    ) -> Result<(Arc<Built>, Origin), &'static str> {
        check_process().map_err(|_| "no-manager")?;
        let kept = self.find(request.context.raw()).ok().and_then(|(_, kept)| kept);
        let kept = kept.filter(|kept| kept.identity.target.devices == devices);
        let described;
        let target = match &kept {
            Some(kept) => &kept.identity.target,
            None if self.disk().is_none_or(|disk| disk.is_off()) => return Err(Miss::DiskOff.name()),
            None => {
                described = Target::new(self.own, devices).map_err(|_| "no-manager")?;
                &described
            }
        };
        let key = self.key(request, target).inspect_err(|&reason| self.count_miss(reason)).map_err(Miss::name)?;
        if key.has_headers() && request.options.is_none() {
            // The definition that stands for the headers would turn no options into some.
            return Err("headers-without-options");
        }
        let (twin, origin) = self.fetch(kept.as_deref(), request, target, &key).map_err(|_| "build-failed")?;
        note(&twin);
        if let Usage::Never(reason) = request.usage(&twin) {
            return Err(reason);
        }
        self.count_hit(origin);
        Ok((twin, origin))
    }

    /// Comes before the application's own query for a twin's binaries, which has to pay for them anyway.
    ///
    /// If the twin's store was put off, it is done now. Other threads wait for that, because PoCL cannot be asked
    /// for a program's first binary by two threads at once.
    pub fn prepare_binaries(&self, twin: &Built) {
        if check_process().is_ok() {
            self.store_binaries(twin);
        }
    }
}
