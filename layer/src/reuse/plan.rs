//! What is to become of one call.
//!
//! Reuse only plans inside the panic boundary. The program's call, and its callbacks, run outside it.

use super::callbacks::Due;
use crate::cl::{Outcome, Replacement, Status};

pub struct Plan {
    pub answer: Answer,
    /// This runs once the call has been answered, and returns the program's callbacks that are due. What it holds is
    /// dropped only after they have run, so that no release of clmem's makes the driver call one inside the boundary.
    pub afterwards: Option<Box<dyn Fn(Outcome) -> Vec<Due>>>,
}

pub enum Answer {
    FromDriver(Option<Replacement>),
    Given(Outcome),
}

impl Plan {
    pub fn forward() -> Plan {
        Plan::forward_with(None)
    }

    pub fn forward_with(replacement: impl Into<Option<Replacement>>) -> Plan {
        Plan { answer: Answer::FromDriver(replacement.into()), afterwards: None }
    }

    pub fn give(outcome: Outcome) -> Plan {
        Plan { answer: Answer::Given(outcome), afterwards: None }
    }

    pub fn answer(status: Status) -> Plan {
        Plan::give(Outcome::answered(status))
    }

    pub fn then(self, afterwards: impl Fn(Outcome) -> Vec<Due> + 'static) -> Plan {
        Plan { afterwards: Some(Box::new(afterwards)), ..self }
    }

    /// Like `then`, for work that makes no callback due.
    pub fn on_success(self, work: impl Fn(Outcome) + 'static) -> Plan {
        self.then(move |outcome| {
            if outcome.is_success() {
                work(outcome);
            }
            Vec::new()
        })
    }
}
