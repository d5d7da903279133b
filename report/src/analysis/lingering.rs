//! Says why memory that the program has released is still allocated.

use super::evidence::Evidence;

/// What holds released memory up. It is told from the site in `Lingering::behind`.
#[derive(Clone, Copy, PartialEq)]
pub enum Delay {
    Device,
    UserEvent(u32),
    Map(u32),
}

impl Delay {
    pub fn behind(evidence: &Evidence, site: u32) -> Delay {
        match site {
            0 => Delay::Device,
            _ if evidence.sites.get(site).call == "clCreateUserEvent" => Delay::UserEvent(site),
            _ => Delay::Map(site),
        }
    }

    pub fn line(self, evidence: &Evidence) -> String {
        match self {
            Delay::Device => "the commands were waiting for the device to catch up".to_owned(),
            Delay::UserEvent(site) => {
                format!("the commands were waiting for the user event created at {}", evidence.sites.summary(site))
            }
            Delay::Map(site) => format!("it was never unmapped after the map at {}", evidence.sites.summary(site)),
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Delay::Device => "wait (clFinish) before you allocate more, or use the same buffers again",
            Delay::UserEvent(_) => "set the event sooner, enqueue less behind it, or use the same buffers again",
            Delay::Map(_) => "unmap memory before you release it",
        }
    }
}
