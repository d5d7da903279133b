//! Built programs: from memory, else from disk, else from source.

use crate::contexts::{Identity, Persistent};
use crate::disk::{Description, Entry};
use crate::driver::{Handle, Kind, Reference};
use crate::key::{Input, Key, Target};
use crate::miss::Miss;
use crate::observer::{Held, Span, nanoseconds};
use crate::policy::{Policy, check_process};
use crate::writer::Job;
use crate::{Error, Result, lock};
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
}

impl Built {
    pub fn program(&self) -> Handle {
        self.program.handle()
    }

    /// How long the build from source took.
    pub fn build_time(&self) -> Duration {
        self.build_time
    }

    pub fn metadata(&self) -> &[u8] {
        &self.metadata
    }

    fn new(program: Reference, build_time: Duration, metadata: Vec<u8>) -> Arc<Self> {
        Arc::new(Self { seal: OnceCell::new(), program, build_time, metadata })
    }
}

/// The programs of one context.
pub(crate) struct Programs {
    ready: LruCache<Key, (Arc<Built>, Held)>,
    building: HashMap<Key, Arc<OnceCell<Result<Arc<Built>>>>>,
}

impl Programs {
    pub fn new() -> Self {
        Self { ready: LruCache::unbounded(), building: HashMap::new() }
    }
}

impl Persistent {
    /// The program kept under `key`. Counts nothing.
    pub fn resident(&self, key: &Key) -> Option<Arc<Built>> {
        lock(&self.programs).ready.get(key).map(|(built, _)| built.clone())
    }

    /// Returns how many programs it released.
    pub(crate) fn clear_programs(&self) -> usize {
        let released = std::mem::replace(&mut lock(&self.programs).ready, LruCache::unbounded());
        released.len()
    }
}

/// One call for a program.
struct Request<'a> {
    identity: &'a Identity,
    source: &'a [u8],
    options: &'a CStr,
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
        let request = Request { identity: &identity, source, options };
        let key = match self.key(&identity.target, Input::Source(source), options.to_bytes()) {
            Ok(key) => key,
            Err(reason) => return hand_out(&*self.compile(&request, options, reason)?),
        };
        if let Some(built) = kept.as_ref().and_then(|kept| kept.resident(&key)) {
            self.count_memory_hit(built.build_time);
            return hand_out(&built);
        }
        let _building = self.writer.building();
        let built = match &kept {
            Some(kept) => self.obtain_once(kept, &request, &key),
            // Keeping anything for a purged context would pin it again.
            None => self.obtain(&request, &key).map(|(built, _)| built),
        };
        hand_out(&*built?)
    }

    /// Threads that ask together share one build, and its failure too.
    fn obtain_once(&self, kept: &Persistent, request: &Request<'_>, key: &Key) -> Result<Arc<Built>> {
        let mut programs = lock(&kept.programs);
        let cell = match programs.ready.get(key) {
            Some((built, _)) => Arc::new(OnceCell::with_value(Ok(built.clone()))),
            None => programs.building.entry(key.clone()).or_default().clone(),
        };
        drop(programs);
        let mut first = false;
        let result = cell.get_or_init(|| {
            first = true;
            let obtained = self.obtain(request, key);
            if let Ok((built, true)) = &obtained {
                self.keep(kept, key, built.clone());
            }
            lock(&kept.programs).building.remove(key);
            obtained.map(|(built, _)| built)
        });
        if let (false, Ok(built)) = (first, result) {
            self.count_memory_hit(built.build_time);
        }
        result.clone()
    }

    /// The program, and whether `key` still describes it.
    fn obtain(&self, request: &Request<'_>, key: &Key) -> Result<(Arc<Built>, bool)> {
        let Request { identity: Identity { context, target, .. }, source, options } = *request;
        let start = Instant::now();
        let loaded = self.lookup(key).and_then(|entry| self.load(*context, target, entry, options));
        let reason = match loaded {
            Ok(built) => {
                self.count_disk_hit(built.build_time.saturating_sub(start.elapsed()));
                return Ok((built, true));
            }
            Err(reason) => reason,
        };
        let built = self.compile(request, &key.salted(options), reason)?;
        // A header may have been saved while the compiler ran.
        let current =
            !key.has_headers() || self.key(target, Input::Source(source), options.to_bytes()).as_ref() == Ok(key);
        if current {
            self.store(key, target, &built, options.to_bytes());
        }
        Ok((built, current))
    }

    fn compile(&self, request: &Request<'_>, options: &CStr, reason: Miss) -> Result<Arc<Built>> {
        let _span = Span::begin(self.observer, "build", request.source.len());
        let _building = self.writer.building();
        self.count_miss(reason);
        let start = Instant::now();
        let program = self.own.program_from_source(request.identity.context, request.source)?;
        match self.own.build(program.handle(), options) {
            Ok(()) => Ok(Built::new(program, start.elapsed(), Vec::new())),
            Err(Error::OpenCl { status: status @ (CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BUILD_OPTIONS), .. }) => {
                self.observer.add("cache.build_failures", 1);
                let devices = request.identity.target.devices.iter();
                let logs = devices.filter_map(|&device| self.own.build_log(program.handle(), device).ok());
                Err(Error::Build { status, log: logs.collect::<Vec<_>>().join("\n") })
            }
            Err(other) => Err(other),
        }
    }
}

