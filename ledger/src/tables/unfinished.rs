//! Maps that have not been unmapped, user events that commands wait for and that have not been set, and CUDA contexts
//! that have not been popped.

use super::tallies::Topic;
use crate::storage::{Ledger, Word};

// The positions of an entry's counters.
const BEGUN: usize = 0;
const OPEN: usize = 1;
const ABANDONED: usize = 2;
const BYTES: usize = 3;

/// The call that the program still has to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClosingCall {
    Unmap,
    /// The same, for pinned host memory that was released while it was mapped. Many programs map theirs for life.
    UnmapPinned,
    SetStatus,
    Pop,
}

/// A map, a user event or a push: something that the program has begun, and has to end with a `ClosingCall`.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    pub closing_call: ClosingCall,
    /// The site of the map, the user event or the push.
    pub site: u32,
    /// The site of the mapped memory, or of the first call that waits for the event.
    pub other_site: u32,
    pub context_site: u32,
}

/// All unfinished openings that are alike.
#[derive(Clone, Copy, Debug)]
pub struct Unfinished {
    pub opening: Opening,
    /// The program could still finish these. A map counts only while its address has another open map too.
    pub open: u64,
    /// It has released the memory or the event of these.
    pub abandoned: u64,
    /// The memory that was released while it was mapped.
    pub bytes: u64,
}

impl Ledger<'_> {
    fn counters_of(&self, opening: Opening) -> &[Word] {
        let Opening { closing_call, site, other_site, context_site } = opening;
        self.tally(&[Topic::Opening as u32, closing_call as u32, site, other_site, context_site].map(u64::from))
    }

    /// Adds to the numbers of open and of abandoned openings. Either change may be negative.
    pub fn count_opening(&self, opening: Opening, open: i64, abandoned: i64) {
        let counters = self.counters_of(opening);
        counters[BEGUN].set(1);
        counters[OPEN].add_shared(open as u64);
        counters[ABANDONED].add_shared(abandoned as u64);
    }

    pub fn add_abandoned_bytes(&self, opening: Opening, bytes: u64) {
        self.counters_of(opening)[BYTES].add_shared(bytes);
    }

    pub(crate) fn unfinished(&self) -> Vec<Unfinished> {
        let row = |([closing_call, site, other_site, context_site], counters): ([u32; 4], [u64; 4])| {
            let closing_call = [ClosingCall::Unmap, ClosingCall::UnmapPinned, ClosingCall::SetStatus]
                .into_iter()
                .find(|&it| it as u32 == closing_call)
                .unwrap_or(ClosingCall::Pop);
            let opening = Opening { closing_call, site, other_site, context_site };
            Unfinished { opening, open: counters[OPEN], abandoned: counters[ABANDONED], bytes: counters[BYTES] }
        };
        self.tallies_of(Topic::Opening).map(row).filter(|row| row.open != 0 || row.abandoned != 0).collect()
    }
}
