//! Adding up and grouping. Sums saturate, because figures may come from a damaged ledger or file, and must not cause a
//! panic. Groups are sorted by key, unlike those of `itertools`, so that a report reads the same on every run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub trait SaturatingSum: Iterator<Item = u64> + Sized {
    fn saturating_sum(self) -> u64 {
        self.fold(0, u64::saturating_add)
    }
}

impl<I: Iterator<Item = u64>> SaturatingSum for I {}

pub fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// Gathers the values that have the same key, in the order in which they come.
pub fn group_by_key<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups: BTreeMap<K, Vec<V>> = BTreeMap::new();
    pairs.into_iter().for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

/// Keeps the first of each value.
pub fn distinct(values: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut seen = BTreeSet::new();
    values.into_iter().filter(|&value| seen.insert(value)).collect()
}

pub fn sum_by_key<K: Ord>(pairs: impl IntoIterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    pairs.into_iter().for_each(|(key, value)| add(sums.entry(key).or_default(), value));
    sums
}

/// The sum for each key, from the largest down. Sums of zero are left out.
pub fn largest_sums<K: Ord>(pairs: impl IntoIterator<Item = (K, u64)>) -> std::vec::IntoIter<(K, u64)> {
    let mut sums: Vec<_> = sum_by_key(pairs).into_iter().filter(|&(_, sum)| sum > 0).collect();
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    sums.into_iter()
}

/// Keeps the first `most` rows, and returns how many it dropped.
pub fn truncate<T>(rows: &mut Vec<T>, most: usize) -> u64 {
    let extra = rows.len().saturating_sub(most);
    rows.truncate(most);
    extra as u64
}
