//! A map from ranges that do not overlap. The crates for this merge or split neighbours, and an allocation must stay whole.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each range's end and value, by its start.
pub struct RangeMap<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        RangeMap(BTreeMap::new())
    }
}

impl<T> RangeMap<T> {
    /// The caller has made sure that the range overlaps no other.
    pub fn insert(&mut self, range: Range<u64>, value: T) {
        self.0.insert(range.start, (range.end, value));
    }

    pub fn remove(&mut self, start: u64) -> Option<T> {
        Some(self.0.remove(&start)?.1)
    }

    /// The ranges that share an address with `range`, from the last to the first.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &T)> {
        let below_end = self.0.range(..range.end).rev().map(|(&start, (end, value))| (start..*end, value));
        below_end.take_while(move |(other, _)| other.end > range.start)
    }

    pub fn at(&self, address: u64) -> Option<(Range<u64>, &T)> {
        self.overlapping(address..address.saturating_add(1)).next()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_stay_apart_and_ends_are_outside() {
        let mut map = RangeMap::default();
        [(10..20, 'a'), (20..30, 'b'), (40..50, 'c')].into_iter().for_each(|(range, it)| map.insert(range, it));
        let at = |address| map.at(address).map(|(_, &it)| it);
        assert_eq!([9, 10, 19, 20, 30, u64::MAX].map(at), [None, Some('a'), Some('a'), Some('b'), None, None]);
        assert_eq!(map.overlapping(19..41).map(|(_, it)| it).collect::<String>(), "cba");
        assert_eq!(map.overlapping(30..40).count(), 0);
    }
}
