//! What an OpenCL driver takes without being asked, on a stand-in for NVIDIA's. CUDA's tests are in `tests/cuda`.

use clmem_tests::*;
use serde_json::Value;

#[test]
fn first_uses_builds_and_launches_are_charged_to_their_lines() {
    let card = plugin("lazy_card.c", "libnvidia-ml.so.1", &["-Wl,-soname,libnvidia-ml.so.1"]);
    let cuda = plugin("greeting.c", "libcuda.so.1", &["-Wl,-soname,libcuda.so.1"]);
    let mut command = under_run(&[], compile("lazy_card.c", "lazy_card", &["-DPROGRAM", "-lOpenCL"]));
    command.env("OPENCL_LAYERS", &card).env("LD_LIBRARY_PATH", card.parent().unwrap()).env("LD_PRELOAD", cuda);
    let Reported { run, reports } = command.reports();
    let report = &reports[0].1;
    let summary = |row: &Value| {
        let site = report["sites"].as_array().unwrap().iter().find(|site| site["id"] == row["site"]);
        site.map_or(String::new(), |site| site["summary"].to_string())
    };
    let rows = report["devices"][0]["breakdown"].as_array().unwrap();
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
        let is_it = |row: &&Value| row["what"] == what && summary(row).contains(&marked_line("lazy_card.c", mark));
        assert_eq!(
            rows.iter().find(is_it).map(|row| &row["bytes"]),
            Some(&(size << 20).into()),
            "{what} {mark}: {}",
            run.stderr
        );
    }
    assert_eq!(rows.len(), expected.len() + 1, "only the queue has another row");
    assert_has(&run.stderr, "peak 90 MiB, 1.7 GiB on the card");
    assert_has(&run.stderr, "kernel deep made the driver reserve 1 GiB");
    assert_has(&run.stderr, "16 KiB of private memory for each work item");
    assert_has(&run.stderr, "programs took 200 MiB");
    // Another kernel object for the same code takes nothing, and so costs no reading.
    assert_has(&run.stdout, &format!("read\n{}done\n", "again\n".repeat(20)));
}
