//! Built programs: from memory, else from disk, else from source.

use crate::backing::{Recorder, Usage};
use crate::contexts::Persistent;
use crate::disk::{Description, Entry};
use crate::driver::{Handle, Kind, Reference};
use crate::key::{Input, Key, Target};
use crate::miss::Miss;
use crate::observer::{Held, Span, nanoseconds};
use crate::policy::Policy;
use crate::{Error, Result, lock, slow_binaries};
use lru::LruCache;
use once_cell::sync::OnceCell;
use opencl_sys::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS, CL_INVALID_KERNEL_NAME};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A built program that the manager has a reference to.
pub struct Built {
    /// A program with a kernel attached cannot be built again, so no caller can change the cache.
    seal: OnceCell<Reference>,
    program: Reference,
    build_time: Duration,
    metadata: Vec<u8>,
    /// Set for a program that was compiled under a key, and may therefore be stored.
    destination: OnceCell<Destination>,
    /// Set once the driver has been asked for the binaries.
    stored: OnceCell<()>,
}

/// What an entry needs besides the program itself.
struct Destination {
    key: Key,
    description: Description,
    devices: Vec<Handle>,
}

impl Built {
    pub fn program(&self) -> Handle {
        self.program.handle()
    }

    pub fn metadata(&self) -> &[u8] {
        &self.metadata
    }

    fn new(program: Reference, build_time: Duration, metadata: Vec<u8>) -> Arc<Self> {
        let (seal, destination, stored) = Default::default();
        Arc::new(Self { seal, program, build_time, metadata, destination, stored })
    }
}

/// The programs of one context.
pub(crate) struct Programs {
    ready: LruCache<Key, (Arc<Built>, Held)>,
    building: HashMap<Key, Arc<OnceCell<Result<Obtained>>>>,
}

impl Programs {
    pub fn new() -> Self {
        Self { ready: LruCache::unbounded(), building: HashMap::new() }
    }
}

impl Persistent {
    /// The program kept under `key`. Counts nothing.
    fn resident(&self, key: &Key) -> Option<Arc<Built>> {
        lock(&self.programs).ready.get(key).map(|(built, _)| built.clone())
    }

    /// Returns how many programs it released.
    pub(crate) fn clear_programs(&self) -> usize {
        let released = std::mem::replace(&mut lock(&self.programs).ready, LruCache::unbounded());
        released.len()
    }
}

/// One call for a program.
pub struct Request<'a> {
    pub context: Handle,
    pub input: Input<'a>,
    /// To some drivers, no options are not the same as empty ones.
    pub options: Option<&'a CStr>,
    pub recorder: Option<&'a dyn Recorder>,
}

impl Request<'_> {
    fn options(&self) -> &CStr {
        self.options.unwrap_or_default()
    }

    pub(crate) fn usage(&self, built: &Built) -> Usage {
        self.recorder.map_or(Usage::Shared, |recorder| recorder.usage(&built.metadata))
    }
}

/// Where a program came from, and the time that this saved.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Memory(Duration),
    Disk(Duration),
    Compiler,
}

#[derive(Clone)]
struct Obtained {
    built: Arc<Built>,
    origin: Origin,
    /// Whether the key still describes it.
    is_current: bool,
}

/// The two calls, and what they share.
impl Policy {
    /// A new kernel object for the caller. `context` may be any pointer.
    pub fn kernel(&self, context: *mut c_void, source: &[u8], options: &CStr, name: &CStr) -> Result<Reference> {
        self.with_program(context, source, options, |built| {
            self.caller.create_kernel(built.program(), name).map_err(|error| match error {
                Error::OpenCl { status: CL_INVALID_KERNEL_NAME, .. } => Error::NoKernel {
                    name: name.to_string_lossy().into(),
                    available: self.own.kernel_names(built.program()).join(", "),
                },
                other => other,
            })
        })
    }

    /// A new reference to the shared program. `context` may be any pointer.
    pub fn program(&self, context: *mut c_void, source: &[u8], options: &CStr) -> Result<Reference> {
        self.with_program(context, source, options, |built| {
            let _ = built.seal.get_or_try_init(|| {
                let name = self.own.kernel_names(built.program()).into_iter().next();
                let name = name.and_then(|name| CString::new(name).ok()).ok_or(())?;
                self.own.create_kernel(built.program(), &name).map_err(drop)
            });
            self.caller.retain(Kind::Program, built.program())
        })
    }

