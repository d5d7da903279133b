//! Which calls of a MEX file have left some objects behind, and whether the file or the script has to change.

use std::collections::{BTreeMap, BTreeSet};

use clmem_ledger::{FollowedCall, Lives};

use super::calls::{HandBack, PROMPT, ScriptLines};
use super::evidence::Evidence;
use super::idle::IdleObjects;
use crate::model::LeakingCalls;
use crate::sums::SaturatingSum;
use crate::words::{counted, file_name, listed, printable};

const CALLERS_SHOWN: usize = 3;

#[derive(Clone, Copy)]
enum Fault {
    /// Every call that leaked left by an error.
    ErrorPath,
    /// The file releases such objects when it is asked to.
    Script(HandBack),
    /// Later calls used the objects, but none has released one.
    Unknown,
    MexFile,
}

pub struct CallLeak<'e> {
    evidence: &'e Evidence<'e>,
    site: u32,
    /// The calls that made the objects, by their caller and their number.
    pub calls: BTreeMap<(u32, u64), &'e FollowedCall>,
    /// How many calls those callers have made, and whether that leaves out earlier ones.
    pub out_of: u64,
    is_recent_part: bool,
    fault: Fault,
}

impl<'e> CallLeak<'e> {
    /// `objects` are the sites and the lives of live objects. `None` unless followed calls made them.
    pub fn of(evidence: &'e Evidence, objects: impl IntoIterator<Item = (u32, Lives)>) -> Option<CallLeak<'e>> {
        let (mut calls, mut site, mut was_used_later) = (BTreeMap::new(), None, false);
        for (its_site, lives) in objects {
            let caller = evidence.ledger.caller_of(its_site)?;
            let Some(call) = evidence.calls.containing(caller, lives.first_made) else { continue };
            calls.insert((caller, call.number), call);
            was_used_later |= lives.last_used > call.end;
            site.get_or_insert(its_site);
        }
        let fault = match evidence.calls.hand_back(&evidence.sites, site?) {
            _ if calls.values().all(|call| call.has_failed) => Fault::ErrorPath,
            Some(hand_back) => Fault::Script(hand_back),
            None if was_used_later && !evidence.calls.is_released_later(&evidence.sites, site?) => Fault::Unknown,
            None => Fault::MexFile,
        };
        let mut leak = CallLeak { evidence, site: site?, calls, out_of: 0, is_recent_part: false, fault };
        let counts: Vec<_> = leak.callers().into_iter().map(|caller| leak.calls_of(caller)).collect();
        leak.out_of = counts.iter().map(|it| it.0).saturating_sum().max(leak.calls.len() as u64);
        leak.is_recent_part = counts.iter().any(|it| it.1);
        Some(leak)
    }

    /// `None` for a pile that has been freed, whose objects are known only as sums.
    pub fn of_pile(evidence: &'e Evidence, pile: &IdleObjects) -> Option<CallLeak<'e>> {
        let is_alive = pile.members.iter().all(|it| it.object.is_some());
        CallLeak::of(evidence, pile.members.iter().filter(|_| is_alive).map(|it| (it.site, it.lives)))
    }

    fn callers(&self) -> BTreeSet<u32> {
        self.calls.keys().map(|&(caller, _)| caller).collect()
    }

    /// A caller's calls, and whether that leaves out any. What calls leaked before an unload may have gone with that.
    fn calls_of(&self, caller: u32) -> (u64, bool) {
        let (followed, logged) = (&self.evidence.snapshot.followed, self.evidence.calls.of_caller(caller));
        let all = followed.callers.iter().find(|it| it.site == caller).map_or(0, |it| it.calls);
        let unloads = self.calls.range((caller, 0)..).next().map(|(_, call)| call.unloads);
        let first = logged.iter().position(|call| Some(call.unloads) == unloads).unwrap_or(0);
        let skipped = if first == 0 && !followed.is_cut { 0 } else { logged[first].number.saturating_sub(1) };
        (all.saturating_sub(skipped), skipped > 0)
    }

    fn errors(&self) -> u64 {
        self.calls.values().filter(|call| call.has_failed).count() as u64
    }

    pub fn is_every_call(&self) -> bool {
        self.calls.len() as u64 == self.out_of
    }

    pub fn is_scripts_fault(&self) -> bool {
        matches!(self.fault, Fault::Script(_))
    }

    /// Whether the calls have shown more than that the file keeps the objects.
    pub fn has_a_cause(&self) -> bool {
        matches!(self.fault, Fault::Script(_) | Fault::ErrorPath)
    }

    fn file(&self) -> String {
        printable(file_name(self.evidence.sites.mex_path(self.site).unwrap_or_default()))
    }

    /// `two_callers.m:4`
    fn place(&self, site: u32) -> &'e str {
        match self.fault {
            Fault::Script(hand_back) => hand_back.lines(&self.evidence.sites, site).leaking,
            _ => self.evidence.sites.get(site).script.as_ref().map_or(PROMPT, |script| script.place()),
        }
    }

    pub fn scripts_line(&self) -> &'e str {
        self.place(self.site)
    }

