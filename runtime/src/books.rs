//! Attributes the changes in a device's figure. It reads nothing itself, so its rules can be tested on made-up figures.
//!
//! The time between two readings is a *window*. What the program's own memory explains of a window's change comes off first.
//! The rest goes to the window's one suspect, if it has one, and otherwise stays unexplained.

use std::collections::BTreeMap;

use clmem_ledger::{Cause, Holding, Payer};

pub const BLOCK_BYTES: i64 = Holding::BLOCK_BYTES.cast_signed();

/// A stream-ordered pool grows in steps of this size.
const POOL_GRANULE_BYTES: i64 = 32 << 20;

/// What has to be looked up about a site.
pub trait SiteFacts {
    fn live_objects(&self, site: u32) -> u64;
    fn is_stream_ordered(&self, site: u32) -> bool;
}

/// The one rare call, or run of equal calls, in a window.
#[derive(Clone, Copy)]
pub struct Suspect {
    pub payer: Payer,
    /// More than this is not its doing.
    pub most_bytes: i64,
}

#[derive(Clone, Copy, Default)]
struct Charge {
    bytes: i64,
    /// How many objects of the payer's owner were alive, or `None` if the memory does not go with those.
    owners: Option<u64>,
    /// The part of `bytes` whose owners have gone, while the driver has kept the block for others.
    left_over: i64,
}

#[derive(Default)]
pub struct Books {
    pub figure: u64,
    /// Other processes, or rare calls, may have changed the figure in this window.
    pub has_other_causes: bool,
    pub holdings: BTreeMap<u32, Holding>,
    charges: BTreeMap<Payer, Charge>,
    /// The charge of the last window.
    latest: Option<(Payer, i64)>,
}

fn signed(bytes: u64) -> i64 {
    bytes.min(1 << 60).cast_signed()
}

fn on_device(holdings: &BTreeMap<u32, Holding>) -> i64 {
    signed(holdings.values().map(Holding::touched_bytes).fold(0, u64::saturating_add))
}

impl Books {
    /// Ends a window. `holdings` is `None` if they are as before. `suspect` is asked only if something is left to explain.
    pub fn settle(
        &mut self,
        figure: u64,
        holdings: Option<BTreeMap<u32, Holding>>,
        sites: &impl SiteFacts,
        suspect: impl FnOnce() -> Option<Suspect>,
    ) {
        let mut rest = signed(figure) - signed(std::mem::replace(&mut self.figure, figure));
        let latest = self.latest.take();
        let gone = self.drop_what_has_gone(sites);
        rest += gone.iter().map(|it| it.1).sum::<i64>();
        if let Some(now) = holdings {
            let before = std::mem::replace(&mut self.holdings, now);
            rest = self.explain_by_memory(rest, &before, sites);
            // Another thread's allocation was in the driver during the last window, and has reached the ledger only now.
            if let Some((payer, bytes)) = latest.filter(|_| on_device(&self.holdings) > on_device(&before)) {
                rest += self.take(|it| *it == payer, bytes.min(-rest));
            }
        }
        // Only a pool gives memory back unasked.
        rest += self.take(|it| it.cause == Cause::Pool, -rest);
        for charge in self.charges.values_mut() {
            let part = (-rest).clamp(0, charge.left_over.min(charge.bytes).max(0));
            (charge.bytes, charge.left_over, rest) = (charge.bytes - part, charge.left_over - part, rest + part);
        }
        for (payer, bytes) in gone.into_iter().filter(|it| it.1 <= BLOCK_BYTES) {
            let charge = self.charges.entry(payer).or_default();
            let kept = rest.clamp(0, bytes.min(BLOCK_BYTES - charge.left_over));
            (charge.bytes, charge.left_over, rest) = (charge.bytes + kept, charge.left_over + kept, rest - kept);
        }
        if let Some(Suspect { payer, most_bytes }) = (rest > 0).then(suspect).flatten() {
            let charge = self.charges.entry(payer).or_default();
            charge.bytes += rest.min(most_bytes);
            charge.owners = Some(sites.live_objects(payer.owner));
            self.latest = Some((payer, rest.min(most_bytes)));
        }
        self.charges.retain(|_, charge| charge.bytes > 0);
    }

