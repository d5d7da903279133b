//! The rule for giving a context to another user.
//!
//! Libraries cache kernels by context, and a kernel's arguments are not thread-safe. Two users who are at work in one
//! context would therefore launch kernels with each other's arguments. A cache also holds references, to its kernels
//! and often to the context, and OpenCL does not say whose reference a release gives up. So a context is given out
//! again only when the calls show that what remains is a cache, and not a user.

/// What the program has alive in a context. What clmem keeps there is left out.
#[derive(Clone, Copy, Default)]
pub struct Leftovers {
    pub programs: u64,
    pub kernels: u64,
    /// Queues, memory, samplers and events.
    pub others: u64,
    /// A running count of the kernels that have died.
    pub kernels_ended: u32,
}

impl Leftovers {
    fn code(self) -> u64 {
        self.programs + self.kernels
    }
}

/// When the user made its latest queue.
#[derive(Clone, Copy, PartialEq)]
enum Queues {
    Never,
    /// While it had the reference that its request gave it.
    BeforeReturn,
    /// Afterwards, so it has some other way to the context, and may use that again.
    AfterReturn,
}

/// One user's time with a context, from its request until the next user's.
pub struct Lease {
    /// The program's references to the context, whoever in the program holds them.
    references: u32,
    /// How many of them earlier users had left blocker.
    inherited_references: u32,
    inherited_code: u64,
    kernels_ended_before: u32,
    /// The lowest that `references` has been since the request.
    fewest_references: u32,
    queues: Queues,
    /// A program has been built that can have program-scope variables, whose values a cache would hand on.
    has_variables: bool,
}

impl Lease {
    pub fn first() -> Lease {
        Lease {
            references: 1,
            inherited_references: 0,
            inherited_code: 0,
            kernels_ended_before: 0,
            fewest_references: 1,
            queues: Queues::Never,
            has_variables: false,
        }
    }

    /// The lease of the user that follows this one.
    pub fn next(&self, leftovers: Leftovers) -> Lease {
        Lease {
            references: self.references + 1,
            inherited_references: self.references,
            inherited_code: leftovers.code(),
            kernels_ended_before: leftovers.kernels_ended,
            fewest_references: self.references + 1,
            ..Lease::first()
        }
    }

    pub fn retain(&mut self) {
        self.references += 1;
    }

    pub fn release(&mut self) {
        self.references = self.references.saturating_sub(1);
        self.fewest_references = self.fewest_references.min(self.references);
    }

    /// Whether the request's own reference has been released, if `evictions` of the releases were a cache's.
    fn is_returned(&self, evictions: u32) -> bool {
        self.fewest_references <= self.inherited_references.saturating_sub(evictions)
    }

    pub fn make_queue(&mut self) {
        self.queues = if self.is_returned(0) { Queues::AfterReturn } else { Queues::BeforeReturn };
    }

    pub fn build_with_variables(&mut self) {
        self.has_variables = true;
    }

    pub fn is_referenced(&self) -> bool {
        self.references > 0
    }

    /// Whether the driver would have destroyed the context by now.
    pub fn is_empty(&self, leftovers: Leftovers) -> bool {
        self.references == 0 && leftovers.code() == 0 && leftovers.others == 0
    }

    /// The reason why the context cannot have another user yet, if there is one.
    pub fn objection(&self, leftovers: Leftovers) -> Option<&'static str> {
        if leftovers.others > 0 {
            return Some("in-use");
        }
        // A cache has at most one reference to the context for each kernel: its key. So any kernel that has died may
        // have taken one with it.
        let evictions = leftovers.kernels_ended.wrapping_sub(self.kernels_ended_before);
        if !self.is_returned(evictions) || u64::from(self.references) > leftovers.kernels {
            return Some("still-held");
        }
        if self.has_variables && leftovers.code() > 0 {
            return Some("program-variables");
        }
        let may_come_back = match self.queues {
            // It may have built a program first, and take the context from that when it starts its work.
            Queues::Never => leftovers.code() > self.inherited_code || self.references > self.inherited_references,
            Queues::BeforeReturn => false,
            Queues::AfterReturn => !self.is_empty(leftovers),
        };
        if may_come_back { Some("still-held") } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTHING: Leftovers = Leftovers { programs: 0, kernels: 0, others: 0, kernels_ended: 0 };
    const A_KERNEL: Leftovers = Leftovers { programs: 1, kernels: 1, ..NOTHING };

    /// `+` retains, `-` releases, and `q` makes a queue.
    fn after(mut lease: Lease, calls: &str) -> Lease {
        for call in calls.chars() {
            match call {
                '+' => lease.retain(),
                '-' => lease.release(),
                _ => lease.make_queue(),
            }
        }
        lease
    }

    #[test]
    fn only_a_cache_may_remain() {
        for (calls, leftovers, expected) in [
            ("-", NOTHING, None),
            ("q-", A_KERNEL, None),
            ("q-+", A_KERNEL, None),
            ("-q", NOTHING, None),
            ("", NOTHING, Some("still-held")),
            ("q", A_KERNEL, Some("still-held")),
            ("+q-", A_KERNEL, Some("still-held")),
            ("q+-", A_KERNEL, Some("still-held")),
            ("q-++", A_KERNEL, Some("still-held")),
            ("q-+", NOTHING, Some("still-held")),
            ("-", A_KERNEL, Some("still-held")),
            ("q-+q", A_KERNEL, Some("still-held")),
            ("q-", Leftovers { others: 1, ..NOTHING }, Some("in-use")),
        ] {
            assert_eq!(after(Lease::first(), calls).objection(leftovers), expected, "{calls}");
        }
    }

    #[test]
    fn an_eviction_from_the_cache_is_not_the_users_release() {
        let second = |calls| after(after(Lease::first(), "q-+").next(A_KERNEL), calls);
        assert_eq!(second("q").objection(A_KERNEL), Some("still-held"));
        assert_eq!(second("q-").objection(A_KERNEL), None);
        assert_eq!(second("-").objection(A_KERNEL), None);
        assert_eq!(second("q-").objection(NOTHING), Some("still-held"));
        let another_kernel = Leftovers { kernels_ended: 1, ..A_KERNEL };
        assert_eq!(second("q-").objection(another_kernel), Some("still-held"));
        assert_eq!(second("q--+").objection(another_kernel), None);
    }
}
