//! A C++ exception from one of the program's callbacks arrives where it would without clmem.

use std::process::Command;

use clmem_tests::*;

fn assert_same_as_bare(driver: Driver, scenario: &str) {
    let (program, cache) = (client("throwing.cpp"), tempfile::tempdir().unwrap());
    let output =
        |mut command: Command| command.on(driver).arg(scenario).env("CLMEM_CACHE_DIR", cache.path()).succeeds();
    let expected = output(bare(&program)).stdout;
    assert_has(&expected, " threw\n");
    for options in [&[][..], &["--check"], &["--reuse"], &["--reuse=programs"]] {
        let run = output(under_run(options, &program));
        assert_eq!(run.stdout, expected, "{scenario} with {options:?}");
        assert_lacks(&run.stderr, "internal fault");
    }
}

/// It is the driver that calls error callbacks, and that runs commands on the caller's thread.
#[test]
fn on_oclgrind() {
    for scenario in ["error", "error_by_type", "error_before_the_switch", "native_kernel"] {
        assert_same_as_bare(Driver::Oclgrind, scenario);
    }
}

#[test]
fn on_pocl() {
    for scenario in ["builds", "events", "buffer_destructor", "context_destructor", "last_kernel"] {
        assert_same_as_bare(Driver::Pocl, scenario);
    }
}
