//! Arithmetic that cannot overflow. Figures may come from a damaged ledger or file, and must not cause a panic.

pub trait SaturatingSum: Iterator<Item = u64> + Sized {
    fn saturating_sum(self) -> u64 {
        self.fold(0, u64::saturating_add)
    }
}

impl<I: Iterator<Item = u64>> SaturatingSum for I {}

pub fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// Keeps the first `most` rows, and returns how many it dropped.
pub fn truncate<T>(rows: &mut Vec<T>, most: usize) -> u64 {
    let extra = rows.len().saturating_sub(most);
    rows.truncate(most);
    extra as u64
}
