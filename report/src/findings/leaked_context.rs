//! `leaked-context`: contexts stay alive after the program has finished with them.
//!
//! `analysis/contexts.rs` decides which contexts those are. This file explains what keeps them alive.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use clmem_ledger::Kind;

use super::rule::{Facts, FindingRule};
use crate::analysis::call_leaks::CallLeak;
use crate::analysis::contexts::ContextLeak;
use crate::analysis::groups::{Group, in_scope};
use crate::analysis::keepers::Keeper;
use crate::analysis::piles::{Pile, PileKeeper};
use crate::analysis::{Evidence, advice, retains, savings, views};
use crate::explanation::{Explanation, indented};
use crate::finding_kind::FindingKind;
use crate::model::Finding;
use crate::settings::FailOn;
use crate::sums::{SaturatingSum, group_by_key};
use crate::words::{bytes, counted, counted_kinds, plural, with_article};

pub const RULE: FindingRule = FindingRule {
    kind: FindingKind::LeakedContext,
    suppression: Some("leak"),
    gate: Some((FailOn::Leaks, "leaked context")),
    needs_exact_counts: true,
    find,
};

const HOLDERS_SHOWN: usize = 4;

fn find(Facts { evidence, contexts, groups, .. }: &Facts) -> Vec<Finding> {
    let by_cause = group_by_key(groups.iter().filter_map(|it| it.cause.map(|cause| ((cause.site, cause.device), it))));
    let mut findings = Vec::new();
    for leak in &contexts.leaks {
        let is_inside = |group: &&Group| leak.alive.iter().any(|alive| !alive.contexts.is_disjoint(&group.contexts));
        let members = by_cause.get(&(leak.site, leak.device)).into_iter().flatten().copied().filter(is_inside);
        findings.push(leak.finding(evidence, members.collect()));
    }
    findings
}

/// The lines that say what keeps the contexts alive, and the kinds and sites that they name.
#[derive(Default)]
struct ContextHolders {
    lines: Vec<String>,
    named: Vec<(Kind, u32)>,
    /// Every site that made a holder, including those that read the same as a named one.
    sites: Vec<u32>,
    chain: Vec<String>,
    bytes: u64,
    /// It is set if one retain of a member is all that keeps the contexts alive.
    fix: Option<String>,
}

impl ContextHolders {
    /// A cache that was emptied at exit holds nothing now, but would keep the contexts without the present holders.
    fn add_emptied_caches(&mut self, evidence: &Evidence, pile: &Pile) {
        let mut known = Keeper::all_of(evidence, &self.named);
        for (kind, site) in past_keepers(evidence, pile) {
            let keeper = Keeper::of(evidence, kind, site);
            if matches!(keeper, Keeper::Cache { .. } | Keeper::UnknownCache { .. }) && !known.contains(&keeper) {
                let (name, until, from) = (keeper.name(), until(evidence, pile), evidence.sites.summary(site));
                self.lines.push(format!("{name} held them too, {until}"));
                self.lines.push(indented(format!("with {} from {from}", with_article(kind.noun()))));
                self.named.push((kind, site));
                self.sites.push(site);
                self.fix = None;
                known.push(keeper);
            }
        }
    }
}

impl<'a> ContextLeak<'a> {
    fn alive_count(&self) -> u64 {
        self.alive.as_ref().map_or(0, |alive| alive.count)
    }

    fn count(&self, evidence: &Evidence) -> u64 {
        // If all the idle ones are still there at exit, they are the leak, and those that were in use are not.
        let is_all_left = |pile: &&Pile| evidence.finished && self.alive_count() >= pile.idle;
        self.pile.as_ref().filter(|pile| !is_all_left(pile)).map_or(0, |pile| pile.count).max(self.alive_count())
    }

