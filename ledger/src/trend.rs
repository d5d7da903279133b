//! Decides whether a series of samples keeps rising. Reports, `clmem top` and `watch` all use this one verdict.
//!
//! The *floor* at some moment is the lowest level from then until now: the part that has never been given back.
//! Temporaries, a sawtooth and the turnover of a cache leave the floor where it is, so a slow leak among them still
//! shows. The floor can only rise over time, so it forms a *staircase*, and a fixed number of steps describes it well
//! enough for a run of any length. The clock is the program's own work and not time. docs/growth.md lists the rules.

/// When a staircase is full, it forgets the step that lies closest to its neighbours.
pub const MAX_STEPS: usize = 16;
/// A step is young until it has outlasted those that were given back. A full staircase keeps only this many of them.
const MAX_YOUNG_STEPS: usize = 4;
/// With fewer rises than this, their spacing is not judged.
const RISES_WITH_A_SHAPE: u64 = 8;

/// What one site holds at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The program's work so far: launches and reads, or the calls of a watched function.
    pub work: u64,
    pub launches: u64,
    /// A second clock, which runs only while the site is active: the objects that it has made so far.
    pub created: u64,
    pub objects: u64,
    pub bytes: u64,
    /// The live objects of the same kind, from all sites.
    pub objects_of_kind: u64,
}

impl Sample {
    /// One figure that rises with either the number or the size of the objects.
    pub fn level(&self) -> u64 {
        self.objects.saturating_add(self.bytes)
    }
}

/// One step of the floor. Since `sample` was taken, the level has never been lower than it was then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloorStep {
    pub sample: Sample,
    /// How often the floor has risen up to here. This includes the steps that were forgotten.
    pub rises: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Staircase {
    pub steps: [FloorStep; MAX_STEPS],
    pub used: usize,
    /// The longest that any step lasted before it was given back, on the clock of `Sample::created`.
    pub longest_life: u64,
}

/// How far the site and the program have come when a staircase is judged.
#[derive(Clone, Copy, Debug)]
pub struct SiteProgress {
    pub created: u64,
    /// The work at which the site last made an object.
    pub last_active: u64,
    pub work: u64,
}

/// A stretch over which the floor rose steadily.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rise {
    pub from: FloorStep,
    pub to: FloorStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    /// It never rose, has stopped rising, or gives back what it takes.
    Level,
    /// It rose lately, but too few times to be told from set-up.
    Unclear,
    Rising(Rise),
}

impl Staircase {
    pub fn steps(&self) -> &[FloorStep] {
        &self.steps[..self.used.min(MAX_STEPS)]
    }

    /// Removes the steps above the sample's level, which have been given back, and adds a step if the level is new.
    pub fn add(&mut self, sample: Sample) {
        let standing = self.steps().partition_point(|step| step.sample.level() <= sample.level());
        let below = standing.checked_sub(1).map(|at| self.steps[at]);
        let fallen = self.steps().get(standing).copied();
        self.used = standing;
        if let Some(fallen) = fallen {
            self.longest_life = self.longest_life.max(sample.created.saturating_sub(fallen.sample.created));
        }
        if below.is_some_and(|below| below.sample.level() == sample.level()) {
            return;
        }
        let (rises, created) = (below.map_or(0, |below| below.rises + 1), sample.created);
        match fallen {
            // The new level has held ever since the lowest of the fallen steps began.
            Some(fallen) => {
                let sample = Sample { objects: sample.objects, bytes: sample.bytes, ..fallen.sample };
                self.push(FloorStep { sample, rises: rises.max(rises_up_to(sample.level(), below, fallen)) }, created);
            }
            None => self.push(FloorStep { sample, rises }, created),
        }
    }

    /// How many steps have clearly outlasted every one that was given back. A younger one may be part of a sawtooth.
    fn lasting(&self, created: u64) -> usize {
        let has_lasted = |step: &&FloorStep| created.saturating_sub(step.sample.created) / 2 >= self.longest_life;
        self.steps().iter().take_while(has_lasted).count()
    }

