//! Other people's programs, and the demo in Octave.

use clmem_tests::*;

#[test]
fn the_demo_names_the_leak_and_clears_the_corrected_solver() {
    let output = bare(repository().join("demo/run.sh")).arg(release()).succeeds().stdout;
    let source = std::fs::read_to_string(repository().join("demo/solver.cpp")).unwrap();
    let line = 1 + source.lines().position(|line| line.contains("clCreateKernel(")).unwrap();
    let (leaking, corrected) = output.split_once("== The corrected solver").unwrap();
    for part in
        ["9 contexts leaked by solver.mex", "kept alive by 9 kernels", &format!("build_kernel (solver.cpp:{line})")]
    {
        assert_has(leaking, part);
    }
    assert_has(corrected, "no leaks");
    let alive = output.lines().find(|line| line.starts_with("contexts alive")).unwrap();
    assert_eq!(alive.split_whitespace().skip(2).collect::<Vec<_>>(), ["21", "1"], "without and with reuse");
}

/// Its four programs outlive `main`, in a cache that a static destructor of libclblast empties.
#[test]
fn clblast_passes_as_it_does_bare_and_leaks_nothing() {
    let results = |output: &str| output.lines().filter(|line| line.contains("test(s)")).collect::<Vec<_>>().join("\n");
    let expected = results(&bare("clblast_test_xaxpy").succeeds().stdout);
    assert_has(&expected, "passed");
    let Reported { run, reports } = under_run(&["--check"], "clblast_test_xaxpy").reports();
    assert!(run.status.success(), "{run:?}");
    assert_eq!(results(&run.stdout), expected);
    assert_eq!(reports[0].1["totals"]["created"]["program"], 4);
    assert_eq!(counts(&reports[0].1["totals"]["live"]), "");
    assert!(
        findings(&reports[0].1, "use-after-release").is_empty() && findings(&reports[0].1, "over-release").is_empty()
    );
}

#[test]
fn clfft_and_clpeak_run_unchanged() {
    for (program, argument, result) in
        [("clFFT-client", "-c", "PASS"), ("clpeak", "--kernel-latency", "Kernel launch latency")]
    {
        let Reported { run, reports } = under_run(&["--check"], program).arg(argument).reports();
        assert!(run.status.success(), "{run:?}");
        assert_has(&run.stdout, result);
        assert!(reports[0].1["totals"]["peak_bytes"].as_u64().unwrap() > 0);
        assert!(findings(&reports[0].1, "use-after-release").is_empty());
    }
}