    fn finding(&self, evidence: &Evidence<'a>, members: Vec<&Group<'a>>) -> Finding {
        let count = self.count(evidence);
        // What is alive now explains a pile only if the pile is still there.
        let alive = self.alive.as_ref().filter(|alive| alive.count == count || alive.count > 1);
        let holders = match (alive, &self.pile) {
            (Some(alive), _) => self.present_holders(evidence, alive, members),
            (None, Some(pile)) => past_holders(evidence, pile),
            (None, None) => ContextHolders::default(),
        };
        let mut sites: BTreeSet<u32> = self.pile.iter().flat_map(|pile| &pile.sites).copied().collect();
        sites.extend(self.alive.iter().flat_map(|alive| &alive.sites));

        let headline = self.headline(evidence, alive, &holders);
        let mut details = holders.lines;
        let pile_scope = self.pile.as_ref().map_or(0, |pile| pile.scope);
        let scopes = alive.map_or_else(|| in_scope(evidence, pile_scope), |alive| alive.in_scopes(evidence));
        // A pile's headline has the user's line, and the library's way from there to the call adds nothing.
        let has_more = !scopes.is_empty() || evidence.sites.library(self.site).is_none();
        if let Some(request) = holders
            .named
            .iter()
            .find_map(|&(_, site)| evidence.request_line(site))
            .filter(|_| evidence.ledger.is_managed(self.site))
        {
            details.push(request);
        } else if self.pile.is_none()
            || has_more && evidence.sites.summary(self.site) != evidence.sites.place(self.site)
        {
            let were = plural(count, "the context was", "the contexts were");
            details.push(format!("{were} created at {}{scopes}", evidence.sites.summary(self.site)));
        }
        let saving = savings::saving_with_one_context(evidence, &sites);
        let mut fix =
            holders.fix.unwrap_or_else(|| advice::free_contexts(evidence, self.site, count, &holders.named, saving));
        let contexts = alive.iter().flat_map(|it| &it.contexts).filter_map(|slot| evidence.contexts.get(slot));
        let calls = CallLeak::of(evidence, contexts.map(|it| (it.site, it.life()))).filter(|_| self.pile.is_some());
        details.extend(calls.as_ref().map(CallLeak::count_line));
        // Otherwise the advice on contexts has something for the script too.
        if let Some(calls) = calls.as_ref().filter(|it| it.has_a_cause()) {
            details.extend(calls.cause_lines());
            fix = calls.fix(&fix);
        }

        let is_rising = self.pile.is_some() && self.alive_count() == count;
        let is_used_once = evidence.gauge(self.site).objects <= count;
        Finding {
            bytes: holders.bytes,
            sites: sites.into_iter().collect(),
            related_sites: holders.sites,
            chain: holders.chain,
            per_second: if is_rising { alive.and_then(Group::per_second) } else { None },
            made_once: self.is_set_up && evidence.may_last_to_exit(self.site, is_used_once),
            calls: calls.as_ref().map(CallLeak::row),
            pinned_group: Some((self.site, self.device)),
            ..RULE.finding(Some(Kind::Context), count, Explanation::new(headline, details, fix))
        }
    }

    fn headline(&self, evidence: &Evidence, alive: Option<&Group>, holders: &ContextHolders) -> String {
        let count = self.count(evidence);
        let all_alive = alive.filter(|alive| alive.count == count);
        let mut line = all_alive.map_or_else(|| counted(count, "context"), |alive| alive.describe(evidence));
        // With reuse, a context is made for the first MEX file that asks, and any other may hold on to it.
        let holder = holders.named.iter().map(|&(_, site)| site).find(|&site| evidence.sites.mex_path(site).is_some());
        let blamed = holder.unwrap_or(self.site);
        let is_lost = all_alive.is_some_and(|alive| evidence.finished || alive.most_references == 0);
        line += &match self.pile {
            Some(_) if !is_lost => format!(" piled up{}", evidence.in_mex(blamed)),
            None if !is_lost => format!(" not released so far{}", evidence.by_mex(blamed)),
            _ => format!(" leaked{}", evidence.by_mex(blamed)),
        };
        if self.pile.is_some() {
            line += &format!(", one for each pass through {}", evidence.sites.place(self.site));
        }
        if holders.bytes > 0 {
            line += &format!(", holding {}", bytes(holders.bytes));
        }
        let device = evidence.snapshot.devices.get(usize::from(self.device));
        if let Some(cost) = device.and_then(|device| device.driver.context_cost_bytes).filter(|&cost| cost > 0) {
            line += &format!("; about {} on this card, at {} each", bytes(cost.saturating_mul(count)), bytes(cost));
        }
        line
    }

