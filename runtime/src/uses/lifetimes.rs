//! Works out, for `--usage`, how much memory was in use at each moment and at the peak.
//!
//! Memory is *in use* from the first command that uses it to the last. Which use is the last is known only once the
//! memory is freed, so the lives of freed memory are kept, and are folded together when there are many. Time is counted
//! in *ticks*: one for each allocation, command and free.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clmem_ledger::{SiteUsage, Usage, UsagePoint, Uses};

/// These two keep a summary small enough for the ledger.
const MOST_MARKS: usize = 512;
const MOST_SITES: usize = 100;
const LEAST_TO_FOLD: usize = 4096;
const NEVER: u64 = u64::MAX;

/// The ticks at which one allocation was made, used and freed.
#[derive(Clone, Copy)]
pub struct Life {
    site: u32,
    bytes: u64,
    born: u64,
    first_use: u64,
    last_use: u64,
    died: u64,
}

impl Life {
    #[inline]
    pub fn use_at(&mut self, tick: u64) {
        (self.first_use, self.last_use) = (self.first_use.min(tick), tick);
    }

    fn is_alive_at(&self, tick: u64) -> bool {
        (self.born..self.died).contains(&tick)
    }

    /// The ticks at which it starts and stops being in use.
    fn edges(&self) -> impl Iterator<Item = (u64, i64)> + use<> {
        let edges = [(self.first_use, self.bytes as i64), (self.last_use + 1, -(self.bytes as i64))];
        edges.into_iter().take(if self.first_use == NEVER { 0 } else { 2 })
    }

    fn add_to(&self, uses: &mut Uses, moment: u64) {
        *match self.first_use {
            NEVER => &mut uses.never_used_bytes,
            first if first > moment => &mut uses.not_yet_used_bytes,
            _ if self.last_use < moment => &mut uses.never_used_again_bytes,
            _ => &mut uses.in_use_bytes,
        } += self.bytes;
    }
}

/// The bytes in use, from each tick until the next.
struct Levels(Vec<(u64, u64)>);

impl Levels {
    fn of<'l>(lives: impl Iterator<Item = &'l Life>) -> Levels {
        let mut edges: Vec<_> = lives.flat_map(Life::edges).chain([(0, 0)]).collect();
        edges.sort_unstable();
        let step = |level: &mut u64, same_tick: &[(u64, i64)]| {
            *level = same_tick.iter().fold(*level, |level, &(_, change)| level.wrapping_add_signed(change));
            Some((same_tick[0].0, *level))
        };
        Levels(edges.chunk_by(|a, b| a.0 == b.0).scan(0, step).collect())
    }

    /// The first tick from `start` to just before `end` at which most was in use, and those bytes.
    fn highest(&self, start: u64, end: u64) -> (u64, u64) {
        let steps = &self.0[self.0.partition_point(|&(tick, _)| tick <= start) - 1..];
        let within = steps.iter().take_while(|&&(tick, _)| tick < end);
        within.map(|&(tick, bytes)| (tick.max(start), bytes)).min_by_key(|it| Reverse(it.1)).unwrap_or((start, 0))
    }
}

#[derive(Default)]
pub struct Lifetimes {
    tick: u64,
    live_bytes: u64,
    peak_bytes: u64,
    peak_tick: u64,
    ended: Vec<Life>,
    /// How many lives the latest fold left.
    folded: usize,
    /// Ticks with their times in microseconds, at least `mark_interval` apart.
    marks: Vec<(u64, u64)>,
    mark_interval: u64,
}

impl Lifetimes {
    /// Returns the new tick.
    #[inline]
    pub fn advance(&mut self, now: u64) -> u64 {
        self.tick += 1;
        if self.marks.last().is_none_or(|&(_, time)| now > time + self.mark_interval) {
            self.mark(now);
        }
        self.tick
    }

    fn mark(&mut self, now: u64) {
        if self.marks.len() == MOST_MARKS {
            self.marks = self.marks.iter().copied().step_by(2).collect();
            self.mark_interval = 2 * now / MOST_MARKS as u64;
        }
        self.marks.push((self.tick, now));
    }

    pub fn tick(&self) -> u64 {
        self.tick
    }

    pub fn begin(&mut self, site: u32, bytes: u64, now: u64) -> Life {
        let born = self.advance(now);
        self.live_bytes = self.live_bytes.wrapping_add(bytes);
        if self.live_bytes > self.peak_bytes {
            self.reset_peak();
        }
        Life { site, bytes, born, first_use: NEVER, last_use: 0, died: NEVER }
    }

