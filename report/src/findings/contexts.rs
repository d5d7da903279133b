//! Leaked contexts: piled up, released but pinned by their members, or never fully released.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::groups::{Group, in_scope};
use super::piles::Pile;
use super::{Evidence, advice, churn, growth, plural, unbalanced};
use crate::Finding;
use crate::words::{bytes, counted, listed};
use clmem_ledger::Kind;
use clmem_ledger::{ContextEnd, ContextLife, Object};

const HOLDERS_SHOWN: usize = 4;

/// The leaked contexts that an object is in: the site that stands for them, and their device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    pub site: u32,
    pub device: u8,
    /// The program has let go of the object's own context, so the object is what keeps it alive.
    pub is_released: bool,
    pub is_pile: bool,
}

/// The contexts of one finding.
struct Story<'a, 'p> {
    site: u32,
    device: u8,
    pile: Option<&'p Pile>,
    /// Those that are alive now.
    alive: Option<Group<'a>>,
    /// They are set-up that the program went on using, so what is in them has causes of its own.
    is_set_up: bool,
}

/// Every leaked context, sorted into stories.
pub struct Leaked<'a, 'p> {
    stories: Vec<Story<'a, 'p>>,
    /// Contexts that the manager keeps, and on which the program has references too.
    shared: Vec<Group<'a>>,
    causes: HashMap<u32, Cause>,
}

fn group_of<'a>(contexts: &[&'a Object]) -> Option<Group<'a>> {
    let mut group = Group::new(contexts.first()?);
    contexts.iter().for_each(|context| group.add(context));
    Some(group)
}

impl<'a, 'p> Leaked<'a, 'p> {
    pub fn find(evidence: &Evidence<'a>, piles: &'p [Pile]) -> Self {
        let objects = &evidence.snapshot.objects;
        let held_members = || objects.iter().filter(|object| object.kind != Kind::Context && object.refs > 0);
        let pinned: HashSet<u32> = held_members().map(|member| member.context).collect();
        let with_queue: HashSet<u32> =
            held_members().filter(|it| it.kind == Kind::Queue).map(|it| it.context).collect();
        let pile_of: HashMap<u32, usize> =
            piles.iter().enumerate().flat_map(|(at, pile)| pile.alive.iter().map(move |&slot| (slot, at))).collect();

        let mut piled = vec![Vec::new(); piles.len()];
        let mut others: BTreeMap<_, Vec<&Object>> = BTreeMap::new();
        for context in objects.iter().filter(|object| object.kind == Kind::Context) {
            let is_programs = context.refs > 0 || pinned.contains(&context.context);
            if let Some(&at) = pile_of.get(&context.context).filter(|_| is_programs) {
                piled[at].push(context);
            } else if context.refs > 0 || context.kept == 0 && pinned.contains(&context.context) {
                let key = (evidence.twin(context.site), context.device, context.refs > 0, context.kept > 0);
                others.entry(key).or_default().push(context);
            }
        }

        let mut leaked = Leaked { stories: Vec::new(), shared: Vec::new(), causes: HashMap::new() };
        for (pile, contexts) in piles.iter().zip(piled) {
            let alive = group_of(&contexts);
            leaked.add(
                Story { site: pile.site, device: pile.device, pile: Some(pile), alive, is_set_up: false },
                &contexts,
            );
        }
        let lives = lives_by_slot(evidence);
        for ((_, device, is_held, is_kept), contexts) in others {
            if is_kept {
                leaked.shared.extend(group_of(&contexts));
                continue;
            }
            let is_usable = |context: &&Object| is_held || !evidence.finished && with_queue.contains(&context.context);
            let is_set_up = contexts.iter().all(is_usable) && are_all_in_use(&contexts, &lives);
            if evidence.finished || !is_set_up {
                let story = Story { site: contexts[0].site, device, pile: None, alive: group_of(&contexts), is_set_up };
                leaked.add(story, &contexts);
            }
        }
        leaked
    }

    fn add(&mut self, story: Story<'a, 'p>, contexts: &[&Object]) {
        for context in contexts.iter().filter(|context| !story.is_set_up && context.context != 0) {
            let (is_released, is_pile) = (context.refs == 0, story.pile.is_some());
            self.causes.insert(context.context, Cause { site: story.site, device: story.device, is_released, is_pile });
        }
        self.stories.push(story);
    }

    pub fn cause_of(&self, context_slot: u32) -> Option<Cause> {
        self.causes.get(&context_slot).copied()
    }

