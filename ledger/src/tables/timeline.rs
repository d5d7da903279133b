//! Memory over time, in a fixed number of points. When they run out, neighbours are merged and keep the higher peak.
//!
//! There is no timer. A point is closed by the first change after its interval, so an idle program costs nothing.

use crate::data::{Kind, TimelinePoint};
use crate::storage::{Attempt, HeldShards, Ledger, POINT_SITES, POINTS, SITE_GAUGES, SITES, TOTAL_GAUGE};

/// A word of a point has a site's number in this many low bits, and its bytes above them.
const SITE_BITS: u32 = SITES.ilog2();
/// Reading a site's cell takes a few nanoseconds. Waiting this long for each keeps that below a 500th of the run.
const MICROS_FOR_A_CELL: u64 = 4;

impl Ledger<'_> {
    #[inline(always)]
    pub(crate) fn point_is_due(&self, now: u64) -> bool {
        now >= self.header.next_sample.get()
    }

    #[inline(always)]
    pub(crate) fn add_point_if_due(&self, now: u64, held: &HeldShards) -> Attempt {
        if self.point_is_due(now) {
            held.require_all()?;
            self.add_point(now);
        }
        Ok(())
    }

    /// The caller holds every shard.
    pub(crate) fn add_point(&self, now: u64) {
        let header = self.header;
        if header.points_used.get() as usize == POINTS {
            for merged in 0..POINTS / 2 {
                let pair = [2 * merged, 2 * merged + 1].map(|at| &self.points[at]);
                let ([first, second], sites) = (pair.map(|it| it.figures.read()), pair.map(|it| it.sites.read()));
                self.points[merged].sites.write(sites[usize::from(sites[1][0] != 0)]);
                let [peak, figure] = [2, 4].map(|at| first[at].max(second[at]));
                self.points[merged].figures.write([first[0], second[1], peak, second[3], figure]);
            }
            header.points_used.set(POINTS as u32 / 2);
            // The interval grows with the length of the run, so that old and new points stay about equally dense.
            header.sample_interval.set(header.sample_interval.get().max(now / (POINTS as u64 / 2)));
        }
        let (point, has_time) = (&self.points[header.points_used.get() as usize], now >= header.next_site_sample.get());
        point.figures.write(self.open_point());
        point.sites.write(if has_time { self.largest_sites() } else { [0; _] });
        if has_time {
            let cells = self.sites.ids().len() * self.active_shards().len();
            header.next_site_sample.set(now.saturating_add(MICROS_FOR_A_CELL * cells as u64));
        }
        header.points_used.set(header.points_used.get() + 1);
        header.highest_figure.set(0);
        for shard in self.active_shards() {
            self.shards[shard].high.set(self.cell(shard, TOTAL_GAUGE).bytes.get());
        }
        header.sample_start.set(now.max(header.sample_start.get()));
        header.next_sample.set(header.sample_start.get().saturating_add(header.sample_interval.get()));
    }

    fn open_point(&self) -> [u64; 5] {
        // The shards may have reached their highs at different times, so with several shards the sum is an upper bound.
        let highs = self.each_shard().fold(0, |sum: u64, shard| sum.saturating_add(shard.high.get()));
        let high = highs.min(self.peaks[TOTAL_GAUGE].get());
        let contexts = self.counts(|kind| &kind.live)[Kind::Context];
        [self.header.sample_start.get(), self.live_bytes(TOTAL_GAUGE), high, contexts, self.header.highest_figure.get()]
    }

    /// The largest comes first. This allocates nothing.
    fn largest_sites(&self) -> [u64; POINT_SITES] {
        let mut largest = [0; POINT_SITES];
        for site in self.sites.ids().map(|site| site as usize % SITES) {
            let bytes = self.live_bytes(SITE_GAUGES + site).min(u64::MAX >> SITE_BITS);
            let word = bytes << SITE_BITS | site as u64;
            if bytes > 0 && word > largest[POINT_SITES - 1] {
                let at = largest.partition_point(|&other| other > word);
                largest.copy_within(at..POINT_SITES - 1, at + 1);
                largest[at] = word;
            }
        }
        largest
    }

    /// For each point of the timeline, the largest sites at its end and their bytes. It is empty if there was no time to look.
    pub(crate) fn timeline_sites(&self) -> Vec<Vec<(u32, u64)>> {
        let closed = self.points.iter().take(self.header.points_used.get() as usize).map(|it| it.sites.read());
        let unpack = |word: u64| (word != 0).then_some((word as u32 % SITES as u32, word >> SITE_BITS));
        closed.chain([self.largest_sites()]).map(|words| words.into_iter().map_while(unpack).collect()).collect()
    }

    /// The closed points that began at this microsecond or later, and the open one.
    pub(crate) fn timeline(&self, start: u64) -> Vec<TimelinePoint> {
        let used = &self.points[..self.points.len().min(self.header.points_used.get() as usize)];
        let closed = used[used.partition_point(|it| it.figures.read()[0] < start)..].iter().map(|it| it.figures.read());
        let point = |[time, live_bytes, peak_bytes, contexts, card_bytes]: [u64; 5]| TimelinePoint {
            seconds: time as f64 / 1e6,
            live_bytes,
            peak_bytes,
            contexts,
            card_bytes,
        };
        closed.chain([self.open_point()]).map(point).collect()
    }
}
