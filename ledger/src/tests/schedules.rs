//! The locks, the index, the journal and the names under shuttle's random schedules.
//!
//! Shuttle's own atomics cannot lie in shared memory. It treats them all as sequentially consistent, so giving it the
//! chance to switch threads before each access to a real atomic explores the same schedules.

use std::time::Duration;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner};

use super::*;
use crate::Counts;
use crate::Kind::{Buffer, Context, Event, Queue};
use crate::storage::{Eviction, NameTable, Uncarved, Word};

const SCHEDULES: usize = 1500;

/// One scheduler switches all the time. The other switches seldom, and so keeps a thread waiting for long.
fn explore(scenario: fn()) {
    let mut config = Config::new();
    (config.max_steps, config.stack_size) = (MaxSteps::FailAfter(200_000), 1 << 18);
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(scenario);
    Runner::new(PctScheduler::new_from_seed(1, 6, SCHEDULES), config).run(scenario);
}

fn together(threads: &[&(dyn Fn() + Sync)]) {
    // Shuttle runs all of its threads on this one, and ignores the length of a sleep.
    let switch = || shuttle::thread::sleep(Duration::ZERO);
    scheduled(switch, || shuttle::thread::scope(|scope| threads.iter().for_each(|thread| _ = scope.spawn(thread))));
}

#[test]
fn the_index_finds_a_live_handle_while_its_neighbours_are_recycled() {
    explore(|| {
        let mut memory = memory(1024);
        let ledger = Ledger::start(&mut memory).unwrap();
        ledger.header.quarantine.set(0);
        let (first, second, lasting) = (Caller::join(&ledger), Caller::join(&ledger), handle(0, 0));
        first.create(Buffer, lasting, None, 0);
        let index = ledger.find(Key::opencl(lasting));
        for (caller, number) in [(first, 1), (second, 2)] {
            caller.create(Buffer, handle(0, number), None, 0);
            caller.release(Buffer, handle(0, number));
        }
        // With no free record left, each creation moves a dead one from one chain to the other.
        ledger.shards[..2].iter().for_each(|shard| shard.free_head.set(0));
        let churn = |caller: Caller, number: u64| {
            for bucket in [1, 0, 1] {
                caller.create(Buffer, handle(bucket, number), None, 0);
                caller.release(Buffer, handle(bucket, number));
            }
        };
        let look = || (0..60).for_each(|_| assert_eq!(ledger.find(Key::opencl(lasting)), index));
        together(&[&|| churn(first, 3), &|| churn(second, 4), &look]);
        assert_eq!((ledger.stats().live.buffer, ledger.stats().created.buffer), (1, 9));
    });
}

#[test]
fn a_context_dies_once_with_its_last_member() {
    explore(|| {
        let mut memory = memory(1024);
        let ledger = Ledger::start(&mut memory).unwrap();
        let [first, second, third] = [(); 3].map(|()| Caller::join(&ledger));
        let [context, queue, event, buffer] = [0, 1, 2, 3].map(|bucket| handle(bucket, 0));
        first.create(Context, context, None, 0);
        first.create(Queue, queue, Some((Context, context)), 0);
        second.create(Event, event, Some((Queue, queue)), 0);
        third.create(Buffer, buffer, Some((Context, context)), 8);
        let release_parents = || {
            first.release(Queue, queue);
            first.release(Context, context);
        };
        together(&[&release_parents, &|| second.release(Event, event), &|| third.release(Buffer, buffer)]);
        assert_eq!((ledger.stats().live, ledger.stats().live_bytes), (Counts::default(), 0));
    });
}

#[test]
fn shared_references_and_the_peak_stay_exact() {
    explore(|| {
        let mut memory = memory(1024);
        let ledger = Ledger::start(&mut memory).unwrap();
        let (first, second) = (Caller::join(&ledger), Caller::join(&ledger));
        let (context, shared) = (handle(0, 0), handle(1, 0));
        first.create(Context, context, None, 0);
        first.create(Buffer, shared, Some((Context, context)), 1);
        let work = |caller: Caller, own: u64| {
            for bytes in [10, 100] {
                assert!(caller.retain(Buffer, shared));
                caller.create(Buffer, own, Some((Context, context)), bytes);
                assert_eq!(caller.references(Buffer, own).map(|count| count >= 1), Some(true));
                if bytes == 10 {
                    caller.release(Buffer, own);
                    caller.release(Buffer, shared);
                }
            }
        };
        together(&[&|| work(first, handle(2, 0)), &|| work(first, handle(2, 1)), &|| work(second, handle(3, 0))]);
        assert_eq!(first.references(Buffer, shared), Some(4));
        let stats = ledger.stats();
        assert_eq!((stats.live_bytes, stats.peak_bytes, stats.live.buffer, stats.created.buffer), (301, 301, 4, 7));
    });
}

#[test]
fn a_name_in_use_is_never_given_to_another() {
    explore(|| {
        let mut memory = MmapMut::map_anon(4096).unwrap();
        let mut block = Uncarved(&mut memory);
        let names = NameTable::carve(&mut block, 4, 4, 32).unwrap();
        let texts = block.take::<Word>(4).unwrap();
        let name_each = |keys: [u64; 4]| {
            for key in keys {
                let Some(number) = names.acquire(key, |_| Eviction::Allowed, |slot| texts[slot].set(key)) else {
                    continue;
                };
                assert_eq!(texts[names.slot_of(number)].get(), key);
                assert!(names.is_current(number));
                names.release(number);
                let text = texts[names.slot_of(number)].get();
                assert!(text == key || !names.is_current(number));
            }
        };
        together(&[&|| name_each([1, 2, 3, 4]), &|| name_each([1, 5, 6, 2]), &|| name_each([7, 8, 1, 9])]);
        let unused = (20..24).filter_map(|key| names.acquire(key, |_| Eviction::Allowed, |_| ()));
        assert_eq!(unused.count(), 4);
    });
}