    fn present_holders(
        &self,
        evidence: &Evidence<'a>,
        contexts: &Group,
        mut members: Vec<&Group<'a>>,
    ) -> ContextHolders {
        // Kernels and events come first: they are the far end of a chain.
        members.sort_by_key(|it| Reverse((it.contexts.len(), it.bytes, it.chain(evidence).len(), it.count)));
        // What only the newest context has is the work in progress.
        if self.pile.is_some() && !evidence.finished && members.first().is_some_and(|first| first.contexts.len() > 1) {
            let newest = contexts.contexts.iter().max_by_key(|&slot| evidence.contexts.get(slot).map(|it| it.serial));
            members.retain(|member| member.contexts.iter().any(|slot| Some(slot) != newest));
        }
        let is_held = contexts.most_references > 0;
        let retains = if is_held { retains::unbalanced(evidence, contexts) } else { Vec::new() };
        let gauges = contexts.contexts.iter().filter_map(|&slot| evidence.snapshot.contexts.get(slot as usize));
        let mut holders = ContextHolders {
            named: members.iter().map(|member| (member.first.kind, member.first.site)).collect(),
            sites: members.iter().flat_map(|member| &member.sites).chain(&retains).copied().collect(),
            chain: members.first().map(|member| member.chain(evidence)).unwrap_or_default(),
            bytes: gauges.map(|gauge| gauge.live_bytes).saturating_sum(),
            ..ContextHolders::default()
        };
        holders.named.extend(retains.iter().map(|&site| (Kind::Context, site)));
        if is_held && retains.is_empty() && !members.is_empty() {
            holders.named.push((Kind::Context, self.site));
            // A suppression of the members does not excuse a context that was never released itself.
            holders.sites.clear();
        }

        let kinds = counted_kinds(members.iter().map(|member| (member.first.kind, member.count)));
        let (each, count) = (plural(contexts.count, "it", "each"), contexts.count);
        let library = libraries_among(evidence, &holders.named);
        // What a library still holds at exit is not its cache but its leak, and then every detail helps.
        let is_piling_up = self.pile.is_some() && !evidence.finished;
        let how = match library {
            Some(ref library) if is_piling_up => format!("the others are held by {library}"),
            _ if !is_held => {
                format!("{each} was released, but {} kept alive by {kinds}", plural(count, "is", "they are"))
            }
            _ if !retains.is_empty() => format!("{each} was retained more often than it was released"),
            _ if members.is_empty() => format!("{each} was never released"),
            _ => format!("{each} was never released, nor {} {kinds}", plural(count, "its", "their")),
        };
        holders.lines.push(match &self.pile {
            Some(pile) if pile.count <= self.count(evidence) => format!("{}; {how}", in_use(pile)),
            _ => how,
        });
        if library.is_some() && is_piling_up {
            holders.lines.extend(first_kept(evidence, &holders.named));
            return holders;
        }
        holders.lines.extend(retains::lines(evidence, contexts, &retains));
        for member in members.iter().take(HOLDERS_SHOWN) {
            holders.lines.push(format!("{}: {}", member.chain(evidence).join(" -> "), member.describe(evidence)));
            holders.lines.push(indented(member.origin(evidence)));
            // The wrapper of such an event has a reference of its own, which is not the one that is left.
            let is_wrapped =
                matches!(Keeper::of(evidence, member.first.kind, member.first.site), Keeper::WrappedEvent { .. });
            let blame = if is_wrapped { retains::Blame::default() } else { retains::blame(evidence, member) };
            let pinned = views::pinned_by(evidence, member).map(|pinned| views::line(evidence, member, &pinned));
            holders.lines.extend(blame.lines.iter().chain(&pinned).map(indented));
            if members.len() == 1 && !is_held {
                holders.fix = blame.fix;
            }
        }
        holders.lines.extend(more_sites(members.len()));
        if let Some(pile) = &self.pile {
            holders.add_emptied_caches(evidence, pile);
        }
        holders
    }
}

/// The kinds and sites of the objects that kept the contexts of a pile alive, and have been freed since.
fn past_keepers(evidence: &Evidence, pile: &Pile) -> Vec<(Kind, u32)> {
    let mut keepers = pile.keepers(evidence);
    let kind_of = |site: u32| evidence.history(site).kind.unwrap_or(Kind::Context);
    let is_kernel = |keeper: &PileKeeper| kind_of(keeper.site) == Kind::Kernel;
    keepers.sort_by(|a, b| b.bytes.total_cmp(&a.bytes).then(is_kernel(b).cmp(&is_kernel(a))));
    let all: Vec<_> = keepers.iter().map(|keeper| (kind_of(keeper.site), keeper.site)).collect();
    // A kernel keeps its program and an event its queue, whether the program held those itself or not.
    let is_implied = |&(kind, site): &(Kind, u32)| match kind {
        Kind::Program => {
            let cache = Some(Keeper::of(evidence, kind, site)).filter(|it| matches!(it, Keeper::Cache { .. }));
            let is_alike =
                |other: u32| cache.as_ref().is_none_or(|it| *it == Keeper::of(evidence, Kind::Kernel, other));
            all.iter().any(|&(kind, other)| kind == Kind::Kernel && is_alike(other))
        }
        Kind::Queue => all.iter().any(|&(kind, _)| kind == Kind::Event),
        _ => false,
    };
    all.iter().copied().filter(|holder| !is_implied(holder)).collect()
}

