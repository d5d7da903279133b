//! What a pool's part takes from its block, and what happens when a caller breaks the usual order.

use clmem_ledger::{Creation, DeviceFacts, Holder, Key, Kind, Ledger, Marks, Moment, Release};
use memmap2::MmapMut;

const BLOCK: Key = Key::cuda(4096);
const PART: Key = BLOCK.part_at(4096);

/// Runs `test` on a ledger with a reserved block of 100 bytes, of which 60 are lent.
fn with_part(test: impl FnOnce(&Ledger)) {
    let mut memory = MmapMut::map_anon(Ledger::size_for(1024)).unwrap();
    let ledger = Ledger::start(&mut memory).unwrap();
    let (device, marks) = (ledger.add_device(Key::cuda(0), &DeviceFacts::default()), Marks::HOST | Marks::RESERVED);
    assert!(ledger.reserve(device, 100, 100));
    ledger.create(&Creation { bytes: 100, device, marks, ..Creation::new(Kind::Svm, BLOCK, None) }, Moment::default());
    assert!(take(&ledger, BLOCK, PART.handle, 60));
    test(&ledger);
}

fn take(ledger: &Ledger, block: Key, address: u64, bytes: u64) -> bool {
    ledger.take_part(block, address, bytes, 0, 0, Moment::default())
}

fn release(ledger: &Ledger, kind: Kind, key: Key) -> Release {
    ledger.release(kind, key, Holder::Program, 0, || 0)
}

fn objects(ledger: &Ledger) -> Vec<(Key, u64)> {
    ledger.snapshot().objects.iter().map(|object| (object.key, object.bytes)).collect()
}

#[test]
fn a_part_is_where_its_block_is_and_reserves_nothing_more() {
    with_part(|ledger| {
        let [block, part] = ledger.snapshot().objects[..] else { panic!("there should be two objects") };
        assert_eq!((part.is_part(), part.parent, part.device, part.marks), (true, block.record, 1, Marks::HOST));
        assert_eq!((block.is_part(), block.bytes, ledger.lookup(Kind::Svm, BLOCK).unwrap().bytes), (false, 40, 100));
        ledger.reserve_what_is_alive();
        assert_eq!((ledger.reserved(1), ledger.device_live_bytes(1)), (100, 100));
    });
}

#[test]
fn a_part_that_has_no_block_or_does_not_fit_is_refused() {
    with_part(|ledger| {
        assert!(
            !take(ledger, BLOCK, 5000, 41) && !take(ledger, Key::opencl(4096), 5000, 1) && !take(ledger, PART, 5000, 1)
        );
        assert_eq!(objects(ledger), [(BLOCK, 40), (PART, 60)]);
    });
}

#[test]
fn a_part_ends_with_its_block_and_does_not_come_back_without_it() {
    with_part(|ledger| {
        assert_eq!(
            [release(ledger, Kind::Svm, BLOCK), release(ledger, Kind::Buffer, PART)],
            [Release::Counted, Release::Excess]
        );
        assert!(!ledger.retain(Kind::Buffer, PART, Holder::Program, Moment::default) && !take(ledger, BLOCK, 4096, 1));
        let snapshot = ledger.snapshot();
        assert_eq!((snapshot.stats.live.sum(), snapshot.stats.live_bytes, ledger.reserved(1)), (0, 0, 0));
        assert_eq!(snapshot.histories[0].pinning.count, 0);
    });
}

#[test]
fn a_part_comes_back_only_if_its_bytes_are_still_there() {
    with_part(|ledger| {
        let retain = || ledger.retain(Kind::Buffer, PART, Holder::Program, Moment::default);
        release(ledger, Kind::Buffer, PART);
        assert!(retain());
        assert_eq!(objects(ledger), [(BLOCK, 40), (PART, 60)]);
        release(ledger, Kind::Buffer, PART);
        assert!(take(ledger, BLOCK, 4100, 50) && !retain());
        assert_eq!((ledger.stats().live_bytes, ledger.stats().peak_bytes), (100, 100));
    });
}
