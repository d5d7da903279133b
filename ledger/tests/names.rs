//! Scopes and labels in a run that names more of them than the ledger can hold at once.

use clmem_ledger::{CommandClass, ContextEnd, Creation, Holder, Key, Kind, Ledger, Moment};
use memmap2::MmapMut;

fn memory() -> MmapMut {
    MmapMut::map_anon(Ledger::size_for(1 << 16)).unwrap()
}

fn buffer(ledger: &Ledger, handle: u64, bytes: u64, scope: u32) {
    ledger.create(
        &Creation { bytes, scope, ..Creation::new(Kind::Buffer, Key::opencl(handle), None) },
        Moment::default(),
    );
}

fn release(ledger: &Ledger, kind: Kind, handle: u64) {
    ledger.release(kind, Key::opencl(handle), Holder::Program, 0, || 0);
}

/// Each step has a scope, a location and a label of its own, and a scope inside it. It keeps nothing.
fn run_steps(ledger: &Ledger, steps: std::ops::Range<u32>) {
    for step in steps {
        let outer = ledger.enter_scope(0, &format!("step {step}"), &format!("run.m:{step}")).unwrap();
        let inner = ledger.enter_scope(outer, "solve", "").unwrap();
        buffer(ledger, 64, 1, inner);
        assert!(ledger.set_label(Key::opencl(64), &format!("result {step}")));
        release(ledger, Kind::Buffer, 64);
        ledger.leave_scope(inner, 0, 0);
        ledger.leave_scope(outer, 0, 0);
    }
}

#[test]
fn what_is_alive_keeps_its_names_and_the_rest_gives_way() {
    let mut memory = memory();
    let ledger = Ledger::start(&mut memory).unwrap();
    let outer = ledger.enter_scope(0, "setup", "").unwrap();
    let inner = ledger.enter_scope(outer, "weights", "").unwrap();
    let labels = ["w".repeat(256), "é".repeat(256)];
    for (handle, label) in [128, 192].into_iter().zip(&labels) {
        buffer(&ledger, handle, 5, inner);
        ledger.set_label(Key::opencl(handle), label);
    }
    ledger.leave_scope(inner, 0, 0);
    ledger.leave_scope(outer, 0, 0);
    let spike = ledger.enter_scope(0, "spike", "").unwrap();
    buffer(&ledger, 64, 1000, spike);
    release(&ledger, Kind::Buffer, 64);
    ledger.leave_scope(spike, 0, 0);
    run_steps(&ledger, 0..200_000);

    let snapshot = ledger.snapshot();
    assert_eq!((snapshot.caveats.len(), snapshot.notes.len()), (0, 1));
    for (object, label) in snapshot.objects.iter().zip(&labels) {
        assert_eq!(
            (ledger.scope_path(object.scope).as_str(), &ledger.label_text(object.label)),
            ("setup/weights", label)
        );
    }
    let rows: Vec<_> = snapshot.scopes.iter().map(|row| (row.name.as_str(), row.created, row.peak_bytes)).collect();
    assert_eq!(rows[..3], [("setup", 2, 10), ("setup/weights", 2, 10), ("spike", 1, 1000)]);
    assert!(rows[3..].iter().all(|&(name, created, peak)| name.starts_with("step ") && (created, peak) == (1, 1)));
    assert_eq!(rows.last().unwrap().0, "step 199999/solve");
}

#[test]
fn the_number_of_a_forgotten_scope_names_no_other() {
    let mut memory = memory();
    let ledger = Ledger::start(&mut memory).unwrap();
    let (site, scope) = (ledger.site(&[0, 1]), ledger.enter_scope(0, "early", "").unwrap());
    let contexts = [128, 192, 256];
    for handle in contexts {
        ledger.note_command(Key::opencl(0), CommandClass::Launch);
        ledger.create(
            &Creation { site, scope, ..Creation::new(Kind::Context, Key::opencl(handle), None) },
            Moment::default(),
        );
    }
    ledger.set_label(Key::opencl(128), "first");
    contexts.into_iter().for_each(|handle| release(&ledger, Kind::Context, handle));
    ledger.leave_scope(scope, 0, 0);
    assert_eq!(ledger.snapshot().histories[site as usize].scope, scope);
    run_steps(&ledger, 0..100_000);

    assert_eq!(ledger.scope_path(scope), "(forgotten)");
    assert!(ledger.retain(Kind::Context, Key::opencl(128), Holder::Program, Moment::default));
    let snapshot = ledger.snapshot();
    assert_eq!((snapshot.objects[0].scope, snapshot.objects[0].label), (0, 0));
    assert_eq!(snapshot.histories[site as usize].scope, 0);
    let freed = snapshot.context_lives.iter().filter(|life| matches!(life.end, ContextEnd::Freed { .. }));
    assert_eq!(freed.map(|life| life.scope).collect::<Vec<_>>(), [0; 3]);
}

#[test]
fn too_many_scopes_that_hold_objects_make_the_report_incomplete() {
    let mut memory = memory();
    let ledger = Ledger::start(&mut memory).unwrap();
    let keep_one = |step: &u64| {
        let Some(scope) = ledger.enter_scope(0, &step.to_string(), "") else { return false };
        buffer(&ledger, step * 64, 1, scope);
        ledger.leave_scope(scope, 0, 0);
        true
    };
    assert_eq!((1..20_000).take_while(keep_one).count(), 16_384);
    assert!(ledger.snapshot().caveats[0].contains("too many different scopes"));
    release(&ledger, Kind::Buffer, 64);
    assert!(ledger.enter_scope(0, "one more", "").is_some());
}
