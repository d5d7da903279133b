//! Each thread's stack of contexts, so that a report can name the line that left one pushed.

use std::cell::Cell;

use clmem_ledger::Key;
use clmem_ledger::{ClosingCall, Kind, Opening};

use crate::api::Context;
use crate::call::Call;

/// Deeper pushes count as repeats of the last one. Every thread of every program pays for these entries with its stack.
const MOST_DEPTH: usize = 6;

#[derive(Clone, Copy)]
struct Push {
    context: Context,
    site: u32,
    context_site: u32,
}

struct Stack {
    /// The address of the ledger that the entries belong to. It changes at a fork.
    ledger: Cell<usize>,
    depth: Cell<usize>,
    entries: [Cell<Push>; MOST_DEPTH],
}

thread_local! {
    static STACK: Stack = const {
        let entries = [const { Cell::new(Push { context: Context(0), site: 0, context_site: 0 }) }; MOST_DEPTH];
        Stack { ledger: Cell::new(0), depth: Cell::new(0), entries }
    };
}

impl Stack {
    fn top(&self) -> Option<&Cell<Push>> {
        self.entries.get(self.depth.get().min(MOST_DEPTH).checked_sub(1)?)
    }

    fn count_top(&self, call: &Call, change: i64) {
        if let Some(Push { site, context_site, .. }) = self.top().map(Cell::get) {
            let opening = Opening { closing_call: ClosingCall::Pop, site, other_site: context_site, context_site };
            call.ledger().count_opening(opening, change, 0);
        }
    }
}

fn with_stack<T>(call: &Call, work: impl FnOnce(&Stack) -> T) -> T {
    let ledger = std::ptr::from_ref(call.ledger()).addr();
    STACK.with(|stack| {
        if stack.ledger.replace(ledger) != ledger {
            stack.depth.set(0);
        }
        work(stack)
    })
}

pub fn push(call: &Call, context: Context) {
    let context_site = call.ledger().lookup(Kind::Context, Key::cuda(context.0)).map_or(0, |known| known.site);
    let push = Push { context, site: call.site(), context_site };
    with_stack(call, |stack| {
        stack.entries.get(stack.depth.get()).inspect(|entry| entry.set(push));
        stack.depth.set(stack.depth.get() + 1);
        stack.count_top(call, 1);
    });
}

pub fn pop(call: &Call) {
    with_stack(call, |stack| {
        stack.count_top(call, -1);
        stack.depth.set(stack.depth.get().saturating_sub(1));
    });
}

/// The context takes the place of the one that was pushed, and still has to be popped. On an empty stack it does not.
pub fn replace_top(context: Context) {
    STACK.with(|stack| stack.top().into_iter().for_each(|top| top.set(Push { context, ..top.get() })));
}

/// Destroying the current context pops it.
pub fn pop_if_current(call: &Call, context: Context) {
    if with_stack(call, |stack| stack.top().is_some_and(|top| top.get().context == context)) {
        pop(call);
    }
}
