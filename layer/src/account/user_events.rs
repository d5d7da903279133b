//! Follows each user event until it is set. One that no call waits for holds nothing up, and is no fault.

use clmem_ledger::{Creation, Duty, Kind, Marks, Obligation};

use super::creation::record;
use crate::call::Call;
use crate::cl::{Context, Event, Outcome, Request, Value};
use crate::objects::UserEvent;

pub fn created(call: Call, context: Context, outcome: Outcome) {
    let Some(event): Option<Event> = outcome.made() else { return };
    let creation = Creation::new(Kind::Event, event.raw(), Some(context.any().pair()));
    let site = record(call, Creation { marks: Marks::UNFINISHED, ..creation });
    let Some(context) = call.ledger().member(Kind::Context, context.raw()) else { return };
    let member = clmem_ledger::Member { kind: Kind::Event, site, ..context };
    call.objects()
        .user_events
        .with(|unset| unset.insert(event.raw(), UserEvent { member, obligation: None, is_released: false }));
}

/// Runs `work` under a lock for each unset user event that the call waits for.
fn each_awaited(call: Call, request: &dyn Request, mut work: impl FnMut(&mut UserEvent)) {
    request.each_argument(&mut |_, value| {
        if let Value::Handles(Kind::Event, list) = value {
            call.objects().user_events.with(|unset| {
                list.iter().for_each(|event| unset.get_mut(event).into_iter().for_each(&mut work));
            });
        }
    });
}

/// Call it before the driver, because a call that waits for such an event may never return.
pub fn awaited(call: Call, request: &dyn Request) {
    let mut is_first_wait = false;
    each_awaited(call, request, |event| is_first_wait |= event.obligation.is_none());
    if is_first_wait {
        let other_site = call.site();
        each_awaited(call, request, |event| {
            let (site, context_site) = (event.member.site, event.member.context_site);
            event.obligation.get_or_insert_with(|| {
                let obligation = Obligation { duty: Duty::SetStatus, site, other_site, context_site };
                call.ledger().count_obligation(obligation, 1, 0);
                obligation
            });
        });
    }
}

/// The call from `site` has failed, so it waits for nothing.
pub fn not_awaited(call: Call, request: &dyn Request, site: u32) {
    each_awaited(call, request, |event| {
        let own = event.obligation.take_if(|obligation| obligation.other_site == site && !event.is_released);
        own.inspect(|&obligation| call.ledger().count_obligation(obligation, -1, 0));
    });
}

/// Call it before the driver, because the event's callbacks may release it.
pub fn setting(call: Call, event: Event) {
    let event = call.objects().user_events.with(|unset| unset.remove(&event.raw())).flatten();
    if let Some(UserEvent { obligation: Some(obligation), is_released, .. }) = event {
        call.ledger().count_obligation(obligation, -i64::from(!is_released), -i64::from(is_released));
    }
}

/// Notes the program's last release. An event that commands wait for stays in the table, because it still holds them up.
pub fn released(call: Call, event: u64) {
    call.objects().user_events.with(|unset| match unset.get_mut(&event) {
        Some(UserEvent { obligation: Some(obligation), is_released, .. }) => {
            if !std::mem::replace(is_released, true) {
                call.ledger().count_obligation(*obligation, -1, 1);
            }
        }
        _ => _ = unset.remove(&event),
    });
}

/// The site of an unset user event that commands in the object's context wait for.
pub fn holding_up(call: Call, kind: Kind, handle: u64) -> Option<u32> {
    /// A program may have any number of unset events, and a release must stay quick.
    const MOST_SEARCHED: usize = 64;
    let context = call.ledger().member(kind, handle).filter(|_| call.objects().user_events.has_any())?.context_serial;
    let is_it = |event: &&UserEvent| event.obligation.is_some() && event.member.context_serial == context;
    call.objects().user_events.with(|unset| Some(unset.values().take(MOST_SEARCHED).find(is_it)?.member.site))?
}