fn until(evidence: &Evidence, pile: &Pile) -> &'static str {
    if evidence.finished && !pile.was_freed_early { "until exit" } else { "until they were freed later" }
}

/// Explains a pile that has since been freed, usually by the destructors that run at exit.
fn past_holders(evidence: &Evidence, pile: &Pile) -> ContextHolders {
    let mut named = past_keepers(evidence, pile);
    named.extend(retains::balanced_late(evidence, &pile.sites).into_iter().map(|site| (Kind::Context, site)));
    let keepers = Keeper::names(&Keeper::all_of(evidence, &named));
    let mut lines = vec![format!("{}; {keepers} held the others {}", in_use(pile), until(evidence, pile))];
    lines.extend(first_kept(evidence, &named));
    ContextHolders {
        lines,
        sites: named.iter().map(|&(_, site)| site).collect(),
        chain: named.first().filter(|it| it.0 != Kind::Context).map_or(Vec::new(), |it| usual_chain(it.0)),
        bytes: (pile.keepers(evidence).iter().map(|keeper| keeper.bytes).sum::<f64>() * pile.count as f64) as u64,
        named,
        fix: None,
    }
}

fn usual_chain(kind: Kind) -> Vec<String> {
    let parent = match kind {
        Kind::Kernel => Some(Kind::Program),
        Kind::Event | Kind::CommandBuffer => Some(Kind::Queue),
        _ => None,
    };
    [kind].into_iter().chain(parent).chain([Kind::Context]).map(|kind| kind.key().to_owned()).collect()
}

fn in_use(pile: &Pile) -> String {
    match pile.count.saturating_sub(pile.idle) {
        0 | 1 => "only the newest was in use".to_owned(),
        used => format!("only {used} were in use"),
    }
}

/// `VexCL's kernel cache`, if libraries made all of the holders, and those are not just wrappers.
fn libraries_among(evidence: &Evidence, holders: &[(Kind, u32)]) -> Option<String> {
    let keepers = Keeper::all_of(evidence, holders);
    (!keepers.is_empty() && !keepers.iter().any(Keeper::is_users)).then(|| Keeper::names(&keepers))
}

/// One line for each keeper at each of the user's places that made a holder.
fn first_kept(evidence: &Evidence, holders: &[(Kind, u32)]) -> Vec<String> {
    let (mut places, mut keepers) = (HashSet::new(), HashSet::new());
    let is_new = |&&(kind, site): &&(Kind, u32)| {
        let is_new_keeper = kind != Kind::Context && keepers.insert(Keeper::of(evidence, kind, site).name());
        places.insert(evidence.sites.place(site)) || is_new_keeper
    };
    let distinct: Vec<_> = holders.iter().filter(is_new).collect();
    let line = |(at, &&(kind, site)): (usize, &&(Kind, u32))| {
        let noun = if kind == Kind::Context { "reference" } else { kind.noun() };
        let kept = if at == 0 { "kept" } else { "and" };
        format!("{kept} by {} from {}", with_article(noun), evidence.sites.summary(site))
    };
    distinct.iter().enumerate().take(HOLDERS_SHOWN).map(line).chain(more_sites(distinct.len())).collect()
}

fn more_sites(all: usize) -> Option<String> {
    let more = all.checked_sub(HOLDERS_SHOWN).filter(|&more| more > 0)?;
    Some(format!("and objects from {}", counted(more as u64, "more site")))
}

#[cfg(test)]
mod tests {
    use clmem_ledger::Api;

    use super::*;
    use crate::made_up::{MadeUpObject, MadeUpRun};
    use crate::model::Ending::{Exit, Running};

    /// Makes and releases this many contexts, and keeps a kernel from line 9 of each.
    fn cache_kernels(contexts: u64) -> (MadeUpRun, Vec<MadeUpObject>) {
        let run = MadeUpRun::new(Api::OpenCl);
        let kernel = |_| {
            let context = run.used_context();
            let program = run.build(8, context, 1, 0.0);
            let kernel = run.make(Kind::Kernel, run.site("clCreateKernel", 9), program, 0);
            [program, context].into_iter().for_each(|object| run.release(object));
            kernel
        };
        let kernels = (0..contexts).map(kernel).collect();
        (run, kernels)
    }