    pub fn findings(&self, evidence: &Evidence<'a>, members: &[Group<'a>]) -> Vec<Finding> {
        let mut by_cause: HashMap<(u32, u8), Vec<&Group>> = HashMap::new();
        for member in members {
            member.cause.inspect(|cause| by_cause.entry((cause.site, cause.device)).or_default().push(member));
        }
        let told = self.stories.iter().map(|story| {
            let is_inside =
                |member: &&Group| story.alive.iter().any(|alive| !alive.contexts.is_disjoint(&member.contexts));
            let inside = by_cause.get(&(story.site, story.device)).into_iter().flatten().copied().filter(is_inside);
            story.tell(evidence, inside.collect())
        });
        told.chain(self.shared.iter().filter_map(|contexts| shared_references(evidence, contexts))).collect()
    }
}

fn lives_by_slot<'e>(evidence: &'e Evidence) -> HashMap<u32, &'e ContextLife> {
    let by_slot = |life: &'e ContextLife| match life.end {
        ContextEnd::Alive { slot } => Some((slot, life)),
        ContextEnd::Freed { .. } => None,
    };
    evidence.snapshot.context_lives.iter().filter_map(by_slot).collect()
}

/// Whether the contexts of one site are a pool of workers, and not the start of a pile.
fn are_all_in_use(contexts: &[&Object], lives: &HashMap<u32, &ContextLife>) -> bool {
    let lives = || contexts.iter().filter_map(|context| lives.get(&context.context));
    let newest = lives().map(|life| life.born).max().unwrap_or(0);
    let older_uses = || lives().filter(|life| life.born < newest).filter_map(|life| life.last_used);
    // Workers may have had a short test each before the next was made, so one that went on afterwards is enough.
    contexts.len() == 1 || older_uses().any(|used| used >= newest)
}

/// The lines that say what keeps the contexts alive, and the kinds and sites that they name.
#[derive(Default)]
struct Holders {
    lines: Vec<String>,
    named: Vec<(Kind, u32)>,
    /// Every site of theirs, also those that read the same.
    sites: Vec<u32>,
    chain: Vec<String>,
    bytes: u64,
}

