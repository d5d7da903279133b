//! Decides which contexts have leaked, and groups those that have the same cause.
//!
//! A context leaks in one of three ways: it is part of a pile, the program released it but still holds objects in it,
//! or the program never fully released it.

use std::collections::{BTreeMap, HashMap, HashSet};

use clmem_ledger::{ContextLife, Kind, Object};

use super::evidence::Evidence;
use super::groups::{EnclosingLeak, Group};
use super::piles::{Pile, slot_of};

/// The contexts of one finding.
pub struct ContextLeak<'a> {
    pub site: u32,
    pub device: u8,
    pub pile: Option<Pile>,
    /// The contexts that are still alive, if any are.
    pub alive: Option<Group<'a>>,
    /// The program made them at its start and went on using them, so they do not explain the leaks inside them.
    pub is_set_up: bool,
}

/// Every leaked context, grouped by cause.
#[derive(Default)]
pub struct LeakedContexts<'a> {
    pub leaks: Vec<ContextLeak<'a>>,
    /// Contexts that the manager keeps, and on which the program has references too.
    pub shared: Vec<Group<'a>>,
    causes: HashMap<u32, EnclosingLeak>,
}

fn group_of<'a>(contexts: &[&'a Object]) -> Option<Group<'a>> {
    let mut group = Group::new(contexts.first()?);
    contexts.iter().for_each(|context| group.add(context));
    Some(group)
}

impl<'a> LeakedContexts<'a> {
    pub fn find(evidence: &Evidence<'a>, piles: &[Pile]) -> Self {
        let objects = &evidence.snapshot.objects;
        let members = || objects.iter().filter(|object| object.kind != Kind::Context && object.refs > 0);
        let pinned: HashSet<u32> = members().map(|member| member.context).collect();
        let with_queue: HashSet<u32> = members().filter(|it| it.kind == Kind::Queue).map(|it| it.context).collect();
        let pile_of: HashMap<u32, usize> =
            piles.iter().enumerate().flat_map(|(at, pile)| pile.alive.iter().map(move |&slot| (slot, at))).collect();

        let mut piled = vec![Vec::new(); piles.len()];
        let mut others: BTreeMap<_, Vec<&Object>> = BTreeMap::new();
        for context in objects.iter().filter(|object| object.kind == Kind::Context && !evidence.belongs_to_api(object))
        {
            let is_programs = context.refs > 0 || pinned.contains(&context.context);
            if is_programs && let Some(&at) = pile_of.get(&context.context) {
                piled[at].push(context);
            } else if context.refs > 0 || context.kept == 0 && pinned.contains(&context.context) {
                let key = (evidence.canonical(context.site), context.device, context.refs > 0, context.kept > 0);
                others.entry(key).or_default().push(context);
            }
        }

        let mut leaked = LeakedContexts::default();
        for (pile, contexts) in piles.iter().zip(piled) {
            leaked.add(pile.site, pile.device, Some(pile.clone()), &contexts, false);
        }
        let lives = evidence.snapshot.context_lives.iter().filter_map(|life| Some((slot_of(life)?, life))).collect();
        for ((_, device, is_held, is_kept), contexts) in others {
            if is_kept {
                leaked.shared.extend(group_of(&contexts));
                continue;
            }
            let is_usable = |context: &&Object| is_held || !evidence.finished && with_queue.contains(&context.context);
            let is_set_up = contexts.iter().all(is_usable) && are_all_in_use(&contexts, &lives);
            if evidence.finished || !is_set_up {
                leaked.add(contexts[0].site, device, None, &contexts, is_set_up);
            }
        }
        leaked
    }

    fn add(&mut self, site: u32, device: u8, pile: Option<Pile>, contexts: &[&'a Object], is_set_up: bool) {
        for context in contexts.iter().filter(|context| !is_set_up && context.context != 0) {
            let cause = EnclosingLeak { site, device, is_released: context.refs == 0, is_pile: pile.is_some() };
            self.causes.insert(context.context, cause);
        }
        self.leaks.push(ContextLeak { site, device, pile, alive: group_of(contexts), is_set_up });
    }

    pub fn cause_of(&self, context_slot: u32) -> Option<EnclosingLeak> {
        self.causes.get(&context_slot).copied()
    }
}

/// Whether the contexts of one site are a pool of workers, and not the start of a pile.
fn are_all_in_use(contexts: &[&Object], lives: &HashMap<u32, &ContextLife>) -> bool {
    let lives = || contexts.iter().filter_map(|context| lives.get(&context.context));
    let newest = lives().map(|life| life.born).max().unwrap_or(0);
    let older_uses = || lives().filter(|life| life.born < newest).filter_map(|life| life.last_used);
    // Workers may have had a short test each before the next was made, so one that went on afterwards is enough.
    contexts.len() == 1 || older_uses().any(|used| used >= newest)
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::made_up::MadeUpRun;

    #[test]
    fn two_contexts_are_workers_only_if_the_older_is_used_again() {
        let (run, _, older_queue) = MadeUpRun::with_queue();
        run.launch(older_queue);
        run.used_context();
        let leaked = |evidence: &Evidence| -> Vec<u64> {
            LeakedContexts::find(evidence, &[]).leaks.iter().map(|leak| leak.alive.as_ref().unwrap().count).collect()
        };
        assert_eq!(run.ask(leaked), [2]);
        run.launch(older_queue);
        assert!(run.ask(leaked).is_empty());
    }
}
