//! A report can be made of any ledger, however its process has damaged it.

use clmem_ledger::Kind::{Buffer, Context, Event, Image, Kernel, Program, Queue};
use clmem_ledger::{Creation, Holder, Key, Ledger, Moment};
use clmem_report::symbols::Symbols;
use clmem_report::{Ending, assemble};
use memmap2::MmapMut;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

/// Makes a context with objects of several kinds, from the handle `first` on, and releases some of them.
fn use_a_context(ledger: &Ledger, first: u64) {
    let objects = [(Context, 0), (Queue, 0), (Event, 1), (Buffer, 0), (Image, 3), (Program, 0), (Kernel, 5)];
    let time = |at: usize| first + 64 * at as u64;
    let handle = |at: usize| Key::opencl(time(at));
    let scope = ledger.enter_scope(0, "scope", "").unwrap();
    for (at, (kind, parent)) in objects.into_iter().enumerate() {
        let parent = (kind != Context).then(|| (objects[parent].0, time(parent)));
        let (site, bytes) = (ledger.site(&[0, at as u64]), if kind == Buffer { first } else { 0 });
        let creation = Creation { bytes, site, scope, ..Creation::new(kind, handle(at), parent) };
        ledger.create(&creation, Moment { now: time(at), ..Moment::default() });
    }
    ledger.leave_scope(scope, first, time(7));
    for at in [0, 1, 3, 6] {
        ledger.release(objects[at].0, handle(at), Holder::Program, 0, || time(7));
    }
}

/// Overwrites random bytes among the words that `memory` uses, and makes a report each time.
fn report_after_damage(memory: &mut [u8]) {
    let words = memory.chunks(8).enumerate().filter(|(_, word)| *word != [0; 8]);
    let written: Vec<usize> = words.flat_map(|(at, _)| 8 * at..8 * at + 8).collect();
    let original: Vec<u8> = written.iter().map(|&at| memory[at]).collect();
    let memory = std::cell::RefCell::new(memory);
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(300) };
    let damage = prop::collection::vec((any::<Index>(), any::<u8>()), 1..60);
    let outcome = TestRunner::new(config).run(&damage, |damage| {
        let mut memory = memory.borrow_mut();
        written.iter().zip(&original).for_each(|(&at, &byte)| memory[at] = byte);
        damage.iter().for_each(|(place, value)| memory[*place.get(&written)] = *value);
        if let Ok(ledger) = Ledger::open(&mut memory) {
            let report = assemble(&ledger, ledger.snapshot_unlocked(), &mut Symbols::default(), Ending::Gone, 1.0);
            prop_assert!(report.to_text().starts_with("clmem: "));
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_damaged_ledger_is_reported_without_a_panic() {
    let mut memory = MmapMut::map_anon(Ledger::size_for(256)).unwrap();
    let ledger = Ledger::start(&mut memory).unwrap();
    (1..8).for_each(|round| use_a_context(&ledger, round * 1024));
    report_after_damage(&mut memory);
}

#[test]
fn a_damaged_journal_is_reported_without_a_panic() {
    let mut memory = MmapMut::map_anon(Ledger::size_for(256)).unwrap();
    let ledger = Ledger::start(&mut memory).unwrap();
    use_a_context(&ledger, 1024);
    // The first objects from a site are followed, and those are not released in this way.
    (64..100).for_each(|handle| {
        ledger.create(&Creation::new(Buffer, Key::opencl(handle), Some((Context, 1024))), Moment::default());
    });
    // A last release reads the clock while it holds its lock, so calls made from there have to wait in the journal.
    let once = std::sync::Once::new();
    ledger.try_release(Buffer, Key::opencl(99), || {
        once.call_once(|| (2..5).for_each(|round| use_a_context(&ledger, round * 1024)));
        0
    });
    assert_eq!(ledger.snapshot_unlocked().notes.len(), 1, "a note tells of the journal");
    report_after_damage(&mut memory);
}
