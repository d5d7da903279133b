//! The only sentences that the ledger writes. A snapshot carries them to the report, which prints them as they are.
//!
//! A caveat says that the counts may be wrong, and makes a report incomplete. A note says only that detail was lost.

pub const PARENT_UNSEEN: &str = "partial: some objects belong to a context that clmem did not see being made";
pub const LEDGER_FULL: &str = "incomplete: the ledger is full, so some objects are not counted";
pub const TOO_MANY_SCOPES: &str =
    "incomplete: too many different scopes were open or held objects, so some count as their parent";
pub const UNSTEADY: &str = "incomplete: other threads kept changing the ledger while it was read";
pub const HALF_REPLAYED: &str =
    "incomplete: a thread was stopped while it entered a call, so one call may be miscounted";
pub const JOURNAL_NOTE: &str = "some calls were still waiting to be entered, because a thread was paused inside clmem; \
    they are counted all the same";
pub const HISTORIES_FULL: &str = "incomplete: there were too many different sites to follow the uses of all";
pub const JOURNAL_UNREAD: &str = "incomplete: there was no memory to count the calls that were waiting to be entered";

pub fn overflow_caveat(what: &str) -> String {
    format!("incomplete: there were too many different {what} to keep them all")
}

pub fn forgotten_scopes_note(count: u64) -> String {
    let scopes = if count == 1 { "scope" } else { "scopes" };
    format!("{count} {scopes} that had ended and held nothing gave way to newer ones")
}
