//! Makes the pipeline at its first use, and again in the child of a fork.

use clmem_ledger::Api;
use clmem_os::heap::keep_for_good;
use clmem_runtime::boundary::guarded_heavy;
use clmem_runtime::process::{self, FrontEnd};
use clmem_runtime::sync::StaticRef;

use crate::account::Account;
use crate::cl::{CallId, EntryPoints, Mode, Route};
use crate::pipeline::Pipeline;
use crate::reuse::Reuse;
use crate::state::LayerState;
use crate::trace::Trace;
use crate::{check, loaders, managed};

static CURRENT: StaticRef<Pipeline> = StaticRef::empty();

#[inline(always)]
pub(super) fn existing() -> Option<&'static Pipeline> {
    CURRENT.get()
}

/// `None` if there is no memory for a ledger. Call it inside the panic boundary.
pub(super) fn pipeline(entry_points: EntryPoints) -> Option<&'static Pipeline> {
    existing().or_else(|| {
        let process = process::get()?;
        // This comes first, so that no fork can leave a child with its parent's pipeline.
        process.add_front_end(Api::OpenCl, &OpenCl);
        let settings = &process.settings;
        let inspects = process.tracer.is_some() || check::is_wanted(settings) || settings.device_size.is_some();
        let state = keep_for_good(Box::new(LayerState::new(process, inspects)));
        let (account, reuse) = (Account::new(entry_points), Reuse::new(state, entry_points));
        // Of threads that race here, only one's pipeline is ever used.
        CURRENT.set_if_empty(keep_for_good(Box::new(Pipeline {
            state,
            trace: process.tracer.map(Trace::new),
            account,
            reuse,
        })));
        existing()
    })
}

struct OpenCl;

impl FrontEnd for OpenCl {
    fn close_fast_paths(&self) {
        Route::close_fast_paths();
    }

    fn forget_in_child(&self) {
        existing().inspect(|parent| parent.state.disown());
        CURRENT.clear();
    }

    fn before_report(&self) {
        managed::survey_disk();
    }

    fn before_trace_ends(&self) {
        existing().and_then(|pipeline| pipeline.trace.as_ref()).inspect(|trace| trace.give_up_dumps());
    }
}

/// The pipeline for a call on this route, or `None` if the call is only to be forwarded.
pub(super) fn for_call(call: CallId, route: &'static Route, entry_points: EntryPoints) -> Option<&'static Pipeline> {
    if call == CallId::clGetPlatformIDs && loaders::is_probing() {
        loaders::answer_probe(route);
        return None;
    }
    let knows_route = |pipeline: &&Pipeline| route.is_counted() && pipeline.state.has_seen_call(route.attachment());
    let pipeline = existing().filter(knows_route).or_else(|| first_call_on(route, entry_points))?;
    route.open_fast_path(|| pipeline.state.only_counts());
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
        pipeline.state.note_call(route.attachment());
        Some(pipeline)
    })?
}