    fn with_program(
        &self,
        context: *mut c_void,
        source: &[u8],
        options: &CStr,
        hand_out: impl FnOnce(&Built) -> Result<Reference>,
    ) -> Result<Reference> {
        let (identity, kept) = self.find(context)?;
        let request =
            Request { context: identity.context, input: Input::Source(source), options: Some(options), recorder: None };
        let (built, origin) = match self.key(&request, &identity.target) {
            Ok(key) => self.fetch(kept.as_deref(), &request, &identity.target, &key)?,
            Err(reason) => (self.compile(&request, &identity.target, Some(options), reason)?, Origin::Compiler),
        };
        self.count_hit(origin);
        hand_out(&built)
    }

    /// It counts a miss, but leaves a hit to its caller, who may yet decline the program.
    pub(crate) fn fetch(
        &self,
        kept: Option<&Persistent>,
        request: &Request<'_>,
        target: &Target,
        key: &Key,
    ) -> Result<(Arc<Built>, Origin)> {
        if let Some(built) = kept.and_then(|kept| kept.resident(key)) {
            let origin = Origin::Memory(built.build_time);
            return Ok((built, origin));
        }
        let obtained = match kept {
            Some(kept) => self.obtain_once(kept, request, key),
            // Keeping anything for a purged context would pin it again.
            None => self.obtain(request, target, key),
        };
        obtained.map(|obtained| (obtained.built, obtained.origin))
    }

    /// Threads that ask together share one build, and its failure too.
    fn obtain_once(&self, kept: &Persistent, request: &Request<'_>, key: &Key) -> Result<Obtained> {
        let from_memory = |built: &Arc<Built>| {
            Ok(Obtained { built: built.clone(), origin: Origin::Memory(built.build_time), is_current: true })
        };
        let mut programs = lock(&kept.programs);
        if let Some((built, _)) = programs.ready.get(key) {
            return from_memory(built);
        }
        let cell = programs.building.entry(key.clone()).or_default().clone();
        drop(programs);
        let can_share = |obtained: &Obtained| request.usage(&obtained.built) != Usage::Private;
        let mut first = false;
        let result = cell.get_or_init(|| {
            first = true;
            let result = self.obtain(request, &kept.identity.target, key);
            if let Some(obtained) = result.as_ref().ok().filter(|obtained| obtained.is_current && can_share(obtained)) {
                self.keep(kept, key, obtained.built.clone());
            }
            lock(&kept.programs).building.remove(key);
            result
        });
        match result {
            Ok(obtained) if !first && can_share(obtained) => from_memory(&obtained.built),
            Ok(_) if !first => self.obtain(request, &kept.identity.target, key),
            _ => result.clone(),
        }
    }

    fn obtain(&self, request: &Request<'_>, target: &Target, key: &Key) -> Result<Obtained> {
        let start = Instant::now();
        let reason = match self.lookup(key).and_then(|entry| self.load(request, target, entry)) {
            Ok(built) => {
                let origin = Origin::Disk(built.build_time.saturating_sub(start.elapsed()));
                return Ok(Obtained { built, origin, is_current: true });
            }
            Err(reason) => reason,
        };
        let options = request.options.map(|options| key.add_header_digest(options));
        let built = self.compile(request, target, options.as_deref(), reason)?;
        // A header may have been saved while the compiler ran.
        let is_current = !key.has_headers() || self.key(request, target).as_ref() == Ok(key);
        if is_current {
            self.offer_to_disk(request, target, key, &built);
        }
        Ok(Obtained { built, origin: Origin::Compiler, is_current })
    }

    fn compile(
        &self,
        request: &Request<'_>,
        target: &Target,
        options: Option<&CStr>,
        reason: Miss,
    ) -> Result<Arc<Built>> {
        let (Input::Source(code) | Input::Il(code)) = request.input;
        let _span = Span::begin(self.observer, "build", code.len());
        self.count_miss(reason);
        let start = Instant::now();
        let program = match request.input {
            Input::Source(source) => self.own.program_from_source(request.context, source),
            Input::Il(il) => self.own.program_from_il(request.context, il),
        }?;
        match self.own.build(program.handle(), options) {
            Ok(()) => {
                let build_time = start.elapsed();
                let metadata =
                    request.recorder.map(|recorder| recorder.record(program.handle(), options.unwrap_or_default()));
                Ok(Built::new(program, build_time, metadata.unwrap_or_default()))
            }
            Err(Error::OpenCl { status: status @ (CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS), .. }) => {
                self.observer.add("cache.build_failures", 1);
                let devices = target.devices.iter();
                let logs = devices.filter_map(|&device| self.own.build_log(program.handle(), device).ok());
                Err(Error::Build { status, log: logs.collect::<Vec<_>>().join("\n") })
            }
            Err(other) => Err(other),
        }
    }
}

