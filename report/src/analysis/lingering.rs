//! Says why memory that the program has released is still allocated.

use std::collections::BTreeMap;

use clmem_ledger::{Blocker, Kind, Lingering};

use super::evidence::Evidence;
use crate::sums::{SaturatingSum, group_by_key};

/// Drivers may destroy an object a moment after its last release.
const GRACE_SECONDS: f64 = 1.0;
/// A driver is always a little behind, and may keep the last arguments of a kernel.
pub const LEAST_BYTES: u64 = 64 << 20;
const LEAST_KEPT_OBJECTS: usize = 4;

/// The released objects that the driver has had the time to destroy, and has not.
pub fn overdue<'a>(evidence: &Evidence<'a>) -> impl Iterator<Item = &'a Lingering> {
    let is_overdue = |object: &&Lingering| match evidence.finished && evidence.snapshot.settled != 0 {
        true => object.released_at <= evidence.snapshot.settled,
        false => evidence.seconds - object.released_at as f64 / 1e6 > GRACE_SECONDS,
    };
    evidence.snapshot.lingering.iter().filter(is_overdue)
}

/// The memory that the driver keeps although no command can be using it, by the line that made it.
pub fn kept_by_driver<'a>(evidence: &Evidence<'a>) -> BTreeMap<u32, Vec<&'a Lingering>> {
    let kept = overdue(evidence).filter(|it| it.kind != Kind::Context && it.blocker == Blocker::NOTHING_QUEUED);
    let mut by_line = group_by_key(kept.map(|object| (evidence.canonical(object.site), object)));
    by_line.retain(|_, all| {
        all.len() >= LEAST_KEPT_OBJECTS && all.iter().map(|it| it.bytes).saturating_sum() >= LEAST_BYTES
    });
    by_line
}

/// What holds released memory up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay {
    Device,
    /// The program has waited for every command.
    Driver,
    UserEvent(u32),
    DeviceOrUserEvent(u32),
    Map(u32),
}

impl Delay {
    pub fn of(evidence: &Evidence, blocker: Blocker) -> Delay {
        let origin = evidence.sites.get(blocker.site());
        match blocker.site() {
            0 if blocker == Blocker::NOTHING_QUEUED => Delay::Driver,
            0 => Delay::Device,
            site if !blocker.is_certain() => Delay::DeviceOrUserEvent(site),
            site if origin.api().user_event_calls.has(&origin.call) => Delay::UserEvent(site),
            site => Delay::Map(site),
        }
    }

    pub fn line(self, evidence: &Evidence) -> String {
        match self {
            Delay::Device => "the commands were waiting for the device to catch up".to_owned(),
            Delay::Driver => "nothing was queued: the program had waited for every command".to_owned(),
            Delay::UserEvent(site) => {
                format!("the commands were waiting for the user event created at {}", evidence.sites.summary(site))
            }
            Delay::DeviceOrUserEvent(site) => {
                let event = evidence.sites.summary(site);
                format!("the commands were waiting for the device, or for the user event created at {event}")
            }
            Delay::Map(site) => format!("it was never unmapped after the map at {}", evidence.sites.summary(site)),
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Delay::Device => "wait (clFinish) before you allocate more, or use the same buffers again",
            Delay::Driver => "use the same buffers again, or update the driver",
            Delay::DeviceOrUserEvent(_) => "enqueue less before you wait, or use the same buffers again",
            Delay::UserEvent(_) => "set the event sooner, enqueue less behind it, or use the same buffers again",
            Delay::Map(_) => "unmap memory before you release it",
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::made_up::{MIB, MadeUpRun};

    #[test]
    fn the_call_that_holds_memory_up_tells_the_delay() {
        let (run, context, _) = MadeUpRun::with_queue();
        let (event, map) = (run.site("clCreateUserEvent", 5), run.site("clEnqueueMapBuffer", 6));
        [0, event, map].into_iter().for_each(|site| run.release_undestroyed(run.buffer(7, context, MIB), 1.0, site));
        let delays: Vec<_> =
            run.ask(|evidence| evidence.snapshot.lingering.iter().map(|it| Delay::of(evidence, it.blocker)).collect());
        assert_eq!(delays, [Delay::Device, Delay::UserEvent(event), Delay::Map(map)]);
    }
}
