//! The program cache. A program comes from its context's memory, else from a binary on disk, else from the compiler.

mod memory;
mod request;
mod slow_binaries;

pub(crate) use memory::MemoryCache;
pub use request::{BuildOrigin, BuildRecorder, Built, ProgramRequest, ProgramSharing};

use crate::disk::{CacheEntry, EntryDescription, Writer};
use crate::key::{BuildEnvironment, BuildTarget, CacheKey, ProgramCode};
use crate::miss::Miss;
use crate::observer::{ObservedSpan, Observer, nanoseconds};
use crate::{DiskCache, Error, Result};
use clmem_opencl::{CallError, Device, Driver, Program, Subject};
use opencl_sys::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS, CL_PROGRAM_BUILD_LOG};
use request::{DiskDestination, Fetched};
use slow_binaries::Budget;
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) struct ProgramCache {
    driver: Driver,
    observer: &'static dyn Observer,
    environment: BuildEnvironment,
    budget: Budget,
    pub writer: &'static Writer,
}

impl ProgramCache {
    pub fn new(driver: Driver, observer: &'static dyn Observer, disk: Option<DiskCache>) -> Self {
        let writer = Writer::new(disk, observer);
        Self { driver, observer, environment: BuildEnvironment::new(), budget: Budget::new(), writer }
    }

    /// Returns the built program and counts the hit or miss. A request that can have no key is compiled every time.
    pub fn get(
        &self,
        memory: Option<&MemoryCache>,
        request: &ProgramRequest<'_>,
        target: &BuildTarget,
    ) -> Result<Arc<Built>> {
        let fetched = match self.key(request, target) {
            Ok(key) => self.fetch(memory, request, target, &key)?,
            Err(reason) => return self.compile(request, target, request.options, reason),
        };
        self.count_hit(fetched.origin);
        Ok(fetched.built)
    }

    /// This reads every header that the source could include.
    pub fn key(&self, request: &ProgramRequest<'_>, target: &BuildTarget) -> std::result::Result<CacheKey, Miss> {
        let options = request.options.unwrap_or_default().to_bytes();
        let key = CacheKey::new(target, &self.environment.now(), request.input, options)?;
        Ok(match request.recorder {
            Some(recorder) => key.for_backing_program(recorder.format(), request.options.is_some()),
            None => key,
        })
    }

    /// Counts a miss but not a hit, because the caller may still find that it cannot use the program.
    ///
    /// `memory` is `None` if the manager does not hold the context, since a kept program would keep the context alive.
    pub fn fetch(
        &self,
        memory: Option<&MemoryCache>,
        request: &ProgramRequest<'_>,
        target: &BuildTarget,
        key: &CacheKey,
    ) -> Result<Fetched> {
        let build = || self.load_or_compile(request, target, key);
        match memory {
            Some(memory) => memory.get_or_build(key, |built| request.usage(built) != ProgramSharing::Private, build),
            None => build(),
        }
    }

    fn load_or_compile(&self, request: &ProgramRequest<'_>, target: &BuildTarget, key: &CacheKey) -> Result<Fetched> {
        let start = Instant::now();
        let reason = match self.load(request, target, key) {
            Ok(built) => {
                let origin = BuildOrigin::Disk(built.build_time.saturating_sub(start.elapsed()));
                return Ok(Fetched { built, origin, matches_key: true });
            }
            Err(reason) => reason,
        };
        let options = request.options.map(|options| key.add_header_digest(options));
        let built = self.compile(request, target, options.as_deref(), reason)?;
        // If a header was edited while the compiler ran, the program may not match its key, and must not be kept.
        let matches_key = !key.has_headers() || self.key(request, target).as_ref() == Ok(key);
        if matches_key {
            self.offer_to_disk(request, target, key, &built);
        }
        Ok(Fetched { built, origin: BuildOrigin::Compiler, matches_key })
    }

    /// Builds a program from the binaries on disk.
    fn load(
        &self,
        request: &ProgramRequest<'_>,
        target: &BuildTarget,
        key: &CacheKey,
    ) -> std::result::Result<Arc<Built>, Miss> {
        let lookup = ObservedSpan::begin(self.observer, "cache lookup", 0);
        let entry = self.writer.disk.as_ref().ok_or(Miss::DiskOff)?.load(key)?;
        drop(lookup);
        let _span = ObservedSpan::begin(self.observer, "build from binary", entry.binary_bytes());
        let program = self.driver.program_from_binaries(request.context, &target.devices, &entry.binaries);
        let program = program.map_err(|_| Miss::Rejected)?;
        self.driver.build(*program, &[], request.options).map_err(|_| Miss::Rejected)?;
        Ok(Built::new(program, Duration::from_nanos(entry.description.build_ns), entry.metadata))
    }