    /// What the last window's suspect was charged.
    pub fn latest_charge(&self) -> i64 {
        self.latest.map_or(0, |(_, bytes)| bytes)
    }

    /// A charge shrinks with the number of its owners. Returns by how much the figure should have fallen for each.
    fn drop_what_has_gone(&mut self, sites: &impl SiteFacts) -> Vec<(Payer, i64)> {
        let shrink = |(payer, charge): (&Payer, &mut Charge)| {
            let (before, now) = (charge.owners?, sites.live_objects(payer.owner));
            charge.owners = Some(now);
            let owned = (charge.bytes - charge.left_over).max(0);
            let gone = i128::from(owned) * i128::from(before.saturating_sub(now)) / i128::from(before.max(1));
            charge.bytes -= gone as i64;
            (gone > 0).then_some((*payer, gone as i64))
        };
        self.charges.iter_mut().filter_map(shrink).collect()
    }

    /// Returns what is left of the `change` once the program's own memory, its rounding and the pools have had their part.
    fn explain_by_memory(&mut self, change: i64, before: &BTreeMap<u32, Holding>, sites: &impl SiteFacts) -> i64 {
        let mut rest = change - (on_device(&self.holdings) - on_device(before));
        let of = |holdings: &BTreeMap<u32, Holding>, site: &u32| holdings.get(site).copied().unwrap_or_default();
        let changed = before.keys().chain(self.holdings.keys()).filter(|it| of(before, it) != of(&self.holdings, it));
        let gains: BTreeMap<u32, u64> =
            changed.map(|it| (*it, of(&self.holdings, it).touched.saturating_sub(of(before, it).touched))).collect();
        if let Some(&site) = gains.keys().rfind(|&&site| sites.is_stream_ordered(site)) {
            let in_order = gains.keys().filter(|&&site| sites.is_stream_ordered(site));
            let freed: i64 =
                in_order.map(|it| signed(of(before, it).bytes) - signed(of(&self.holdings, it).bytes)).sum();
            let most = if self.has_other_causes { freed.max(freed.rem_euclid(POOL_GRANULE_BYTES)) } else { i64::MAX };
            self.charges.entry(Payer::new(Cause::Pool, site)).or_default().bytes += rest.clamp(0, most);
            return rest - rest.clamp(0, most);
        }
        let most = BLOCK_BYTES.saturating_mul(signed(gains.values().sum()));
        // A window often ends with the first object from the next line.
        let mut many = gains.iter().filter(|(_, count)| **count > 1);
        let site = match (many.next(), many.next()) {
            (Some((&site, _)), None) => Some(site),
            (None, _) => gains.iter().rfind(|(_, count)| **count == 1).map(|(&site, _)| site),
            _ => None,
        };
        let charge = self.charges.entry(Payer::new(Cause::Rounding, site.unwrap_or(0))).or_default();
        let slack = |site| of(&self.holdings, site).slack_bytes.saturating_sub(of(before, site).slack_bytes);
        // Small objects share blocks, so together they leave only one partly empty, however many windows they come in.
        let is_small = |(site, count): (&u32, &u64)| {
            let gain = of(&self.holdings, site).touched_bytes().saturating_sub(of(before, site).touched_bytes());
            gain < count.saturating_mul(Holding::BLOCK_BYTES / 2)
        };
        let shared = if gains.iter().any(is_small) { BLOCK_BYTES } else { 0 };
        let in_all = signed(self.holdings.values().map(|it| it.slack_bytes).sum()) + BLOCK_BYTES;
        let rounding = rest.min(signed(gains.keys().map(slack).sum()) + shared).min(in_all - charge.bytes).max(0);
        charge.bytes += rounding;
        charge.owners = site.map(|site| sites.live_objects(site));
        rest -= rounding;
        // A small object fills part of a block that is there already, and freeing the last one gives the block back.
        let is_rounding = |it: &Payer| it.cause == Cause::Rounding && (it.site == 0 || most > 0);
        rest + self.take(is_rounding, (-rest).min(if most > 0 { most } else { i64::MAX }))
    }