    pub fn reset_peak(&mut self) {
        (self.peak_bytes, self.peak_tick) = (self.live_bytes, self.tick);
    }

    /// `alive` are the lives that have not ended.
    pub fn end(&mut self, life: Life, alive: impl ExactSizeIterator<Item = Life>, now: u64) {
        let died = self.advance(now);
        self.live_bytes = self.live_bytes.wrapping_sub(life.bytes);
        self.ended.push(Life { died, ..life });
        if self.ended.len() >= LEAST_TO_FOLD.max(2 * (self.folded + alive.len())) {
            self.fold(alive);
        }
    }

    /// Replaces the ended lives, except those of the peak, by one for each stretch of time in which no other life has
    /// an edge. Whatever happens later adds the same to every tick of such a stretch, so only its highest level matters.
    fn fold(&mut self, alive: impl Iterator<Item = Life>) {
        let (mut kept, rest): (Vec<Life>, Vec<Life>) = self.ended.iter().partition(|it| it.is_alive_at(self.peak_tick));
        let edges = alive.chain(kept.iter().copied()).flat_map(|life| life.edges()).map(|(tick, _)| tick);
        let mut bounds: Vec<u64> = edges.chain(self.marks.iter().map(|mark| mark.0)).chain([self.tick + 1]).collect();
        bounds.sort_unstable();
        bounds.dedup();
        let levels = Levels::of(rest.iter());
        let stretch = |pair: &[u64]| {
            let bytes = levels.highest(pair[0], pair[1]).1;
            Life { site: 0, bytes, born: 0, first_use: pair[0], last_use: pair[1] - 1, died: 0 }
        };
        kept.extend(bounds.windows(2).map(stretch).filter(|stretch| stretch.bytes != 0));
        (self.folded, self.ended) = (kept.len(), kept);
    }

    /// The peak lasts until something is freed. The summary describes the moment of that time when most was in use.
    pub fn summary(&self, alive: &[Life], now: u64) -> Usage {
        let all = || self.ended.iter().chain(alive);
        let at_peak = || all().filter(|life| life.is_alive_at(self.peak_tick));
        let peak_end = at_peak().map(|life| life.died).min().unwrap_or(NEVER);
        let (moment, _) = Levels::of(at_peak()).highest(self.peak_tick, peak_end);
        let (mut uses, mut by_site) = (Uses::default(), BTreeMap::new());
        for life in at_peak() {
            life.add_to(&mut uses, moment);
            life.add_to(by_site.entry(life.site).or_default(), moment);
        }
        let mut sites: Vec<_> = by_site.into_iter().map(|(site, uses)| SiteUsage { site, uses }).collect();
        sites.sort_by_key(|site| Reverse(site.uses.total_bytes()));
        sites.truncate(MOST_SITES);

        let levels = Levels::of(all());
        let ends = self.marks.iter().skip(1).map(|mark| mark.0).chain([NEVER]);
        let point = |(&(start, time), end): (&(u64, u64), u64)| UsagePoint {
            seconds: time as f64 / 1e6,
            in_use_bytes: levels.highest(start, end).1,
        };
        let timeline = self.marks.iter().zip(ends).map(point).collect();
        Usage { least_peak_bytes: levels.highest(0, NEVER).1, seconds: now as f64 / 1e6, uses, sites, timeline }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_changes_no_figure() {
        for seed in 0..8 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut folding, mut alive, mut ended) = (Lifetimes::default(), Vec::<Life>::new(), Vec::new());
            for now in 0..60_000 {
                let at = random.usize(..alive.len().max(1));
                match random.u8(..4) {
                    0 if alive.len() < 30 => alive.push(folding.begin(random.u32(1..5), random.u64(1..1000), now)),
                    _ if alive.is_empty() => {}
                    1 => {
                        let life = alive.swap_remove(at);
                        folding.end(life, alive.iter().copied(), now);
                        ended.push(Life { died: folding.tick, ..life });
                    }
                    _ => alive[at].use_at(folding.advance(now)),
                }
            }
            let summary = folding.summary(&alive, 0);
            assert!(folding.ended.len() < ended.len() / 2);
            assert_eq!(summary.uses.total_bytes(), folding.peak_bytes);
            assert_eq!(summary, Lifetimes { ended, ..folding }.summary(&alive, 0));
        }
    }
}
