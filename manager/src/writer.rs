//! Stores built programs from a thread of its own, which ends soon after its work does.
//!
//! Most drivers hand over a binary at once, so the thread only writes files. PoCL compiles when
//! asked, under the locks that builds and launches need. There the thread asks, once builds have
//! paused, and must be done before the compiler's static destructors run:
//!
//! - [`finish_all`] runs when a thread that built (or the first thread) ends or calls `exit`.
//!   That is before any static destructor, so the remaining binaries are fetched.
//! - [`close_all`] is an exit handler. It starts no driver call, and waits for one in progress.

use crate::disk::{DiskCache, Entry, Tally};
use crate::driver::{Driver, Handle};
use crate::key::Key;
use crate::observer::{Observer, Span};
use crate::programs::Built;
use crate::{linux, lock};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long builds must have paused before a slow binary is fetched.
const PAUSE: Duration = Duration::from_millis(300);
/// How long an exit or a purge goes on starting slow fetches.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long anything waits for one store. Beyond it the driver or the file system has hung.
const HUNG: Duration = Duration::from_secs(120);
/// How long the thread waits for more work. Starting another would add 4% to a quick build.
const LINGER: Duration = Duration::from_secs(2);
const MOST_JOBS: usize = 256;
/// How often, at most, a running process adds its counts to the folder's.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);

static WRITERS: Mutex<Vec<&'static Writer>> = Mutex::new(Vec::new());

pub(crate) struct Job {
    pub key: Key,
    pub entry: Entry,
    /// The program and devices to ask, if the entry has no binaries yet.
    pub fetch: Option<(Arc<Built>, Vec<Handle>)>,
}

struct Queued {
    job: Job,
    number: u64,
    urgent: bool,
}

impl Queued {
    fn program(&self) -> Option<Handle> {
        self.job.fetch.as_ref().map(|(built, _)| built.program())
    }
}

struct State {
    queue: VecDeque<Queued>,
    submitted: u64,
    /// The number and program of the job in progress.
    current: Option<(u64, Option<Handle>)>,
    running: bool,
    /// The thread has done everything, and waits for more.
    resting: bool,
    closed: bool,
    builds: usize,
    last_build: Instant,
    /// `None` until the first hit, which should not pay for starting a thread.
    last_count: Option<Instant>,
}

impl State {
    fn is_past(&self, number: u64) -> bool {
        self.current.is_none_or(|(current, _)| current > number)
            && self.queue.iter().all(|queued| queued.number > number)
    }

    fn remove(&mut self, unwanted: impl Fn(&Queued) -> bool) -> VecDeque<Queued> {
        let (removed, kept) = self.queue.drain(..).partition(unwanted);
        self.queue = kept;
        removed
    }
}

pub(crate) struct Writer {
    pub disk: Option<DiskCache>,
    pub tally: Tally,
    driver: Driver,
    observer: &'static dyn Observer,
    state: Mutex<State>,
    changed: Condvar,
}

/// Holds slow fetches back while it lives.
pub(crate) struct Building(&'static Writer);

impl Drop for Building {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.builds -= 1;
        state.last_build = Instant::now();
    }
}

