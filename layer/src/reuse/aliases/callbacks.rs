//! The callbacks of an alias and of its events, which come when a real context's would.

use std::cell::Cell;
use std::collections::BTreeSet;

use clmem_ledger::{Kind, Ledger};
use clmem_os::modules::Loading;
use clmem_runtime::boundary::{guarded, guarded_heavy};
use opencl_sys::CL_SUCCESS;

use super::CURRENT;
use crate::call::Call;
use crate::cl::*;
use crate::reuse::Reuse;
use crate::reuse::alias_table::{AliasTable, Aliases};
use crate::reuse::callbacks::{Due, loading_of};

thread_local! {
    /// How many of the program's event callbacks this thread is inside.
    static CALLBACK_DEPTH: Cell<u32> = const { Cell::new(0) };
}

impl Aliases {
    /// The callbacks that are to hear of an error in the real context with this serial. An error that comes outside of
    /// any call is a command's. It goes to those who have commands running, or else to whoever gave the latest.
    pub fn error_callbacks(&self, ledger: &Ledger, serial: usize) -> Vec<(Callback<ErrorMessage>, Loading)> {
        self.table.with(|table| {
            let mut concerned = match CURRENT.get() {
                Some(alias) => BTreeSet::from([alias]),
                None => table.queues().filter(|&(queue, _)| ledger.has_commands(queue)).map(|it| it.1).collect(),
            };
            concerned.retain(|&alias| table.alias(alias).is_some_and(|alias| alias.serial == serial));
            if concerned.is_empty() {
                concerned.extend(table.latest_worker(serial));
            }
            concerned.into_iter().filter_map(|alias| table.alias(alias)?.error_callback).collect()
        })
    }

    /// For a driver's callback.
    fn change_and_call(&self, work: impl FnOnce(&mut AliasTable)) {
        let mut due = Vec::new();
        if !clmem_os::fork::is_child() {
            guarded(|| self.change(&mut due, work));
        }
        due.into_iter().for_each(Due::call);
    }
}

impl Reuse {
    /// The callback may ask the event for its context, which a driver does not destroy before the callback has returned.
    pub(super) fn hold_for_callback(
        &'static self,
        event: Event,
        callback: Callback<EventStatus>,
        request: &mut dyn Request,
    ) -> bool {
        let enter = || CALLBACK_DEPTH.set(CALLBACK_DEPTH.get().saturating_add(1));
        let leave = move || {
            CALLBACK_DEPTH.set(CALLBACK_DEPTH.get().saturating_sub(1));
            self.aliases.change_and_call(|table| table.release_member(event.any()));
        };
        let Some(relay) = callback.between(enter, leave) else { return false };
        self.aliases.table.with(|table| table.retain_member(event.any()));
        request.replace(relay);
        true
    }

    /// Without a function, the driver has the better answer.
    pub(super) fn add_alias_destructor(&self, alias: Context, callback: Callback<Context>) -> Option<Outcome> {
        callback.function()?;
        let loading = guarded_heavy(|| loading_of(&callback))?;
        let due = Due::new(move || _ = loading.run(|| callback.call(alias)));
        self.aliases.table.with(|table| table.alias(alias).map(|alias| alias.destructors.push(due)))?;
        Some(Outcome::answered(CL_SUCCESS))
    }

    /// The commands of a queue outlive its release. One of them may yet ruin the real context, and a driver would not
    /// destroy a context before they have ended.
    pub(super) fn note_unfinished(&'static self, call: Call, queue: Queue) -> Option<()> {
        let (alias, has_destructors) = self.aliases.table.with(|table| {
            let handle = table.alias_of(Kind::Queue, queue.raw()).filter(|_| table.references(queue.any()) == 1)?;
            Some((handle, !table.alias(handle)?.destructors.is_empty()))
        })?;
        // A marker may deadlock inside a callback. A destructor may free what the commands write to, so it needs one.
        let may_mark = !self.buffers.has_callbacks() || has_destructors && CALLBACK_DEPTH.get() == 0;
        let marker = may_mark.then(|| call.driver().flushed_marker(queue).ok()).flatten();
        if let Some(marker) = marker.as_ref().filter(|_| has_destructors) {
            self.aliases.table.with(|table| table.hold(alias)).then_some(())?;
            let let_go = move || self.aliases.change_and_call(|table| table.let_go(alias));
            call.driver().on_completion(**marker, let_go).unwrap_or_else(|_| let_go());
        }
        self.shared.note_unfinished(alias::real_of(alias.raw())?, marker);
        Some(())
    }
}
