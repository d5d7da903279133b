//! What happens when records run out, move between threads or are recycled.

use clmem_ledger::{Counts, Creation, Holder, Key, Kind, Ledger, Marks, Moment, Release};
use memmap2::MmapMut;

fn memory(capacity: usize) -> MmapMut {
    MmapMut::map_anon(Ledger::size_for(capacity)).unwrap()
}

fn buffer(ledger: &Ledger, handle: u64, bytes: u64, now: u64) {
    ledger.create(
        &Creation { bytes, ..Creation::new(Kind::Buffer, Key::opencl(handle), None) },
        Moment { shard: 0, now },
    );
}

#[test]
fn the_timeline_stays_small_and_keeps_a_brief_peak() {
    let mut memory = memory(4096);
    let ledger = Ledger::start(&mut memory).unwrap();
    // Ever new addresses, so this also shows that dead records are recycled.
    for step in 1..=500_000 {
        buffer(&ledger, step * 64, if step == 1234 { 999 } else { 1 }, step * 10_000);
        ledger.release(Kind::Buffer, Key::opencl(step * 64), Holder::Program, 0, || step * 10_000);
    }
    let snapshot = ledger.snapshot();
    assert!((256..=1025).contains(&snapshot.timeline.len()) && snapshot.caveats.is_empty());
    let peaks: Vec<_> = snapshot.timeline.iter().filter(|point| point.peak_bytes == 999).collect();
    assert!(peaks.len() == 1 && peaks[0].seconds <= 12.34, "{peaks:?}");
}

#[test]
fn a_full_ledger_says_so() {
    let mut memory = memory(128);
    let ledger = Ledger::start(&mut memory).unwrap();
    (1..200).for_each(|handle| buffer(&ledger, handle * 64, 1, 0));
    let snapshot = ledger.snapshot();
    assert_eq!(snapshot.stats.live_bytes, 64);
    assert!(snapshot.caveats[0].contains("full"));
}

#[test]
fn an_object_that_a_full_ledger_turns_away_does_not_count_against_the_limit() {
    let mut memory = memory(128);
    let ledger = Ledger::start(&mut memory).unwrap();
    for handle in (1..200).map(|number| number * 64) {
        assert!(ledger.reserve(0, 1, 200));
        let new =
            Creation { bytes: 1, marks: Marks::RESERVED, ..Creation::new(Kind::Buffer, Key::opencl(handle), None) };
        ledger.create(&new, Moment::default());
    }
    for handle in (1..200).map(|number| number * 64) {
        ledger.release(Kind::Buffer, Key::opencl(handle), Holder::Program, 0, || 0);
    }
    assert!(ledger.reserve(0, 200, 200));
    assert!(!ledger.reserve(0, 1, 200));
}

/// Sixteen threads in turn make `count` buffers at addresses of their own, and release them.
fn take_turns(ledger: &Ledger, count: u64) {
    for turn in 0..16 {
        let (shard, handles) = (ledger.join(), (1..=count).map(|number| (turn << 32) + number * 64));
        for handle in handles.clone() {
            ledger.create(&Creation::new(Kind::Buffer, Key::opencl(handle), None), Moment { shard, now: 0 });
        }
        assert_eq!(ledger.stats().live.buffer, count);
        for handle in handles {
            assert_eq!(ledger.release(Kind::Buffer, Key::opencl(handle), Holder::Program, 0, || 0), Release::Counted);
        }
    }
}

#[test]
fn every_thread_can_use_the_whole_ledger() {
    let mut memory = memory(4096);
    let ledger = Ledger::start(&mut memory).unwrap();
    take_turns(&ledger, 4096 - 64);
    assert_eq!(ledger.snapshot().caveats, [""; 0]);
}

#[test]
fn threads_that_take_turns_do_not_each_keep_their_records() {
    let mut memory = memory(1 << 20);
    let ledger = Ledger::start(&mut memory).unwrap();
    take_turns(&ledger, 50_000);
    (1..=60_000).for_each(|number| buffer(&ledger, number * 64, 1, 0));
    let highest = ledger.snapshot().objects.iter().map(|object| object.record).max().unwrap();
    assert!(highest < 200_000, "{highest} records are in use");
}

#[test]
fn a_resurrected_child_does_not_adopt_whatever_took_its_parents_record() {
    let mut memory = memory(128);
    let ledger = Ledger::start(&mut memory).unwrap();
    let at = Moment::default();
    ledger.create(&Creation::new(Kind::Queue, Key::opencl(64), None), at);
    ledger.create(&Creation::new(Kind::Event, Key::opencl(128), Some((Kind::Queue, 64))), at);
    ledger.release(Kind::Event, Key::opencl(128), Holder::Program, 0, || 0);
    ledger.release(Kind::Queue, Key::opencl(64), Holder::Program, 0, || 0);
    // The first buffer has the same serial as the first queue.
    buffer(&ledger, 64, 1, 0);
    assert!(ledger.retain(Kind::Event, Key::opencl(128), Holder::Program, || at));
    ledger.release(Kind::Buffer, Key::opencl(64), Holder::Program, 0, || 0);
    assert_eq!(ledger.stats().live, Counts { event: 1, ..Counts::default() });
}

#[test]
fn a_retain_does_not_land_on_a_record_that_was_recycled_meanwhile() {
    let mut memory = memory(128);
    let ledger = Ledger::start(&mut memory).unwrap();
    buffer(&ledger, 64, 1, 0);
    ledger.release(Kind::Buffer, Key::opencl(64), Holder::Program, 0, || 0);
    let meanwhile = || {
        (2..66).for_each(|number| buffer(&ledger, number * 64, 1, 0));
        Moment::default()
    };
    ledger.retain(Kind::Buffer, Key::opencl(64), Holder::Program, meanwhile);
    assert!(ledger.snapshot().objects.iter().all(|object| object.refs == 1));
}