    /// Takes up to `bytes` off some charges, and returns how much that was.
    fn take(&mut self, is_meant: impl Fn(&Payer) -> bool, bytes: i64) -> i64 {
        let mut left = bytes.max(0);
        for (_, charge) in self.charges.iter_mut().rev().filter(|(payer, _)| is_meant(payer)) {
            let part = left.min(charge.bytes);
            (charge.bytes, left) = (charge.bytes - part, left - part);
        }
        bytes.max(0) - left
    }

    /// Takes what is unexplained out of the figure, and returns it.
    pub fn write_off(&mut self) -> i64 {
        let unexplained = self.rows().pop().filter(|(payer, _)| payer.cause == Cause::Unexplained).map_or(0, |it| it.1);
        self.figure = self.figure.saturating_add_signed(-unexplained);
        unexplained
    }

    /// They add up to the figure.
    pub fn rows(&self) -> Vec<(Payer, i64)> {
        let of_memory = self.holdings.iter().flat_map(|(&site, it)| {
            [(Cause::Requested, signed(it.bytes)), (Cause::Untouched, -signed(it.untouched_bytes))]
                .map(|(cause, bytes)| (Payer::new(cause, site), bytes))
        });
        let mut rows =
            Vec::from_iter(of_memory.chain(self.charges.iter().map(|(&payer, charge)| (payer, charge.bytes))));
        let explained = rows.iter().map(|(_, bytes)| *bytes).fold(0, i64::saturating_add);
        rows.push((Payer::new(Cause::Unexplained, 0), signed(self.figure).saturating_sub(explained)));
        rows.retain(|(_, bytes)| *bytes != 0);
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const ASYNC: u32 = 9;

    /// Each site's live objects.
    impl SiteFacts for BTreeMap<u32, u64> {
        fn live_objects(&self, site: u32) -> u64 {
            self.get(&site).copied().unwrap_or(0)
        }

        fn is_stream_ordered(&self, site: u32) -> bool {
            site == ASYNC
        }
    }

    /// `memory` has each site, its objects, their MiB, and how many of those are untouched. Returns the rows in MiB.
    fn window(
        books: &mut Books,
        figure: u64,
        memory: &[(u32, u64, u64, u64)],
        others: &[(u32, u64)],
        suspect: Option<(Cause, u32)>,
    ) -> Vec<(Cause, u32, i64)> {
        let holding = |&(site, count, bytes, untouched): &(u32, u64, u64, u64)| {
            let touched = if untouched == 0 { count } else { 0 };
            (
                site,
                Holding {
                    bytes: bytes * MIB,
                    untouched_bytes: untouched * MIB,
                    touched,
                    slack_bytes: (2 * touched).saturating_sub(bytes) * MIB,
                },
            )
        };
        let live: BTreeMap<_, _> = memory.iter().map(|it| (it.0, it.1)).chain(others.iter().copied()).collect();
        let suspect = suspect.map(|(cause, site)| Suspect { payer: Payer::new(cause, site), most_bytes: i64::MAX });
        books.settle(figure * MIB, Some(memory.iter().map(holding).collect()), &live, || suspect);
        books.rows().into_iter().map(|(payer, bytes)| (payer.cause, payer.site, bytes >> 20)).collect()
    }

    #[test]
    fn a_charge_goes_with_its_owners_and_what_stays_is_unexplained() {
        let books = &mut Books::default();
        window(books, 500, &[], &[(1, 1)], Some((Cause::Context, 1)));
        assert_eq!(window(books, 1000, &[], &[(1, 2)], Some((Cause::Context, 1))), [(Cause::Context, 1, 1000)]);
        assert_eq!(window(books, 520, &[], &[(1, 1)], None), [(Cause::Context, 1, 500), (Cause::Unexplained, 0, 20)]);
    }

    #[test]
    fn a_block_that_a_temporary_began_stays_its_lines_until_the_figure_falls() {
        let books = &mut Books::default();
        window(books, 2, &[], &[(1, 1)], Some((Cause::Module, 1)));
        assert_eq!(window(books, 2, &[], &[], None), [(Cause::Module, 1, 2)]);
        assert_eq!(window(books, 0, &[], &[], None), []);
    }

    #[test]
    fn a_fall_takes_only_the_block_that_was_left_over() {
        let books = &mut Books::default();
        window(books, 200, &[], &[(1, 100)], Some((Cause::Stream, 1)));
        window(books, 200, &[], &[(1, 99)], None);
        window(books, 500, &[], &[(1, 99)], None);
        assert_eq!(window(books, 200, &[], &[(1, 99)], None), [(Cause::Stream, 1, 198), (Cause::Unexplained, 0, 2)]);
    }

    #[test]
    fn a_plain_allocation_does_not_hide_what_a_pool_keeps() {
        let books = &mut Books { has_other_causes: true, ..Books::default() };
        window(books, 1024, &[(ASYNC, 1, 1024, 0)], &[], None);
        assert_eq!(window(books, 2048, &[(2, 1, 1024, 0)], &[], None)[1], (Cause::Pool, ASYNC, 1024));
    }

    #[test]
    fn a_first_use_is_not_the_kernels_doing() {
        let books = &mut Books::default();
        assert_eq!(
            window(books, 0, &[(2, 10, 11, 11)], &[], None),
            [(Cause::Requested, 2, 11), (Cause::Untouched, 2, -11)]
        );
        let rows = window(books, 20, &[(2, 10, 11, 0)], &[], Some((Cause::Kernel, 3)));
        assert_eq!(rows, [(Cause::Requested, 2, 11), (Cause::Rounding, 2, 9)]);
        assert_eq!(window(books, 0, &[], &[], None), []);
    }

    #[test]
    fn rounding_explains_no_more_than_the_rest_of_each_objects_block() {
        let rows = window(&mut Books::default(), 100, &[(2, 1, 1, 0)], &[], None);
        assert_eq!(rows, [(Cause::Requested, 2, 1), (Cause::Rounding, 2, 1), (Cause::Unexplained, 0, 98)]);
    }

    #[test]
    fn small_objects_do_not_explain_a_block_in_each_window() {
        let books = &mut Books::default();
        for count in 1..=100 {
            let holding = Holding { bytes: count << 10, touched: count, slack_bytes: count << 10, untouched_bytes: 0 };
            books.settle(count * 2 * MIB, Some([(2, holding)].into()), &BTreeMap::from([(2, count)]), || None);
        }
        let rows: Vec<_> = books.rows().into_iter().map(|(payer, bytes)| (payer.cause, bytes >> 20)).collect();
        assert_eq!(rows, [(Cause::Requested, 0), (Cause::Rounding, 2), (Cause::Unexplained, 197)]);
    }

    #[test]
    fn a_pool_keeps_what_is_freed_until_the_figure_falls() {
        let books = &mut Books::default();
        window(books, 64, &[(ASYNC, 1, 40, 0)], &[], None);
        assert_eq!(window(books, 64, &[], &[], None), [(Cause::Pool, ASYNC, 64)]);
        assert_eq!(window(books, 0, &[], &[], None), []);
    }

    #[test]
    fn a_pool_does_not_explain_what_other_causes_may_have_added() {
        let books = &mut Books { has_other_causes: true, ..Books::default() };
        let rows = window(books, 3000, &[(ASYNC, 1, 40, 0)], &[], None);
        assert_eq!(rows[1..], [(Cause::Pool, ASYNC, 24), (Cause::Unexplained, 0, 2936)]);
    }

    #[test]
    fn another_threads_allocation_is_taken_back_from_the_suspect() {
        let books = &mut Books::default();
        window(books, 1026, &[], &[(1, 1)], Some((Cause::Stream, 1)));
        let rows = window(books, 1026, &[(2, 1, 1024, 0)], &[(1, 1)], None);
        assert_eq!(rows, [(Cause::Requested, 2, 1024), (Cause::Stream, 1, 2)]);
    }
}