impl Writer {
    pub fn new(disk: Option<DiskCache>, driver: Driver, observer: &'static dyn Observer) -> &'static Self {
        let state = Mutex::new(State {
            queue: VecDeque::new(),
            submitted: 0,
            current: None,
            running: false,
            resting: false,
            closed: false,
            builds: 0,
            last_build: Instant::now(),
            last_count: None,
        });
        let (tally, changed) = (Tally::default(), Condvar::new());
        let writer = Box::leak(Box::new(Self { disk, tally, driver, observer, state, changed }));
        lock(&WRITERS).push(writer);
        linux::at_exit(close_all);
        writer
    }

    pub fn building(&'static self) -> Building {
        lock(&self.state).builds += 1;
        Building(self)
    }

    pub fn submit(&'static self, job: Job) {
        let slow = job.fetch.is_some();
        if slow {
            linux::finish_stores_when_thread_ends();
            linux::at_exit(close_all);
        }
        let mut state = lock(&self.state);
        state.last_build = Instant::now();
        if let Some(same) = state.queue.iter_mut().find(|queued| queued.job.key == job.key) {
            // It is being built over and over, so builds may never pause.
            same.urgent = true;
        } else if state.queue.len() >= MOST_JOBS || state.closed && slow {
            drop(state);
            return self.observer.add("cache.store_failures", 1);
        } else if state.closed {
            drop(state);
            return self.store(job, true);
        } else {
            state.submitted += 1;
            let number = state.submitted;
            state.queue.push_back(Queued { job, number, urgent: !slow });
        }
        self.wake(state);
    }

    /// Has the counts written, if that was last done a while ago.
    pub fn counts_changed(&'static self) {
        let mut state = lock(&self.state);
        if !state.closed && state.last_count.get_or_insert_with(Instant::now).elapsed() > COUNT_INTERVAL {
            state.last_count = Some(Instant::now());
            self.wake(state);
        }
    }

    fn wake(&'static self, mut state: MutexGuard<'_, State>) {
        let was_running = std::mem::replace(&mut state.running, true);
        state.resting = false;
        drop(state);
        if was_running {
            self.changed.notify_all();
        } else if linux::spawn_quiet("clmem-store", || self.work()).is_err() {
            let mut state = lock(&self.state);
            state.running = false;
            let lost = state.remove(|_| true);
            drop(state);
            self.observer.add("cache.store_failures", lost.len() as i64);
            self.changed.notify_all();
        }
    }

    fn work(&self) {
        let mut state = lock(&self.state);
        loop {
            let paused = state.builds == 0 && state.last_build.elapsed() >= PAUSE;
            let due = state.queue.iter().position(|queued| queued.urgent || paused);
            if let Some(queued) = due.and_then(|at| state.queue.remove(at)) {
                state.current = Some((queued.number, queued.program()));
                // A trim reads the whole folder, so a run of stores shares one.
                let trim = state.queue.is_empty() || queued.number % 16 == 0;
                drop(state);
                let _ = catch_unwind(AssertUnwindSafe(|| self.store(queued.job, trim)));
                state = lock(&self.state);
                state.current = None;
                self.changed.notify_all();
            } else if state.queue.is_empty() {
                drop(state);
                self.write_counts();
                state = lock(&self.state);
                state.resting = state.queue.is_empty();
                self.changed.notify_all();
                let waited = self.changed.wait_timeout_while(state, LINGER, |state| state.resting && !state.closed);
                state = waited.unwrap_or_else(PoisonError::into_inner).0;
                if state.resting {
                    state.running = false;
                    return self.changed.notify_all();
                }
            } else {
                state = self.changed.wait_timeout(state, PAUSE / 4).unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    }

    fn store(&self, Job { key, mut entry, fetch }: Job, trim: bool) {
        let Some(disk) = &self.disk else { return };
        let mut span = Span::begin(self.observer, "cache store", 0);
        if let Some((built, devices)) = fetch.filter(|_| disk.accepts_entries()) {
            let fetch = || self.driver.binaries(built.program(), &devices);
            entry.binaries = linux::ahead_of_destructors(close_all, fetch).unwrap_or_default();
        }
        span.bytes = entry.binaries.iter().map(|binary| binary.len() as u64).sum();
        let stored = !entry.binaries.is_empty() && disk.store(&key, &entry).is_ok();
        self.observer.add(if stored { "cache.stores" } else { "cache.store_failures" }, 1);
        if stored && trim {
            disk.trim();
        }
    }

    fn write_counts(&self) {
        if let Some(disk) = &self.disk {
            disk.record(&self.tally);
        }
    }

    /// Whether `done` came true in time.
    fn wait(&self, limit: Duration, done: impl Fn(&State) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(lock(&self.state), limit, |state| !done(state));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// Like `wait`, but `None` inside `dlopen` or `dlclose`: the thread may need their lock to go on.
    fn wait_if_free(&self, limit: Duration, done: impl Fn(&State) -> bool) -> Option<bool> {
        let start = Instant::now();
        while !self.wait(PAUSE, &done) {
            if start.elapsed() > limit {
                return Some(false);
            }
            if linux::linker_is_held() {
                return None;
            }
        }
        Some(true)
    }

    /// Stores what has been submitted so far, giving up on what [`PATIENCE`] does not cover.
    /// `None` if the stores have to go on later.
    fn finish(&self) -> Option<()> {
        let mut state = lock(&self.state);
        let last = state.submitted;
        state.queue.iter_mut().for_each(|queued| queued.urgent = true);
        drop(state);
        self.changed.notify_all();
        if !self.wait_if_free(PATIENCE, |state| state.is_past(last))? {
            let lost = lock(&self.state).remove(|queued| queued.number <= last);
            self.observer.add("cache.store_failures", lost.len() as i64);
            self.wait_if_free(HUNG, |state| state.is_past(last))?;
        }
        Some(())
    }

    /// Brings the folder up to date.
    pub fn flush(&self) {
        let finished = self.finish();
        self.write_counts();
        let is_idle = |state: &State| !state.running || state.resting || !state.queue.is_empty();
        finished.and_then(|()| self.wait_if_free(PATIENCE, is_idle));
    }

    /// Forgets what has not been written.
    pub fn discard(&self) {
        let unwanted = lock(&self.state).remove(|_| true);
        drop(unwanted);
        self.tally.take();
        self.flush();
    }

    /// Returns once the thread has no more business with `program`.
    pub fn hurry(&self, program: Handle) {
        let is_its = |queued: &Queued| queued.program() == Some(program);
        lock(&self.state).queue.iter_mut().filter(|queued| is_its(queued)).for_each(|queued| queued.urgent = true);
        self.changed.notify_all();
        self.wait(HUNG, |state| {
            !state.queue.iter().any(is_its) && state.current.is_none_or(|(_, current)| current != Some(program))
        });
    }

    fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        // Releasing their programs would be a driver call.
        std::mem::forget(state.remove(|queued| queued.job.fetch.is_some()));
        drop(state);
        self.changed.notify_all();
        self.wait_if_free(HUNG, |state| !state.running);
        self.write_counts();
    }
}

fn writers() -> Vec<&'static Writer> {
    lock(&WRITERS).clone()
}

pub(crate) fn finish_all() {
    for writer in writers() {
        writer.finish();
    }
}

fn close_all() {
    writers().into_iter().for_each(Writer::close);
}