impl<'a> Story<'a, '_> {
    fn alive_count(&self) -> u64 {
        self.alive.as_ref().map_or(0, |alive| alive.count)
    }

    fn count(&self, evidence: &Evidence) -> u64 {
        // If all the idle ones are still there at exit, they are the leak, and those that were in use are not.
        let is_all_left = |pile: &&Pile| evidence.finished && self.alive_count() >= pile.idle;
        self.pile.filter(|pile| !is_all_left(pile)).map_or(0, |pile| pile.count).max(self.alive_count())
    }

    fn tell(&self, evidence: &Evidence<'a>, members: Vec<&Group<'a>>) -> Finding {
        let count = self.count(evidence);
        // What is alive now explains a pile only if the pile is still there.
        let alive = self.alive.as_ref().filter(|alive| alive.count == count || alive.count > 1);
        let holders = match (alive, self.pile) {
            (Some(alive), _) => self.present_holders(evidence, alive, members),
            (None, Some(pile)) => past_holders(evidence, pile),
            (None, None) => Holders::default(),
        };
        let mut sites: BTreeSet<u32> = self.pile.iter().flat_map(|pile| &pile.sites).copied().collect();
        sites.extend(self.alive.iter().flat_map(|alive| &alive.sites));

        let mut lines = vec![self.headline(evidence, alive, &holders)];
        lines.extend(holders.lines);
        let scopes =
            alive.map_or_else(|| in_scope(evidence, self.pile.map_or(0, |it| it.scope)), |it| it.in_scopes(evidence));
        // A pile's headline has the user's line, and the library's way from there to the call adds nothing.
        let has_more = !scopes.is_empty() || evidence.sites.get(self.site).library.is_none();
        if self.pile.is_none() || has_more && evidence.sites.summary(self.site) != evidence.sites.place(self.site) {
            let were = plural(count, "the context was", "the contexts were");
            lines.push(format!("{were} created at {}{scopes}", evidence.sites.summary(self.site)));
        }
        let saving = churn::saving_with_one_context(evidence, &sites);
        lines.push(format!("fix: {}", advice::free_contexts(evidence, self.site, count, &holders.named, saving)));

        let is_rising = self.pile.is_some() && self.alive_count() == count;
        let is_used_once = evidence.gauge(self.site).objects <= count;
        Finding {
            bytes: holders.bytes,
            sites: sites.into_iter().collect(),
            related_sites: holders.sites,
            chain: holders.chain,
            per_second: alive.filter(|_| is_rising).and_then(Group::per_second),
            made_once: self.is_set_up && growth::is_harmless(evidence, self.site, is_used_once),
            pinned_group: Some((self.site, self.device)),
            ..Finding::new("leaked-context", Some(Kind::Context), count, &lines)
        }
    }

    fn headline(&self, evidence: &Evidence, alive: Option<&Group>, holders: &Holders) -> String {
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

    fn present_holders(&self, evidence: &Evidence<'a>, contexts: &Group, mut members: Vec<&Group<'a>>) -> Holders {
        // Kernels and events come first: they are the far end of a chain.
        members.sort_by_key(|it| Reverse((it.contexts.len(), it.bytes, it.chain(evidence).len(), it.count)));
        // What only the newest context has is the work in progress.
        if self.pile.is_some() && !evidence.finished && members.first().is_some_and(|first| first.contexts.len() > 1) {
            let newest = contexts.contexts.iter().max_by_key(|&slot| evidence.contexts.get(slot).map(|it| it.serial));
            members.retain(|member| member.contexts.iter().any(|slot| Some(slot) != newest));
        }
        let is_held = contexts.most_references > 0;
        let retains = if is_held { unbalanced::retains(evidence, contexts) } else { Vec::new() };
        let gauges = contexts.contexts.iter().filter_map(|&slot| evidence.snapshot.contexts.get(slot as usize));
        let mut holders = Holders {
            named: members.iter().map(|member| (member.first.kind, member.first.site)).collect(),
            sites: members.iter().flat_map(|member| &member.sites).chain(&retains).copied().collect(),
            chain: members.first().map(|member| member.chain(evidence)).unwrap_or_default(),
            bytes: gauges.fold(0, |sum: u64, gauge| sum.saturating_add(gauge.live_bytes)),
            ..Holders::default()
        };
        holders.named.extend(retains.iter().map(|&site| (Kind::Context, site)));
        if is_held && retains.is_empty() && !members.is_empty() {
            holders.named.push((Kind::Context, self.site));
            // A suppression of the members does not excuse a context that was never released itself.
            holders.sites.clear();
        }

        let mut by_kind: BTreeMap<Kind, u64> = BTreeMap::new();
        members.iter().for_each(|member| *by_kind.entry(member.first.kind).or_default() += member.count);
        let kinds = listed(&by_kind.iter().map(|(kind, &count)| counted(count, kind.noun())).collect::<Vec<_>>());
        let (each, count) = (plural(contexts.count, "it", "each"), contexts.count);
        let library = common_library(evidence, &holders.named);
        // What a library still holds at exit is not its cache but its leak, and then every detail helps.
        let is_librarys_pile = self.pile.is_some() && !evidence.finished;
        let how = match library {
            Some(ref library) if is_librarys_pile => format!("the others are held by {library}"),
            _ if !is_held => {
                format!("{each} was released, but {} kept alive by {kinds}", plural(count, "is", "they are"))
            }
            _ if !retains.is_empty() => format!("{each} was retained more often than it was released"),
            _ if members.is_empty() => format!("{each} was never released"),
            _ => format!("{each} was never released, nor {} {kinds}", plural(count, "its", "their")),
        };
        holders.lines.push(
            self.pile
                .filter(|pile| pile.count <= self.count(evidence))
                .map(in_use)
                .into_iter()
                .chain([how])
                .collect::<Vec<_>>()
                .join("; "),
        );
        if library.is_some() && is_librarys_pile {
            holders.lines.extend(first_kept(evidence, &holders.named));
            return holders;
        }
        holders.lines.extend(retain_lines(evidence, contexts, &retains));
        for member in members.iter().take(HOLDERS_SHOWN) {
            let rate = growth::rate_of(evidence, &member.sites).filter(|_| member.count > 4 * count);
            let rate = rate.map(|rate| format!(", growing by {}", rate.words())).unwrap_or_default();
            holders.lines.push(format!("{}: {}{rate}", member.chain(evidence).join(" -> "), member.describe(evidence)));
            holders.lines.push(format!("  {}", member.origin(evidence)));
        }
        holders.lines.extend(more_sites(members.len()));
        holders
    }
}