    /// `6 of 20 calls`
    pub fn share(&self) -> String {
        let last = if self.is_recent_part { "the last " } else { "" };
        format!("{} of {last}{}", self.calls.len(), counted(self.out_of, "call"))
    }

    /// `6 of 20 calls of gpu_array.mex from sometimes.m:5 leaked`
    pub fn count_line(&self) -> String {
        let places: BTreeSet<_> = self.callers().into_iter().map(|caller| self.place(caller).to_owned()).collect();
        let more = places.len().checked_sub(CALLERS_SHOWN).filter(|&more| more > 0);
        let more = more.map(|more| counted(more as u64, "more line"));
        let places = Vec::from_iter(places.into_iter().take(CALLERS_SHOWN).chain(more));
        format!("{} of {} from {} leaked", self.share(), self.file(), listed(&places))
    }

    /// What shows who has to act.
    pub fn cause_lines(&self) -> Vec<String> {
        let (file, errors) = (self.file(), self.errors());
        let cause = match self.fault {
            Fault::ErrorPath if errors == 1 => format!("that call left {file} by an error, which skips its clean-up"),
            Fault::ErrorPath => format!("each of those calls left {file} by an error, which skips its clean-up"),
            Fault::Script(hand_back) => {
                let ScriptLines { other, giving_back, .. } = hand_back.lines(&self.evidence.sites, self.site);
                let which = if self.gives_some_back() { "others" } else { "those" };
                format!("{file} hands them out and frees them when asked: {giving_back} gave back {which} from {other}")
            }
            Fault::Unknown => format!("later calls used them, so {file} hands them out or keeps them; none freed one"),
            Fault::MexFile => format!("no later call of {file} has freed any of them"),
        };
        let some_errors = (errors > 0 && !matches!(self.fault, Fault::ErrorPath))
            .then(|| format!("{errors} of those calls left by an error"));
        some_errors.into_iter().chain([cause]).collect()
    }

    fn gives_some_back(&self) -> bool {
        self.evidence.gauge(self.site).objects > self.evidence.history(self.site).live
    }

    /// The advice, in the terms of whoever must act. `in_source` is what the file's author would be told.
    pub fn fix(&self, in_source: &str) -> String {
        let file = self.file();
        match self.fault {
            Fault::ErrorPath => format!(
                "in the source of {file}, before it raises the error: {in_source}. Until then, have the script \
                 avoid that error"
            ),
            Fault::Script(hand_back) => match hand_back.lines(&self.evidence.sites, self.site) {
                ScriptLines { leaking, by_destructor: true, .. } => format!(
                    "in the script, clear whatever keeps the objects from {leaking}, such as a list or a global \
                     variable; their delete method then frees these"
                ),
                ScriptLines { giving_back, .. } if self.gives_some_back() => format!(
                    "in the script, give each back as {giving_back} does, also at an early return or an error; \
                     onCleanup can do that"
                ),
                ScriptLines { leaking, giving_back, .. } => {
                    format!("in the script, give back what {leaking} gets, as {giving_back} does")
                }
            },
            Fault::Unknown => format!(
                "in the script, make the call of {file} that frees each. If it has none, change its source: {in_source}"
            ),
            Fault::MexFile => format!(
                "in the source of {file}: {in_source}. Or, if {file} has a command that frees them, call it from the script"
            ),
        }
    }

    pub fn row(&self) -> LeakingCalls {
        let fault = match self.fault {
            Fault::ErrorPath | Fault::MexFile => "mex",
            Fault::Script(_) => "script",
            Fault::Unknown => "unknown",
        };
        LeakingCalls {
            mex: self.evidence.sites.mex_path(self.site).unwrap_or_default().to_owned(),
            leaked: self.calls.len() as u64,
            out_of: self.out_of,
            left_by_error: self.errors(),
            fault: fault.to_owned(),
        }
    }
}