    #[test]
    fn the_objects_that_keep_released_contexts_are_named() {
        let (run, kernels) = cache_kernels(4);
        let Finding { count, chain, related_sites, explanation, .. } = run.finding(FindingKind::LeakedContext, Running);
        assert_eq!((count, related_sites), (4, vec![kernels[0].site]));
        assert_eq!(chain, ["kernel", "program", "context"]);
        assert_eq!(explanation.headline, "4 contexts leaked, one for each pass through main (app.c:1)");
        assert_eq!(
            explanation.details[1..],
            ["kernel -> program -> context: 4 kernels", "  created at main (app.c:9)"]
        );
    }

    #[test]
    fn three_that_piled_up_are_found_after_they_were_freed() {
        let after_clean_up = |contexts| {
            let (run, kernels) = cache_kernels(contexts);
            kernels.into_iter().for_each(|kernel| run.release(kernel));
            run.findings(FindingKind::LeakedContext, Exit(0))
        };
        let Finding { count, explanation, .. } = after_clean_up(3).remove(0);
        assert_eq!((count, &*explanation.details[1]), (3, "kept by a kernel from main (app.c:9)"));
        assert_eq!(after_clean_up(2), []);
    }

    #[test]
    fn cudas_primary_context_is_no_leak() {
        let run = MadeUpRun::new(Api::Cuda);
        run.context_from(run.site("cuDevicePrimaryCtxRetain", 3));
        assert_eq!(run.findings(FindingKind::LeakedContext, Exit(0)), []);
        run.context(4);
        let fix = run.finding(FindingKind::LeakedContext, Exit(0)).explanation.fix;
        assert_eq!(fix.unwrap(), "call cuCtxDestroy when you are done, which also frees what is in the context");
    }

    /// Four contexts, in each of which these functions of a library make an object. Kernels, programs and buffers are
    /// freed at exit.
    fn kept_by(run: &MadeUpRun, makers: &[(Kind, &str)]) -> Explanation {
        let fill = |_| {
            let context = run.used_context();
            let site = |function| run.site_through("clCreate", &[(function, "/p/lib.hpp", 1)], 9);
            let made = makers.iter().map(|&(kind, function)| (kind, run.make(kind, site(function), context, 0)));
            let made: Vec<_> = made.collect();
            run.release(context);
            made
        };
        let kept: Vec<_> = (0..4).flat_map(fill).collect();
        kept.into_iter().filter(|(kind, _)| *kind != Kind::Event).for_each(|(_, object)| run.release(object));
        run.finding(FindingKind::LeakedContext, Exit(0)).explanation
    }

    #[test]
    fn vexcls_purge_is_the_one_that_the_program_has_if_it_frees_everything() {
        let (kernels, reductors) = ((Kind::Kernel, "vex::assign"), (Kind::Buffer, "vex::Reductor::Reductor"));
        let (new, old) = ("_ZN3vex6detail12object_cacheI", "_ZN3vex6detail12kernel_cacheD");
        for (sign, makers, expected) in [
            (
                new,
                &[kernels, reductors][..],
                ", call vex::purge_caches() when you are done with one, or run with --reuse",
            ),
            (old, &[kernels], ", call vex::purge_kernel_caches() when you are done with one, or run with --reuse"),
            (
                old,
                &[kernels, reductors],
                ", or run with --reuse; your build has no call that empties VexCL's cache of reductors",
            ),
            ("", &[kernels], ", or run with --reuse; your build has no call that empties VexCL's kernel cache"),
        ] {
            let run = MadeUpRun::new(Api::OpenCl);
            run.link(sign);
            assert_eq!(kept_by(&run, makers).fix.unwrap(), format!("make the context once (static){expected}"));
        }
    }

    #[test]
    fn a_cache_that_was_emptied_at_exit_is_named_beside_what_is_left() {
        let makers = [(Kind::Event, "clblast::Kernel::Launch"), (Kind::Program, "clblast::Routine::InitProgram")];
        let Explanation { details, fix, .. } = kept_by(&MadeUpRun::new(Api::OpenCl), &makers);
        assert!(details[0].ends_with("kept alive by 4 events"), "{details:?}");
        assert!(details.contains(&"CLBlast's program cache held them too, until exit".to_owned()), "{details:?}");
        let both = "call clReleaseEvent on each event that CLBlast returns and call CLBlastClearCache() when";
        assert!(fix.as_ref().unwrap().contains(both), "{fix:?}");
    }
}