/// For a pile that has been freed, usually by the destructors that run at exit.
fn past_holders(evidence: &Evidence, pile: &Pile) -> Holders {
    let mut keepers = pile.keepers(evidence);
    let kind_of = |site: u32| evidence.history(site).kind.unwrap_or(Kind::Context);
    keepers
        .sort_by(|a, b| b.2.total_cmp(&a.2).then((kind_of(b.0) == Kind::Kernel).cmp(&(kind_of(a.0) == Kind::Kernel))));
    let retains = unbalanced::retains_until_late(evidence, &pile.sites);
    let mut named: Vec<_> = keepers.iter().map(|&(site, ..)| (kind_of(site), site)).collect();
    // A kernel keeps its program and an event its queue, whether the program held those itself or not.
    for (child, parent) in [(Kind::Kernel, Kind::Program), (Kind::Event, Kind::Queue)] {
        if named.iter().any(|&(kind, _)| kind == child) {
            named.retain(|&(kind, _)| kind != parent);
        }
    }
    named.extend(retains.iter().map(|&site| (Kind::Context, site)));

    let until = if evidence.finished && !pile.was_freed_early { "until exit" } else { "until they were freed later" };
    let holder = common_library(evidence, &named).unwrap_or_else(|| "the program".to_owned());
    let mut lines = vec![format!("{}; {holder} held the others {until}", in_use(pile))];
    lines.extend(first_kept(evidence, &named));
    Holders {
        lines,
        sites: named.iter().map(|&(_, site)| site).collect(),
        chain: named.first().filter(|it| it.0 != Kind::Context).map_or(Vec::new(), |it| usual_chain(it.0)),
        bytes: (keepers.iter().map(|&(.., bytes)| bytes).sum::<f64>() * pile.count as f64) as u64,
        named,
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

/// `VexCL's kernel cache`, if one library made all of the holders, and it is not just a wrapper.
fn common_library(evidence: &Evidence, holders: &[(Kind, u32)]) -> Option<String> {
    let library_of = |&(_, site): &(Kind, u32)| evidence.sites.get(site).library.as_ref();
    let library = library_of(holders.first()?).filter(|it| !it.is_binding())?;
    let is_cache = holders.iter().any(|(kind, _)| matches!(kind, Kind::Kernel | Kind::Program));
    let has_cache = is_cache && library.known.is_some_and(|known| !known.purge_call.is_empty());
    holders.iter().all(|holder| library_of(holder) == Some(library)).then(|| match has_cache {
        true => format!("{}'s kernel cache", library.name),
        false => format!("objects made in {}", library.name),
    })
}

/// One line for each of the user's places that made a holder.
fn first_kept(evidence: &Evidence, holders: &[(Kind, u32)]) -> Vec<String> {
    let mut places = HashSet::new();
    let distinct: Vec<_> = holders.iter().filter(|(_, site)| places.insert(evidence.sites.place(*site))).collect();
    let line = |(at, &&(kind, site)): (usize, &&(Kind, u32))| {
        let noun = if kind == Kind::Context { "reference" } else { kind.noun() };
        let article = if noun.starts_with(['e', 'i', 'S']) { "an" } else { "a" };
        let kept = if at == 0 { "kept" } else { "and" };
        format!("{kept} by {article} {noun} from {}", evidence.sites.summary(site))
    };
    distinct.iter().enumerate().take(HOLDERS_SHOWN).map(line).chain(more_sites(distinct.len())).collect()
}

fn more_sites(all: usize) -> Option<String> {
    let more = all.checked_sub(HOLDERS_SHOWN).filter(|&more| more > 0)?;
    Some(format!("and objects from {}", counted(more as u64, "more site")))
}

/// References to a context that the manager keeps. The context itself would stay anyway.
fn shared_references(evidence: &Evidence, contexts: &Group) -> Option<Finding> {
    let held = contexts.contexts.iter().filter_map(|slot| evidence.contexts.get(slot));
    let count: u64 = held.map(|context| u64::from(context.refs)).sum();
    if !evidence.finished && count <= 2 * contexts.count {
        return None;
    }
    let retains = unbalanced::retains(evidence, contexts);
    let sites = if retains.is_empty() { vec![contexts.first.site] } else { retains.clone() };
    let by = retains.first().map(|&site| evidence.by_mex(site)).unwrap_or_default();
    let mut lines = vec![format!("{} to a persistent context not released{by}", counted(count, "reference"))];
    lines.extend(retain_lines(evidence, contexts, &retains));
    let fix = advice::release(evidence, Kind::Context, sites[0], count);
    lines.push(format!("fix: {fix}; until then a purge cannot free the context"));
    Some(Finding { sites, ..Finding::new("leak", Some(Kind::Context), count, &lines) })
}

fn retain_lines(evidence: &Evidence, contexts: &Group, retains: &[u32]) -> Vec<String> {
    let mut lines = Vec::new();
    for &site in retains.iter().take(HOLDERS_SHOWN) {
        // With reuse, a request for a context is a reference like any other.
        let is_request = evidence.sites.get(site).call.starts_with("clCreateContext");
        let what = if is_request { "created, and not released," } else { "unbalanced retain" };
        lines.push(format!("{what} at {}", evidence.sites.summary(site)));
        let is_unnamed = |rival: &u32| retains.iter().all(|&named| evidence.twin(named) != *rival);
        let rivals = unbalanced::rivals(evidence, contexts, site).into_iter().filter(is_unnamed).take(2);
        lines.extend(rivals.map(|rival| format!("  or, less likely, at {}", evidence.sites.summary(rival))));
    }
    lines
}
