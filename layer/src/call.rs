//! What every stage knows of the call that is passing through it.

use clmem_ledger::{Certainty, Holder, Key, Kind, Known, Ledger, Misuse};
use clmem_runtime::process::Process;
use clmem_runtime::thread::{self, Thread};

use crate::cl::{CallId, Driver, Route, Status, invalid};
use crate::objects::Objects;
use crate::state::LayerState;

#[derive(Clone, Copy)]
pub struct Call {
    pub id: CallId,
    pub route: &'static Route,
    pub state: &'static LayerState,
    /// On the fast path, the call is the program's own and no option looks at it. This is a constant in each entry
    /// point, so the compiler drops the tests for options there.
    pub is_fast: bool,
}

impl Call {
    #[inline(always)]
    pub fn process(self) -> &'static Process {
        self.state.process
    }

    #[inline(always)]
    pub fn ledger(self) -> &'static Ledger<'static> {
        &self.process().ledger
    }

    #[inline(always)]
    pub fn objects(self) -> &'static Objects {
        &self.state.objects
    }

    /// For the calls that a stage makes itself.
    pub fn driver(self) -> Driver {
        self.route.driver()
    }

    #[inline(always)]
    pub fn is_inspected(self) -> bool {
        !self.is_fast && self.state.is_inspecting()
    }

    /// Whether `--check` is on.
    #[inline(always)]
    pub fn is_checked(self) -> bool {
        !self.is_fast && self.process().settings.check
    }

    /// Whether `--usage` is on.
    #[inline(always)]
    pub fn follows_usage(self) -> bool {
        !self.is_fast && self.process().settings.usage
    }

    /// Whether the object is sure to exist, so that the driver can be asked about it.
    pub fn holds(self, kind: Kind, handle: u64) -> bool {
        self.ledger()
            .lookup(kind, Key::opencl(handle))
            .is_some_and(|known| known.refs > 0 && known.certainty != Certainty::Doubtful)
    }

    #[inline(always)]
    pub fn limit(self) -> Option<u64> {
        if self.is_fast { None } else { self.process().switches.limit() }
    }

    /// Whose reference the call makes or releases.
    #[inline(always)]
    pub fn holder(self) -> Holder {
        if self.is_fast { Holder::Program } else { self.route.holder() }
    }

    /// Whether the manager is handing a reference to the program, or taking one back.
    #[inline(always)]
    pub fn is_hand_over(self) -> bool {
        !self.is_fast && self.route.is_hand_over()
    }

    /// Runs `work` in a function of its own. Code on the fast path uses this for whatever is not inlined, because a
    /// `Call` that is passed on whole has to live in memory, where the compiler no longer knows its constants.
    #[inline(always)]
    pub fn out_of_line<T>(self, work: impl FnOnce(Call) -> T) -> T {
        #[inline(never)]
        fn run<T>(
            id: CallId,
            route: &'static Route,
            state: &'static LayerState,
            is_fast: bool,
            work: impl FnOnce(Call) -> T,
        ) -> T {
            work(Call { id, route, state, is_fast })
        }
        run(self.id, self.route, self.state, self.is_fast, work)
    }

    /// The ledger's number for the caller's stack.
    #[inline(always)]
    pub fn site(self) -> u32 {
        self.out_of_line(|call| call.site_inlined(thread::current()))
    }

    #[inline(always)]
    pub fn site_inlined(self, thread: &Thread) -> u32 {
        let site = self.process().site(thread, self.id);
        if self.holder() == Holder::Manager {
            self.ledger().mark_managed(site);
        }
        site
    }

    /// Records that the call misuses an object. Under `--check`, the error keeps the call from the driver.
    pub fn misuses(self, object: &Known, misuse: Misuse) -> Result<(), Status> {
        self.ledger().add_misuse(misuse, object, self.site());
        if self.is_checked() { Err(invalid(object.kind)) } else { Ok(()) }
    }
}
