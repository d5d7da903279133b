//! A manager on real PoCL, with a cache folder and counters of its own.
#![allow(dead_code)]

use clmem_manager::opencl3::kernel::Kernel;
use clmem_manager::opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use clmem_manager::raw::{self, DispatchTable, Policy};
use clmem_manager::{Config, DiskCache, Manager, Observer, Session};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

pub const ANSWER: &str = "kernel void answer(global int *out) { *out = VALUE; }";
pub const ONE: &str = "-DVALUE=1";
pub const MIB: usize = 1 << 20;

#[derive(Default)]
pub struct Counters(Mutex<BTreeMap<&'static str, i64>>);

impl Observer for Counters {
    fn add(&self, counter: &'static str, change: i64) {
        *self.0.lock().unwrap().entry(counter).or_default() += change;
    }

    fn begin(&self, span: &'static str, _: u64) {
        self.add(span, 1);
        self.add("open spans", 1);
    }

    fn end(&self, _: &'static str, _: u64) {
        self.add("open spans", -1);
    }
}

impl Counters {
    pub fn leaked() -> &'static Self {
        Box::leak(Box::default())
    }

    pub fn get(&self, counter: &str) -> i64 {
        self.0.lock().unwrap().get(counter).copied().unwrap_or(0)
    }

    /// The reasons for the misses, each repeated as often as it was counted.
    pub fn misses(&self) -> Vec<&'static str> {
        let all = self.0.lock().unwrap();
        let reasons = all.iter().filter_map(|(&name, &n)| Some((name.strip_prefix("cache.misses.")?, n)));
        reasons.flat_map(|(reason, n)| std::iter::repeat_n(reason, n as usize)).collect()
    }
}

pub fn folder() -> tempfile::TempDir {
    use std::os::unix::fs::PermissionsExt;
    tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o700)).tempdir().unwrap()
}

pub fn config(folder: &Path) -> Config {
    let mut config = Config::default();
    config.cache_dir = Some(folder.into());
    config
}

pub fn disk(folder: &Path) -> DiskCache {
    DiskCache::new(&config(folder)).unwrap()
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    disk(folder).list().into_iter().map(|entry| entry.path.into()).collect()
}

/// The loader's table with some entries replaced, for what PoCL cannot be made to do.
pub fn policy_with(folder: &Path, change: impl FnOnce(&mut DispatchTable)) -> (&'static Policy, &'static Counters) {
    let table = Box::leak(Box::new(*raw::loader().unwrap()));
    change(table);
    let counters = Counters::leaked();
    // SAFETY: the table is the loader's, or forwards to it.
    (unsafe { Policy::new(table, table, config(folder), counters, Box::leak(Box::default())) }.unwrap(), counters)
}

pub struct Rig {
    pub manager: Manager,
    pub session: Session,
    pub counters: &'static Counters,
}

impl Rig {
    pub fn new(folder: &Path) -> Self {
        Self::with(config(folder))
    }

    pub fn with(config: Config) -> Self {
        let counters = Counters::leaked();
        let manager = Manager::with_observer(config, counters).unwrap();
        Self { manager, session: manager.context("pocl").unwrap(), counters }
    }

    pub fn kernel(&self, source: &str, options: &str) -> Kernel {
        self.manager.kernel(&self.session.context, source, options, "answer").unwrap()
    }

    /// Builds and runs `answer`, and leaves its entry on disk.
    pub fn answer(&self, source: &str, options: &str) -> i32 {
        let answer = run(&self.session, &self.kernel(source, options));
        self.manager.flush().unwrap();
        answer
    }
}

pub fn run(session: &Session, kernel: &Kernel) -> i32 {
    let mut answer = [0];
    // SAFETY: the kernel takes one buffer and writes one int, and the read blocks.
    unsafe {
        let out = Buffer::<i32>::create(&session.context, CL_MEM_READ_WRITE, 1, null_mut()).unwrap();
        kernel.set_arg(0, &out.get()).unwrap();
        session.queue.enqueue_nd_range_kernel(kernel.get(), 1, null(), &1, null(), &[]).unwrap();
        session.queue.enqueue_read_buffer(&out, 1, 0, &mut answer, &[]).unwrap();
    }
    answer[0]
}

/// Whether `condition` comes true within five seconds. A driver may hold its references briefly after a command ends.
pub fn soon(mut condition: impl FnMut() -> bool) -> bool {
    (0..1000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(5));
        condition()
    })
}
