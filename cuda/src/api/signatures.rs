//! The sizes of each kernel's parameters, which a launch does not give. Asking the driver each time would be too slow.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use clmem_os::stack::with_room;
use clmem_runtime::handles::{HandleMap, WordList};

use super::driver::Driver;
use super::operation::Launch;
use super::types::Module;

/// Past this many kernels, the driver is asked at each launch of a new one.
const MOST_SIGNATURES: usize = 1 << 16;

#[derive(Default)]
struct Signature {
    /// The other fields hold while this equals `Signatures::generation`.
    generation: AtomicU64,
    module: AtomicU64,
    count: AtomicUsize,
    sizes: WordList,
}

#[derive(Default)]
pub struct Signatures {
    known: Box<HandleMap<Signature>>,
    added: AtomicUsize,
    unloads: AtomicU64,
    is_disabled: AtomicBool,
}

impl Signatures {
    /// Call it before the driver may unload a module, because other kernels can then get its handles.
    pub fn forget(&self) {
        self.unloads.fetch_add(1, SeqCst);
    }

    /// Call it if a module may be unloaded unseen. A signature that is out of date would have clmem read too much.
    pub fn stop_keeping(&self) {
        self.is_disabled.store(true, SeqCst);
        self.forget();
    }

    fn generation(&self) -> u64 {
        self.unloads.load(Acquire) + 1
    }

    /// Visits the arguments of a launch that the driver has accepted, apart from those too small for a pointer. Returns
    /// the kernel's module, which is 0 if that is unknown, or `None` if the driver does not tell the parameters.
    #[inline(always)]
    pub fn visit_arguments(&self, driver: &Driver, launch: &Launch, visit: impl Fn(&[u8])) -> Option<Module> {
        let is_current = |it: &&Signature| it.generation.load(Acquire) == self.generation();
        match self.known.get(launch.function.raw()).filter(is_current) {
            Some(signature) => Some(signature.visit_arguments(launch, visit)),
            None => with_room(|| self.ask_and_visit(driver, launch, &visit)),
        }
    }

    #[cold]
    #[inline(never)]
    fn ask_and_visit(&self, driver: &Driver, launch: &Launch, visit: &dyn Fn(&[u8])) -> Option<Module> {
        let (generation, handle, passing) = (self.generation(), launch.function.raw(), Signature::default());
        let parameters = driver.parameters_of(launch.function)?;
        let has_room = || self.known.get(handle).is_some() || self.added.fetch_add(1, Relaxed) < MOST_SIGNATURES;
        let is_kept = !self.is_disabled.load(SeqCst) && has_room();
        let signature = is_kept.then(|| self.known.get_or_add(handle)).flatten().unwrap_or(&passing);
        // Threads that race here all write the same.
        parameters.iter().enumerate().for_each(|(index, &(_, size))| signature.sizes.set(index, size as u64));
        signature.count.store(parameters.len(), Relaxed);
        signature.module.store(driver.module_of(launch.function).map_or(0, |module| module.0), Relaxed);
        signature.generation.store(generation, Release);
        Some(signature.visit_arguments(launch, visit))
    }
}

impl Signature {
    #[inline(always)]
    fn visit_arguments(&self, launch: &Launch, visit: impl Fn(&[u8])) -> Module {
        let count = self.count.load(Relaxed);
        match launch.packed_arguments() {
            Some(all) => visit(all),
            None => self.sizes.each(|index, size| {
                if index < count && size >= 8 {
                    // SAFETY: the driver gave this index and size for the launch's function, and no module has been
                    // unloaded since.
                    visit(unsafe { launch.argument(index, size as usize) }.unwrap_or_default());
                }
            }),
        }
        Module(self.module.load(Relaxed))
    }
}
