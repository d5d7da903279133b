//! A request for a program, and the built program that answers it.

use crate::disk::EntryDescription;
use crate::key::{CacheKey, ProgramCode};
use clmem_opencl::{Context, Device, Kernel, Owned, Program};
use once_cell::sync::OnceCell;
use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

pub struct ProgramRequest<'a> {
    pub context: Context,
    pub input: ProgramCode<'a>,
    /// Some drivers treat null options differently from empty ones, so the two are kept apart.
    pub options: Option<&'a CStr>,
    /// Set only in a request for a backing program.
    pub recorder: Option<&'a dyn BuildRecorder>,
}

impl ProgramRequest<'_> {
    pub(crate) fn usage(&self, built: &Built) -> ProgramSharing {
        self.recorder.map_or(ProgramSharing::Shared, |recorder| recorder.usage(&built.metadata))
    }
}

/// Records what a driver tells only about a program built from source, such as its log and the names of its kernels'
/// arguments. The record is stored beside the binary as the entry's metadata.
pub trait BuildRecorder {
    /// Names the layout of what `record` returns. It is part of the key, so no other layout is ever loaded.
    fn format(&self) -> &'static str;
    /// The metadata for a program that has just been built with these options.
    fn record(&self, program: Program, options: &CStr) -> Vec<u8>;
    fn usage(&self, metadata: &[u8]) -> ProgramSharing;
}

/// How many of the application's program objects one backing program can stand in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramSharing {
    Shared,
    /// Only one. Each request gets a new backing program, made from the binary.
    Private,
    /// None, for this reason. It is still cached, so that the next request learns this without compiling.
    Never(&'static str),
}

/// A built program that the manager has a reference to.
pub struct Built {
    /// A kernel that is never launched. OpenCL refuses to rebuild a program that has a kernel, so this stops a caller
    /// who was given the program from changing it for everyone else.
    pub(super) rebuild_guard: OnceCell<Owned<Kernel>>,
    program: Owned<Program>,
    pub(super) build_time: Duration,
    metadata: Vec<u8>,
    /// Set if the program was compiled under a key, and may therefore be stored on disk.
    pub(super) destination: OnceCell<DiskDestination>,
    /// Set once the driver has been asked for the binaries.
    pub(super) stored: OnceCell<()>,
}

/// What is needed to store a program, besides its binaries.
pub(super) struct DiskDestination {
    pub key: CacheKey,
    pub description: EntryDescription,
    pub devices: Vec<Device>,
}

impl Built {
    pub(super) fn new(program: Owned<Program>, build_time: Duration, metadata: Vec<u8>) -> Arc<Self> {
        let (rebuild_guard, destination, stored) = Default::default();
        Arc::new(Self { rebuild_guard, program, build_time, metadata, destination, stored })
    }

    pub fn program(&self) -> Program {
        *self.program
    }

    pub fn metadata(&self) -> &[u8] {
        &self.metadata
    }
}

/// Where a program came from, and the time that this saved.
#[derive(Clone, Copy, Debug)]
pub enum BuildOrigin {
    Memory(Duration),
    Disk(Duration),
    Compiler,
}

#[derive(Clone)]
pub(crate) struct Fetched {
    pub built: Arc<Built>,
    pub origin: BuildOrigin,
    /// False if a header changed while the program was being compiled.
    pub matches_key: bool,
}