    /// `created` is the present time on the clock of `Sample::created`.
    fn push(&mut self, step: FloorStep, created: u64) {
        if self.used == MAX_STEPS {
            // Most young steps will be given back, so they must not crowd out the lasting ones. Some steps are never
            // forgotten: the last lasting and the first young one show where the floor is now, and the first two show
            // when it began to rise.
            let lasting = self.lasting(created);
            let candidates =
                if MAX_STEPS - lasting > MAX_YOUNG_STEPS { lasting + 1..MAX_STEPS - 1 } else { 2..lasting - 1 };
            let gap_without = |&at: &usize| self.steps[at + 1].sample.work.wrapping_sub(self.steps[at - 1].sample.work);
            let forgotten = candidates.min_by_key(gap_without).unwrap_or(2);
            self.steps.copy_within(forgotten + 1.., forgotten);
            self.used -= 1;
        }
        self.steps[self.used] = step;
        self.used += 1;
    }

    /// The trend is `Rising` only if the floor rose at least `least_rises` times.
    pub fn judge(&self, now: SiteProgress, least_rises: u64) -> Trend {
        let (lasting, young) = self.steps().split_at(self.lasting(now.created));
        let Some((&top, earlier)) = lasting.split_last() else { return Trend::Level };
        let judged_until = young.first().map_or(now.last_active, |step| step.sample.work);

        let mut trend = Trend::Level;
        for start in 0..earlier.len() {
            let (stretch, rise) = (&lasting[start..], Rise { from: lasting[start], to: top });
            // The last few rises of a cache that is nearly full would look steady if they were taken alone.
            if rise.steps() < top.rises / 4 {
                break;
            }
            if !rise.goes_on(judged_until, now) || is_a_transfer(stretch) {
                continue;
            }
            if rise.steps() >= least_rises && is_steady(stretch, judged_until) {
                return Trend::Rising(rise.without_slow_start(stretch));
            }
            if top.rises < least_rises {
                trend = Trend::Unclear;
            }
        }
        trend
    }
}

/// The rises up to `level`, when `fallen` has been partly given back. A step also stands for the forgotten rises
/// beneath it, so it keeps the same share of them as of its height.
fn rises_up_to(level: u64, below: Option<FloorStep>, fallen: FloorStep) -> u64 {
    let Some(below) = below else { return 0 };
    let above = |level: u64| level.saturating_sub(below.sample.level()) as f64;
    let share = above(level) / above(fallen.sample.level()).max(1.0);
    below.rises.saturating_add((fallen.rises.saturating_sub(below.rises) as f64 * share) as u64)
}

/// Whether the site only took over what other sites gave up, as when each input is replaced by its result.
fn is_a_transfer(stretch: &[FloorStep]) -> bool {
    let (first, last) = (stretch[0].sample, stretch[stretch.len() - 1].sample);
    let gained = last.objects.saturating_sub(first.objects);
    stretch.iter().all(|step| step.sample.objects_of_kind.abs_diff(first.objects_of_kind) < gained / 2)
}

/// Whether the rises are spread over the whole stretch, and are not dying away as those of a filling cache do.
fn is_steady(stretch: &[FloorStep], until: u64) -> bool {
    let (first, last) = (stretch[0], stretch[stretch.len() - 1]);
    let (start, end) = (first.sample.work as f64, until.max(last.sample.work) as f64);
    let all = last.rises.saturating_sub(first.rises);
    if all < RISES_WITH_A_SHAPE {
        return last.sample.work as f64 > (start + end) / 2.0;
    }
    let rises_until = |work: f64| -> f64 {
        let part = |pair: &[FloorStep]| {
            let (from, to) = (pair[0].sample.work as f64, pair[1].sample.work as f64);
            pair[1].rises.saturating_sub(pair[0].rises) as f64 * ((work - from) / (to - from).max(1.0)).clamp(0.0, 1.0)
        };
        stretch.windows(2).map(part).sum()
    };
    let marks = [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| rises_until(start + share * (end - start)));
    let is_spread = marks.windows(2).all(|quarter| quarter[1] - quarter[0] >= all as f64 / 12.0);
    is_spread && marks[4] - marks[2] >= marks[2] / 2.0
}

impl Rise {
    pub fn steps(&self) -> u64 {
        self.to.rises.saturating_sub(self.from.rises)
    }

    /// How much one field of the samples grew.
    pub fn gain(&self, field: impl Fn(&Sample) -> u64) -> u64 {
        field(&self.to.sample).saturating_sub(field(&self.from.sample))
    }

    /// Whether the next rise is not yet overdue, and the program has not moved on to other work.
    fn goes_on(&self, judged_until: u64, now: SiteProgress) -> bool {
        let (steps, span) = (self.steps().max(1) as f64, self.gain(|sample| sample.work) as f64);
        let gap = span / steps;
        let pause = judged_until.saturating_sub(self.to.sample.work) as f64;
        let is_overdue = pause >= if steps == 1.0 { gap } else { (2.0 * gap).max(span / 6.0) };
        // Much work after the last creation means that the objects were set-up, or are being used up. A little work
        // is just the end of the program.
        let afterwards = now.work.saturating_sub(now.last_active) as f64;
        !is_overdue && afterwards <= (3.0 * gap).max((span / 8.0).min(steps / 4.0))
    }

