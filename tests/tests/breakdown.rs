//! What an OpenCL driver takes without being asked, on a stand-in for NVIDIA's. CUDA's tests are in `tests/cuda`.

use clmem_tests::*;
use serde_json::Value;

/// Runs a fixture's program on the card that the same file stands in for.
fn on_card(source: &str, arguments: &[&str], devices: &str) -> (Finished, Value) {
    let card = plugin(source, "libnvidia-ml.so.1", &["-Wl,-soname,libnvidia-ml.so.1"]);
    let cuda = plugin("greeting.c", "libcuda.so.1", &["-Wl,-soname,libcuda.so.1"]);
    let mut command = under_run(&[], compile(source, "on_card", &["-DPROGRAM", "-lOpenCL"]));
    command.env("OPENCL_LAYERS", &card).env("LD_LIBRARY_PATH", card.parent().unwrap()).env("LD_PRELOAD", cuda);
    let Reported { run, mut reports } = command.args(arguments).env("POCL_DEVICES", devices).reports();
    assert!(run.status.success(), "{run:?}");
    (run, reports.remove(0).1)
}

/// The bytes in the rows of this kind that are at a line.
fn charged(report: &Value, what: &str, line: &str) -> i64 {
    let is_at_line = |site: &&Value| site["summary"].to_string().contains(line);
    let sites: Vec<_> = report["sites"].as_array().unwrap().iter().filter(is_at_line).map(|it| &it["id"]).collect();
    let rows = report["devices"].as_array().unwrap().iter().flat_map(|it| it["breakdown"].as_array().unwrap());
    let sizes = rows.filter(|row| row["what"] == what && sites.contains(&&row["site"])).map(|it| it["bytes"].as_i64());
    sizes.sum::<Option<i64>>().unwrap()
}

#[test]
fn neither_another_card_nor_a_call_in_progress_spoils_a_figure() {
    for (scenario, what, mark, size) in [
        ("second", "context", "second", 500),
        ("again", "context", "again", 500),
        ("throws", "requested", "filled", 400),
        ("throws", "program", "build", 20),
        ("exits", "requested", "filled", 400),
        ("frees", "program", "build", 20),
    ] {
        let (run, report) = on_card("two_cards.cpp", &[scenario], "pthread pthread");
        assert_eq!(
            charged(&report, what, &marked_line("two_cards.cpp", mark)),
            size << 20,
            "{scenario}: {}",
            run.stderr
        );
    }
}

#[test]
fn first_uses_builds_and_launches_are_charged_to_their_lines() {
    let (run, report) = on_card("lazy_card.c", &[], "pthread");
    let expected = [
        ("kernel", "launch", 1024),
        ("context", "context", 500),
        ("program", "build", 200),
        ("requested", "untouched", 40),
        ("untouched", "untouched", -40),
        ("requested", "filled", 30),
        ("rounding", "filled", 10),
        ("requested", "input", 20),
    ];
    for (what, mark, size) in expected {
        assert_eq!(
            charged(&report, what, &marked_line("lazy_card.c", mark)),
            size << 20,
            "{what} {mark}: {}",
            run.stderr
        );
    }
    let rows = report["devices"][0]["breakdown"].as_array().unwrap();
    assert_eq!(rows.len(), expected.len() + 1, "only the queue has another row");
    assert_has(&run.stderr, "peak 90 MiB, 1.7 GiB on the card");
    assert_has(&run.stderr, "kernel deep made the driver reserve 1 GiB");
    assert_has(&run.stderr, "16 KiB of private memory for each work item");
    assert_has(&run.stderr, "programs took 200 MiB");
    // Another kernel object for the same code takes nothing, and so costs no reading.
    assert_has(&run.stdout, &format!("read\n{}done\n", "again\n".repeat(20)));
}
