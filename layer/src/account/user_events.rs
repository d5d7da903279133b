//! Follows each user event until it is set. One that no call waits for holds nothing up, and is no fault.

use clmem_ledger::{Blocker, ClosingCall, Creation, Key, Kind, Marks, Member, Opening};

use super::creation::record;
use crate::call::Call;
use crate::cl::{Context, Event, Outcome, Request, Value};
use crate::objects::UserEvent;

/// A program may have any number of unset events, and a release must stay quick.
const MOST_SEARCHED: usize = 64;
const MOST_QUEUES: usize = 64;

pub fn created(call: Call, context: Context, outcome: Outcome) {
    let Some(event): Option<Event> = outcome.made() else { return };
    let creation = Creation::new(Kind::Event, event.key(), Some(context.any().pair()));
    let site = record(call, Creation { marks: Marks::UNFINISHED, ..creation });
    let Some(context) = call.ledger().member(Kind::Context, context.key()) else { return };
    let member = Member { kind: Kind::Event, site, ..context };
    let entry = UserEvent { member, opening: None, waiters: 0, queues: Vec::new(), is_released: false };
    call.objects().user_events.with(call.ledger(), |unset| unset.insert(event.raw(), entry));
}

/// Runs `work` under a lock for each unset user event that the call waits for. It is also given the call's queue, or 0.
fn each_awaited(call: Call, request: &dyn Request, mut work: impl FnMut(&mut UserEvent, u64)) {
    let mut queue = 0;
    request.each_argument(&mut |_, value| match value {
        Value::Handle(handle) if handle.kind == Kind::Queue => queue = handle.raw,
        Value::Handles(Kind::Event, list) => {
            // A driver stops at the first bad event, so the list may be shorter than the program says.
            let events =
                list.iter().take_while(|&&event| call.ledger().member(Kind::Event, Key::opencl(event)).is_some());
            for event in events.filter(|&&event| call.ledger().is_marked(Key::opencl(event), Marks::UNFINISHED)) {
                call.objects().user_events.with(call.ledger(), |unset| unset.get_mut(event).map(|it| work(it, queue)));
            }
        }
        _ => {}
    });
}

/// Call it before the driver, because a call that waits for such an event may never return.
pub fn awaited(call: Call, request: &dyn Request) {
    let mut is_first_wait = false;
    each_awaited(call, request, |event, queue| {
        is_first_wait |= event.opening.is_none();
        event.waiters += 1;
        if queue != 0 && event.queues.len() < MOST_QUEUES && !event.queues.contains(&queue) {
            event.queues.push(queue);
        }
    });
    if is_first_wait {
        let other_site = call.site();
        each_awaited(call, request, |event, _| {
            let (site, context_site) = (event.member.site, event.member.context_site);
            event.opening.get_or_insert_with(|| {
                let opening = Opening { closing_call: ClosingCall::SetStatus, site, other_site, context_site };
                call.ledger().count_opening(opening, 1, 0);
                opening
            });
        });
    }
}

/// The driver has refused the call, so that waits for nothing.
pub fn not_awaited(call: Call, request: &dyn Request) {
    each_awaited(call, request, |event, _| match event.waiters {
        0 | 1 => event.settle(call.ledger()),
        _ => event.waiters -= 1,
    });
}

/// Call it before the driver, because the event's callbacks may release it.
pub fn setting(call: Call, event: Event, status: i32) {
    call.objects().user_events.with(call.ledger(), |unset| {
        let Some(mut event) = unset.remove(&event.raw()) else { return };
        // A negative status ends the commands that wait for this event, and those may be all that wait for another.
        if status < 0 {
            let shares_a_queue = |other: &&mut UserEvent| other.queues.iter().any(|it| event.queues.contains(it));
            unset.values_mut().filter(shares_a_queue).for_each(|other| other.settle(call.ledger()));
        }
        event.settle(call.ledger());
    });
}

/// Notes the program's last release. An event that commands wait for stays in the table, because it still holds them up.
pub fn released(call: Call, event: u64) {
    call.objects().user_events.with(call.ledger(), |unset| match unset.get_mut(&event) {
        Some(UserEvent { opening: Some(opening), is_released, .. }) => {
            if !std::mem::replace(is_released, true) {
                call.ledger().count_opening(*opening, -1, 1);
            }
        }
        _ => _ = unset.remove(&event),
    });
}

/// An unset user event that commands in the object's context wait for. clmem does not know which queues use the object,
/// so the event is sure to hold it up only if every queue that has commands waits for it.
pub fn holding_up(call: Call, kind: Kind, handle: u64) -> Option<Blocker> {
    let context = call
        .ledger()
        .member(kind, Key::opencl(handle))
        .filter(|_| call.objects().user_events.has_any())?
        .context_serial;
    let is_it = |event: &&UserEvent| !event.queues.is_empty() && event.member.context_serial == context;
    call.objects().user_events.with(call.ledger(), |unset| {
        let event = unset.values().take(MOST_SEARCHED).find(is_it)?;
        Some(Blocker::new(
            event.member.site,
            event.queues.len() >= call.ledger().busy_queues(Key::opencl(handle)) as usize,
        ))
    })?
}