    /// Leaves out the wait for the first rise. It belongs to the time before the growth, and would lower the rate.
    fn without_slow_start(self, stretch: &[FloorStep]) -> Rise {
        let is_one_rise = stretch[1].rises == self.from.rises.wrapping_add(1);
        if is_one_rise && self.steps() >= RISES_WITH_A_SHAPE { Rise { from: stretch[1], ..self } } else { self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `level` gives the objects at each round. `afterwards` is the work that follows the last round.
    fn judged(rounds: u64, afterwards: u64, mut level: impl FnMut(u64) -> u64) -> Trend {
        let mut staircase = Staircase::default();
        for round in 0..rounds {
            let objects = level(round);
            let sample =
                Sample { work: round, launches: round, created: round, objects, bytes: 0, objects_of_kind: objects };
            staircase.add(sample);
        }
        staircase.judge(SiteProgress { created: rounds, last_active: rounds - 1, work: rounds + afterwards }, 16)
    }

    #[track_caller]
    fn assert_rate(trend: Trend, expected: f64) {
        let Trend::Rising(rise) = trend else { panic!("{trend:?}") };
        let rate = rise.gain(|sample| sample.objects) as f64 / rise.gain(|sample| sample.work) as f64;
        assert!((rate / expected - 1.0).abs() < 0.25, "{rate} for {expected}: {rise:?}");
    }

    /// Numbers below a limit, the same ones in every run.
    fn dice(seed: u64) -> impl FnMut(u64) -> u64 {
        let mut state = seed;
        move |limit| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) % limit
        }
    }

    #[test]
    fn leaks_are_found_with_their_rate() {
        assert_rate(judged(20, 0, |round| round), 1.0);
        assert_rate(judged(3_000_000, 0, |round| round), 1.0);
        assert_rate(judged(5000, 0, |round| round / 100), 0.01);
        assert_rate(judged(100_000, 0, |round| round.saturating_sub(99_900)), 1.0);
        assert_rate(judged(20_000, 0, |round| round % 64 + round / 200), 0.005);
        assert_rate(judged(6000, 0, |round| round.min(64) + round / 100), 0.01);
        assert_rate(judged(1000, 20, |round| round), 1.0);
        // An early spike is higher than the leak ever gets.
        assert_rate(judged(2000, 0, |round| if round < 100 { 50 * round } else { round }), 1.0);
    }

    #[test]
    fn a_leak_at_random_moments_is_nearly_always_found() {
        let is_found = |&seed: &u64| {
            let (mut roll, mut leaked) = (dice(seed), 0);
            let level = |_| {
                leaked += u64::from(roll(100) == 0);
                leaked + roll(4) * roll(50)
            };
            matches!(judged(6000, 0, level), Trend::Rising(_))
        };
        assert!((0..100).filter(is_found).count() >= 97);
    }

    #[test]
    fn healthy_shapes_are_level_wherever_the_run_ends() {
        for rounds in 130..700 {
            assert_eq!(judged(rounds, 0, |round| round.min(64)), Trend::Level, "a full cache after {rounds}");
            assert_eq!(judged(rounds, 0, |round| round % 64), Trend::Level, "a sawtooth after {rounds}");
            assert_eq!(judged(rounds, 0, |round| round.min(30) + round % 50), Trend::Level, "both after {rounds}");
        }
        assert_eq!(judged(400, 400, |round| round), Trend::Level, "set-up, and then its use");
        assert_eq!(judged(400, 0, |round| round.min(400 - round)), Trend::Level, "worked off");
    }

    #[test]
    fn a_cache_that_fills_at_random_is_level() {
        for seed in 0..100 {
            let (mut roll, mut keys) = (dice(seed), std::collections::HashSet::new());
            let level = |_| {
                keys.insert(roll(200));
                keys.len() as u64
            };
            assert_eq!(judged(1000, 0, level), Trend::Level, "seed {seed}");
        }
    }

    #[test]
    fn a_few_rises_are_unclear_until_they_stop() {
        assert_eq!(judged(9, 0, |round| round), Trend::Unclear);
        assert_eq!(judged(9, 50, |round| round), Trend::Level);
    }
}
