//! What a hook knows of the call that it serves, and how it enters new objects.

use std::sync::atomic::Ordering;

use clmem_ledger::{Creation, Holder, Ledger, Moment};

use crate::boundary::sheltered;
use crate::dispatch::CallId;
use crate::driver::Driver;
use crate::process::{self, Process};
use crate::routes::{Mode, Route};
use crate::stack::Here;
use crate::{attach, thread};

/// One call on its way through a hook.
pub(crate) struct Call {
    pub id: CallId,
    pub route: &'static Route,
    pub process: &'static Process,
    /// It is the program's own, and no option looks at it. This is a constant wherever a hook is inlined.
    is_plain: bool,
}

impl Call {
    /// `None` unless `begin` has found this route's calls to be plain.
    #[inline(always)]
    pub fn plain(id: CallId, route: &'static Route) -> Option<Call> {
        let can_be_plain = id.is_always_hooked() && id != CallId::clGetPlatformIDs;
        Some(Call { id, route, process: route.plain().filter(|_| can_be_plain)?, is_plain: true })
    }

    /// `None` if the call is only to be forwarded.
    #[inline(always)]
    pub fn begin(id: CallId, route: &'static Route, always: bool) -> Option<Call> {
        let mode = route.mode();
        if mode == Mode::Passing {
            return None;
        }
        if id == CallId::clGetPlatformIDs && mode == Mode::Layer {
            attach::answer_probe(route);
        }
        let is_known = |process: &&Process| {
            let seen = process.attachment.load(Ordering::Relaxed);
            mode != Mode::Undecided && seen != process::STOPPED && seen >= route.attachment() as u8
        };
        let process = process::existing().filter(is_known).or_else(|| Self::first_on(route))?;
        if process.only_counts() {
            route.allow_plain_calls(process);
        }
        (always || process.is_inspecting()).then_some(Call { id, route, process, is_plain: false })
    }

    #[cold]
    #[inline(never)]
    fn first_on(route: &'static Route) -> Option<&'static Process> {
        let start = || {
            if route.mode() == Mode::Undecided {
                attach::decide(route);
            }
            let process = matches!(route.mode(), Mode::Layer | Mode::Interposed).then(process::get)??;
            process.saw_call(route.attachment());
            (!process.is_stopped()).then_some(process)
        };
        sheltered(start)?
    }

    /// A copy for a function that is not inlined. Lending it the original would force that into memory.
    #[inline(always)]
    pub fn copy(&self) -> Call {
        Call { id: self.id, route: self.route, process: self.process, is_plain: self.is_plain }
    }

    #[inline(always)]
    pub fn is_inspected(&self) -> bool {
        !self.is_plain && self.process.is_inspecting()
    }

    /// Whether `--check` is on.
    #[inline(always)]
    pub fn is_checked(&self) -> bool {
        !self.is_plain && self.process.settings.check
    }

    #[inline(always)]
    pub fn limit(&self) -> Option<u64> {
        if self.is_plain { None } else { self.process.limit() }
    }

    #[inline(always)]
    pub fn holder(&self) -> Holder {
        if self.is_plain { Holder::Program } else { self.route.holder() }
    }

    /// Whether the manager is handing a reference to the program, or taking one back.
    #[inline(always)]
    pub fn is_hand_over(&self) -> bool {
        !self.is_plain && self.route.is_hand_over()
    }

    #[inline(always)]
    pub fn ledger(&self) -> &'static Ledger<'static> {
        &self.process.ledger
    }

    /// # Safety
    /// As for `Driver::beneath`.
    pub unsafe fn driver(&self) -> Driver {
        // SAFETY: the caller's promise.
        unsafe { Driver::beneath(self.route) }
    }

    /// The ledger's number for the caller's stack.
    #[inline(always)]
    pub fn site(&self) -> u32 {
        #[inline(never)]
        fn apart(call: &Call) -> u32 {
            call.site_on(thread::current())
        }
        apart(&self.copy())
    }

    /// Inlined, because each frame of clmem's own costs a step.
    #[inline(always)]
    fn site_on(&self, thread: &thread::Thread) -> u32 {
        let site = self.process.unwinder.site(self.process, thread, self.id, Here::now());
        if self.holder() == Holder::Manager {
            self.ledger().mark_managed(site);
        }
        site
    }

    /// Enters a new object, and returns its site.
    #[inline(always)]
    pub fn record(&self, object: Creation) -> u32 {
        #[inline(never)]
        fn apart(call: &Call, object: Creation) -> u32 {
            call.record_inline(object)
        }
        apart(&self.copy(), object)
    }

    /// The same, for a buffer, which a driver makes so quickly that a function call would show.
    #[inline(always)]
    pub fn record_quick(&self, object: Creation) -> u32 {
        if self.is_plain { self.record_inline(object) } else { self.record(object) }
    }

    #[inline(always)]
    fn record_inline(&self, mut object: Creation) -> u32 {
        let thread = self.process.thread();
        object.site = self.site_on(thread);
        object.scope = thread.scope.get();
        object.holder = self.holder();
        self.ledger().create(&object, Moment { lane: thread.lane.get(), now: self.process.now_for(object.kind) });
        object.site
    }
}
