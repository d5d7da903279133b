//! Says why memory that the program has released is still allocated.

use clmem_ledger::Blocker;

use super::evidence::Evidence;

/// What holds released memory up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay {
    Device,
    UserEvent(u32),
    DeviceOrUserEvent(u32),
    Map(u32),
}

impl Delay {
    pub fn of(evidence: &Evidence, blocker: Blocker) -> Delay {
        let origin = evidence.sites.get(blocker.site());
        match blocker.site() {
            0 => Delay::Device,
            site if !blocker.is_certain() => Delay::DeviceOrUserEvent(site),
            site if origin.api().user_event_calls.has(&origin.call) => Delay::UserEvent(site),
            site => Delay::Map(site),
        }
    }

    pub fn line(self, evidence: &Evidence) -> String {
        match self {
            Delay::Device => "the commands were waiting for the device to catch up".to_owned(),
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