/// The steps.
impl Policy {
    /// Reads every header.
    pub(crate) fn key(&self, request: &Request<'_>, target: &Target) -> std::result::Result<Key, Miss> {
        let key = Key::new(target, &self.environment.now(), request.input, request.options().to_bytes())?;
        Ok(match request.recorder {
            Some(recorder) => key.for_backing_program(recorder.format(), request.options.is_some()),
            None => key,
        })
    }

    /// The checked entry on disk.
    fn lookup(&self, key: &Key) -> std::result::Result<Entry, Miss> {
        let _span = Span::begin(self.observer, "cache lookup", 0);
        self.disk().ok_or(Miss::DiskOff)?.load(key)
    }

    /// Builds a new program from an entry's binaries.
    fn load(&self, request: &Request<'_>, target: &Target, entry: Entry) -> std::result::Result<Arc<Built>, Miss> {
        let bytes = entry.binaries.iter().map(Vec::len).sum();
        let _span = Span::begin(self.observer, "build from binary", bytes);
        let program = self.own.program_from_binaries(request.context, &target.devices, &entry.binaries);
        let program = program.map_err(|_| Miss::Rejected)?;
        self.own.build(program.handle(), request.options).map_err(|_| Miss::Rejected)?;
        Ok(Built::new(program, Duration::from_nanos(entry.description.build_ns), entry.metadata))
    }

    /// Stores a program that has just been compiled, unless its binary would keep the caller waiting too long.
    fn offer_to_disk(&self, request: &Request<'_>, target: &Target, key: &Key, built: &Built) {
        let description = Description {
            device: target.info.name.clone(),
            driver: target.info.driver_version.clone(),
            options: request.options().to_string_lossy().into(),
            kernels: self.own.kernel_names(built.program()),
            build_ns: nanoseconds(built.build_time) as u64,
        };
        let kernels = description.kernels.len();
        built.destination.get_or_init(|| Destination {
            key: key.clone(),
            description,
            devices: target.devices.clone(),
        });
        let Some(disk) = self.store.writable() else { return };
        // A caller of the manager has asked for the cache. An application that gets a twin has not.
        let has_asked = request.recorder.is_none();
        if !target.binaries_are_slow || has_asked && slow_binaries::is_small(kernels) {
            return self.store_binaries(built);
        }
        match disk.marked_at(key) {
            None => self.store.write_marker(disk, key),
            Some(first_built) if self.budget.allows(kernels, first_built) => {
                let start = Instant::now();
                self.store_binaries(built);
                self.budget.spend(start.elapsed());
            }
            Some(_) => {}
        }
    }

    /// Asks the driver for the binaries and writes the entry, at most once for each program.
    pub(crate) fn store_binaries(&self, built: &Built) {
        let Some(Destination { key, description, devices }) = built.destination.get() else { return };
        built.stored.get_or_init(|| {
            let binaries = self.own.binaries(built.program(), devices).unwrap_or_default();
            if let Some(disk) = self.disk().filter(|disk| disk.accepts_entries()) {
                let entry = Entry { description: description.clone(), metadata: built.metadata.clone(), binaries };
                self.store.write(disk, key, &entry);
            }
        });
    }

    /// Keeps a program of this context in memory, evicting the least recently used.
    fn keep(&self, kept: &Persistent, key: &Key, built: Arc<Built>) {
        let counted = Held::new(self.observer, "cache.programs", 1);
        let mut programs = lock(&kept.programs);
        let replaced = programs.ready.put(key.clone(), (built, counted));
        let full = programs.ready.len() > self.config.programs_per_context;
        let evicted = full.then(|| programs.ready.pop_lru());
        drop(programs);
        drop((replaced, evicted));
    }

    pub(crate) fn count_hit(&self, origin: Origin) {
        let tally = &self.store.counts;
        let (hits, counter, saved) = match origin {
            Origin::Memory(saved) => (&tally.memory_hits, "cache.hits.memory", saved),
            Origin::Disk(saved) => (&tally.disk_hits, "cache.hits.disk", saved),
            Origin::Compiler => return,
        };
        hits.fetch_add(1, Relaxed);
        tally.saved_ns.fetch_add(nanoseconds(saved) as u64, Relaxed);
        self.observer.add(counter, 1);
        self.observer.add("cache.saved_ns", nanoseconds(saved));
        if matches!(origin, Origin::Disk(_)) {
            self.store.write_counts_if_due();
        }
    }

    pub(crate) fn count_miss(&self, reason: Miss) {
        self.store.counts.misses[reason as usize].fetch_add(1, Relaxed);
        self.observer.add(reason.counter(), 1);
    }
}