/// The separate steps, for a layer that serves a program's own `clBuildProgram`.
///
/// None of them counts a hit or a miss: only their caller knows how the request ended. Begin with
/// [`Policy::target`] or [`Policy::find_persistent`], which fail in a forked process.
impl Policy {
    /// Describes devices of one platform. It makes a dozen queries, so keep the result.
    pub fn target(&self, devices: &[Handle]) -> Result<Target> {
        check_process()?;
        Target::new(self.own, devices)
    }

    /// Reads every header. If the key has any, ask again after a build and store only if it is equal.
    pub fn key(&self, target: &Target, input: Input<'_>, options: &[u8]) -> std::result::Result<Key, Miss> {
        Key::new(target, &self.environment.now(), input, options)
    }

    /// The checked entry on disk.
    pub fn lookup(&self, key: &Key) -> std::result::Result<Entry, Miss> {
        let _span = Span::begin(self.observer, "cache lookup", 0);
        self.disk().ok_or(Miss::DiskOff)?.load(key)
    }

    /// Builds a new program from an entry's binaries.
    pub fn load(
        &self,
        context: Handle,
        target: &Target,
        entry: Entry,
        options: &CStr,
    ) -> std::result::Result<Arc<Built>, Miss> {
        let bytes = entry.binaries.iter().map(Vec::len).sum();
        let _span = Span::begin(self.observer, "build from binary", bytes);
        let program = self.own.program_from_binaries(context, &target.devices, &entry.binaries);
        let program = program.map_err(|_| Miss::Rejected)?;
        self.own.build(program.handle(), options).map_err(|_| Miss::Rejected)?;
        Ok(Built::new(program, entry.build_time(), entry.metadata))
    }

    /// Takes a reference to a program that somebody else has built, for `store` or `keep`.
    pub fn adopt(&self, program: Handle, build_time: Duration, metadata: Vec<u8>) -> Result<Arc<Built>> {
        Ok(Built::new(self.own.retain(Kind::Program, program)?, build_time, metadata))
    }

    /// Has the program written to disk, replacing any entry. `options` is only for listings.
    ///
    /// The binaries may be fetched later: call [`Policy::cancel_store`] before building it again.
    pub fn store(&self, key: &Key, target: &Target, built: &Arc<Built>, options: &[u8]) {
        if self.disk().is_none_or(|disk| disk.is_off()) {
            return;
        }
        let description = Description {
            device: target.info.name.clone(),
            driver: target.info.driver_version.clone(),
            options: String::from_utf8_lossy(options).into(),
            kernels: self.own.kernel_names(built.program()),
            build_ns: nanoseconds(built.build_time) as u64,
        };
        let (binaries, fetch) = if target.binaries_are_slow {
            (Vec::new(), Some((built.clone(), target.devices.clone())))
        } else {
            (self.own.binaries(built.program(), &target.devices).unwrap_or_default(), None)
        };
        let entry = Entry { description, metadata: built.metadata.clone(), binaries };
        self.writer.submit(Job { key: key.clone(), entry, fetch });
    }

    /// Drops a store of `program` that has not begun, and waits for one that has.
    pub fn cancel_store(&self, program: Handle) {
        if check_process().is_ok() {
            self.writer.forget(program);
        }
    }

    /// Keeps a program of this context in memory, evicting the least recently used.
    pub fn keep(&self, kept: &Persistent, key: &Key, built: Arc<Built>) {
        let counted = Held::new(self.observer, "cache.programs", 1);
        let mut programs = lock(&kept.programs);
        let replaced = programs.ready.put(key.clone(), (built, counted));
        let full = programs.ready.len() > self.config.programs_per_context;
        let evicted = full.then(|| programs.ready.pop_lru());
        drop(programs);
        drop((replaced, evicted));
    }

    pub fn count_memory_hit(&self, saved: Duration) {
        self.writer.tally.memory_hits.fetch_add(1, Relaxed);
        self.observer.add("cache.hits.memory", 1);
        self.count_saving(saved);
    }

    pub fn count_disk_hit(&self, saved: Duration) {
        self.writer.tally.disk_hits.fetch_add(1, Relaxed);
        self.observer.add("cache.hits.disk", 1);
        self.count_saving(saved);
        self.writer.counts_changed();
    }

    pub fn count_miss(&self, reason: Miss) {
        self.writer.tally.misses[reason as usize].fetch_add(1, Relaxed);
        self.observer.add(reason.counter(), 1);
    }

    fn count_saving(&self, saved: Duration) {
        self.writer.tally.saved_ns.fetch_add(nanoseconds(saved) as u64, Relaxed);
        self.observer.add("cache.saved_ns", nanoseconds(saved));
    }
}
