//! Makes the pipeline at its first use, and again in the child of a fork.

use std::sync::atomic::{AtomicBool, Ordering};

use clmem_os::heap::keep_for_good;
use clmem_os::{fork, stderr};
use clmem_report::settings::Settings;

use crate::account::Account;
use crate::boundary::guarded_heavy;
use crate::cl::{CallId, EntryPoints, Mode, Route};
use crate::pipeline::Pipeline;
use crate::process::{self, Process};
use crate::reuse::Reuse;
use crate::sync::StaticRef;
use crate::trace::Tracer;
use crate::{check, loaders};

static CURRENT: StaticRef<Pipeline> = StaticRef::empty();
/// In the child of a fork, this is the pipeline of the nearest ancestor that had one.
static INHERITED: StaticRef<Pipeline> = StaticRef::empty();
static IS_STARTING: AtomicBool = AtomicBool::new(false);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);
static IS_FORK: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(super) fn existing() -> Option<&'static Pipeline> {
    CURRENT.get()
}

/// `None` if there is no memory for a ledger. Call it inside the panic boundary.
///
/// This does not use a `OnceLock`, because a fork can leave one half run for good.
pub(super) fn pipeline(entry_points: EntryPoints) -> Option<&'static Pipeline> {
    struct Turn;
    impl Drop for Turn {
        fn drop(&mut self) {
            HAS_FAILED.store(existing().is_none(), Ordering::Release);
            IS_STARTING.store(false, Ordering::Release);
        }
    }
    while existing().is_none() && !HAS_FAILED.load(Ordering::Acquire) {
        fork::on_fork(forget_in_child);
        if IS_STARTING.swap(true, Ordering::AcqRel) {
            std::thread::yield_now();
            continue;
        }
        let _turn = Turn;
        if existing().is_none()
            && let Err(error) = start(entry_points)
        {
            stderr::write(&format!("clmem: not accounting: no memory for the ledger ({error})\n"));
        }
    }
    existing()
}

fn start(entry_points: EntryPoints) -> std::io::Result<()> {
    let ((settings, warnings), is_fork) = (Settings::from_env(), IS_FORK.load(Ordering::Relaxed));
    if !is_fork {
        stderr::write(&warnings.concat());
    }
    let description = process::describe();
    let process = Process::new(settings, &description, is_fork)?;
    let inherited_reuse = INHERITED.get().and_then(|parent| parent.process.switches.reuse_setting());
    process.set_reuse(inherited_reuse.unwrap_or(process.settings.reuse));
    let tracer = Tracer::start(&process.settings, &description, is_fork);
    if let Some(tracer) = tracer {
        process.observer.get_or_init(|| tracer);
    }
    if tracer.is_some() || check::is_wanted(&process.settings) || process.settings.device_size.is_some() {
        process.switches.inspect_every_call();
    }
    let (account, reuse) = (Account::new(entry_points), Reuse::new(process, entry_points));
    process.publish();
    CURRENT.set_if_empty(keep_for_good(Box::new(Pipeline { process, tracer, account, reuse })));
    Ok(())
}

/// This runs in the child of a fork, so it takes no lock and allocates nothing.
fn forget_in_child() {
    process::forget_in_child();
    if let Some(parent) = existing() {
        parent.tracer.inspect(|tracer| tracer.disown());
        INHERITED.clear();
        INHERITED.set_if_empty(parent);
    }
    CURRENT.clear();
    IS_STARTING.store(false, Ordering::Release);
    IS_FORK.store(true, Ordering::Relaxed);
}

/// The pipeline for a call on this route, or `None` if the call is only to be forwarded.
pub(super) fn for_call(call: CallId, route: &'static Route, entry_points: EntryPoints) -> Option<&'static Pipeline> {
    if call == CallId::clGetPlatformIDs && loaders::is_probing() {
        loaders::answer_probe(route);
        return None;
    }
    let knows_route =
        |pipeline: &&Pipeline| route.is_counted() && pipeline.process.switches.has_seen_call(route.attachment());
    let pipeline = existing().filter(knows_route).or_else(|| first_call_on(route, entry_points))?;
    route.open_fast_path(|| pipeline.process.only_counts());
    Some(pipeline)
}

#[cold]
#[inline(never)]
fn first_call_on(route: &'static Route, entry_points: EntryPoints) -> Option<&'static Pipeline> {
    guarded_heavy(|| {
        // If the loader has clmem's layer too, the interposed route leaves the counting to that.
        if route.mode() == Mode::Undecided && !loaders::is_probing() {
            route.set_mode(if loaders::layer_beneath(route).is_some() { Mode::Passing } else { Mode::Interposed });
        }
        if !route.is_counted() {
            return None;
        }
        let pipeline = pipeline(entry_points)?;
        pipeline.process.ledger.saw_call(route.attachment());
        pipeline.process.switches.note_call(route.attachment());
        Some(pipeline)
    })?
}