    fn compile(
        &self,
        request: &ProgramRequest<'_>,
        target: &BuildTarget,
        options: Option<&CStr>,
        why: Miss,
    ) -> Result<Arc<Built>> {
        let (ProgramCode::Source(code) | ProgramCode::Il(code)) = request.input;
        let _span = ObservedSpan::begin(self.observer, "build", code.len());
        self.count_miss(why);
        let start = Instant::now();
        let program = match request.input {
            ProgramCode::Source(source) => self.driver.program_from_source(request.context, source),
            ProgramCode::Il(il) => self.driver.program_from_il(request.context, il),
        }?;
        let handle = *program;
        match self.driver.build(handle, &[], options) {
            Ok(()) => {
                let build_time = start.elapsed();
                let metadata = request.recorder.map(|recorder| recorder.record(handle, options.unwrap_or_default()));
                Ok(Built::new(program, build_time, metadata.unwrap_or_default()))
            }
            Err(CallError { status: status @ (CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS), .. }) => {
                self.observer.add("cache.build_failures", 1);
                let log_of = |&device| self.driver.text(Subject::Build(handle, device), CL_PROGRAM_BUILD_LOG);
                let logs = target.devices.iter().filter_map(log_of);
                Err(Error::Build { status, log: logs.collect::<Vec<_>>().join("\n") })
            }
            Err(other) => Err(other.into()),
        }
    }

    /// Stores a program that has just been compiled, unless fetching its binary would keep the caller waiting too long.
    fn offer_to_disk(&self, request: &ProgramRequest<'_>, target: &BuildTarget, key: &CacheKey, built: &Built) {
        let description = EntryDescription {
            device: target.info.name.clone(),
            driver: target.info.driver_version.clone(),
            options: request.options.unwrap_or_default().to_string_lossy().into(),
            kernels: self.driver.kernel_names(built.program()),
            build_ns: nanoseconds(built.build_time) as u64,
        };
        let kernels = description.kernels.len();
        let _ =
            built.destination.set(DiskDestination { key: key.clone(), description, devices: target.devices.clone() });
        let Some(disk) = self.writer.writable() else { return };
        // A caller of the manager has chosen the cache, and accepts a short wait. An unmodified application has not.
        let chose_the_cache = request.recorder.is_none();
        if !target.binaries_are_slow || chose_the_cache && slow_binaries::is_small(kernels) {
            return self.store_binaries(built);
        }
        // A slow binary is worth fetching only for a program that is built again, so the first build leaves a marker.
        match disk.marked_at(key) {
            None => self.writer.write_marker(disk, key),
            Some(first_built) if self.budget.allows(kernels, first_built) => {
                let start = Instant::now();
                self.store_binaries(built);
                self.budget.spend(start.elapsed());
            }
            Some(_) => {}
        }
    }

    /// Asks the driver for the binaries and writes the entry, at most once for each program.
    pub fn store_binaries(&self, built: &Built) {
        let Some(DiskDestination { key, description, devices }) = built.destination.get() else { return };
        built.stored.get_or_init(|| {
            let binaries = self.binaries(built.program(), devices).unwrap_or_default();
            if let Some(disk) = self.writer.disk.as_ref().filter(|disk| disk.accepts_entries()) {
                let entry =
                    CacheEntry { description: description.clone(), metadata: built.metadata().to_vec(), binaries };
                self.writer.write(disk, key, &entry);
            }
        });
    }

    /// The binary for each of `devices`, in that order, unless one is missing.
    fn binaries(&self, program: Program, devices: &[Device]) -> Option<Vec<Vec<u8>>> {
        let (order, mut all) = (self.driver.devices_of_program(program), self.driver.binaries(program).ok()?);
        let take = |device| all.get_mut(order.iter().position(|other| other == device)?).map(std::mem::take);
        devices.iter().map(take).map(|binary| binary.filter(|binary| !binary.is_empty())).collect()
    }

    /// Call this before giving a caller the program itself. It does nothing to a program that has no kernels.
    pub fn forbid_rebuilds(&self, built: &Built) {
        let _ = built.rebuild_guard.get_or_try_init(|| {
            let name = self.driver.kernel_names(built.program()).into_iter().next().ok_or(())?;
            self.driver.kernel(built.program(), &CString::new(name).map_err(drop)?).map_err(drop)
        });
    }

    pub fn count_hit(&self, origin: BuildOrigin) {
        let counts = &self.writer.counts;
        let (hits, counter, saved) = match origin {
            BuildOrigin::Memory(saved) => (&counts.memory_hits, "cache.hits.memory", saved),
            BuildOrigin::Disk(saved) => (&counts.disk_hits, "cache.hits.disk", saved),
            BuildOrigin::Compiler => return,
        };
        hits.fetch_add(1, Relaxed);
        counts.saved_ns.fetch_add(nanoseconds(saved) as u64, Relaxed);
        self.observer.add(counter, 1);
        self.observer.add("cache.saved_ns", nanoseconds(saved));
        if matches!(origin, BuildOrigin::Disk(_)) {
            self.writer.write_counts_if_due();
        }
    }

    pub fn count_miss(&self, reason: Miss) {
        self.writer.counts.misses[reason as usize].fetch_add(1, Relaxed);
        self.observer.add(reason.counter(), 1);
    }
}
