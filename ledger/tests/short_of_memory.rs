//! A reader that has no room for its private copy says so, and does not abort its host.

use std::process::Command;

use clmem_ledger::{Creation, Holder, Key, Kind, Ledger, Moment};
use memmap2::MmapMut;

const IS_LIMITED: &str = "CLMEM_TEST_IS_LIMITED";

#[test]
fn a_journal_that_there_is_no_memory_to_read_gives_a_caveat() {
    if std::env::var_os(IS_LIMITED).is_none() {
        let mut limited = Command::new("sh");
        limited.args(["-c", "ulimit -v 1048576 && exec \"$0\""]).arg(std::env::current_exe().unwrap());
        let output = limited.env(IS_LIMITED, "1").output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    let mut memory = MmapMut::map_anon(Ledger::size_for(1024)).unwrap();
    let ledger = Ledger::start(&mut memory).unwrap();
    let create = |handle| {
        ledger.create(
            &Creation { bytes: 1, ..Creation::new(Kind::Buffer, Key::opencl(handle), None) },
            Moment::default(),
        );
    };
    // The first objects from a site are followed, and `try_release` declines those.
    (1..=32).for_each(|number| create(number * 64));
    let mut caveats = Vec::new();
    // A last release reads the clock while it holds its lock, so a call made from there has to wait in the journal.
    ledger.try_release(Kind::Buffer, Key::opencl(32 * 64), || {
        ledger.release(Kind::Buffer, Key::opencl(64), Holder::Program, 0, || 0);
        let _address_space: Vec<_> = std::iter::from_fn(|| MmapMut::map_anon(100 << 20).ok()).collect();
        caveats = ledger.snapshot().caveats;
        0
    });
    assert!(matches!(&caveats[..], [caveat] if caveat.contains("no memory")), "{caveats:?}");
    assert_eq!(ledger.stats().live_bytes, 30);
}
