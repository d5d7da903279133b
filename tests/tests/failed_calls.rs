//! Failed calls and their causes, wasted builds, and the size that a device claims.

use clmem_tests::*;
use serde_json::{Value, json};

fn run(options: &[&str], scenario: &str, driver: Driver) -> (String, Value) {
    let Reported { run, mut reports } =
        under_run(options, program("failed_calls.c")).arg(scenario).on(driver).reports();
    assert!(run.status.success(), "{run:?}");
    (run.stdout, reports.remove(0).1)
}

fn at(mark: &str) -> String {
    format!("({})", marked_line("failed_calls.c", mark))
}

/// The call, the error and the first line of the cause of each failure that is no probe.
fn failures(report: &Value) -> Vec<String> {
    let rows = report["failed_calls"].as_array().unwrap().iter().filter(|row| row["probe"] == false);
    let line = |row: &Value, field: &str| row[field].as_str().unwrap().lines().next().unwrap_or_default().to_owned();
    rows.map(|row| ["call", "error", "cause"].map(|field| line(row, field)).join(": ")).collect()
}

#[test]
fn objects_from_two_contexts_are_traced_to_both() {
    for driver in [Driver::Pocl, Driver::Rusticl] {
        let report = run(&[], "stale_kernel", driver).1;
        let (count, message) = the_finding(&report, "failed-call");
        assert_eq!(count, 3);
        for part in ["CL_INVALID_CONTEXT (-34)", &at("launch"), &at("first start"), &at("second context")] {
            assert_has(message, part);
        }
    }
}

#[test]
fn the_argument_that_was_never_set_is_named_however_clmem_is_attached() {
    let expected =
        ["clEnqueueNDRangeKernel: CL_INVALID_KERNEL_ARGS: argument 1 (scratch) of kernel \"three\" was never set"];
    for driver in Driver::ALL {
        assert_eq!(failures(&run(&[], "unset_argument", driver).1), expected);
    }
    for option in ["--check", "--usage", "--reuse"] {
        let report = run(&[option], "unset_argument", Driver::Pocl).1;
        assert_has(&failures(&report)[0], "argument 1 ");
    }
    let interposed = under_run(&[], program("failed_calls.c")).arg("unset_argument").on_cuda_loader().report();
    assert_eq!(failures(&interposed), expected);
}

#[test]
fn a_launch_past_a_limit_has_both_numbers_and_is_no_shortage() {
    for (scenario, driver) in [("local_memory", Driver::Oclgrind), ("large_group", Driver::Pocl)] {
        let (output, report) = run(&[], scenario, driver);
        let limit: u64 = output.trim().parse().unwrap();
        let message = the_finding(&report, "failed-call").1;
        assert_has(message, &format!(" {} ", 2 * limit));
        assert_has(message, &format!(" {limit}"));
        assert_eq!(report["out_of_memory"], Value::Null);
    }
}

#[test]
fn small_mistakes_are_explained_on_every_driver() {
    for driver in Driver::ALL {
        assert_eq!(
            failures(&run(&[], "small_mistakes", driver).1),
            [
                "clEnqueueNDRangeKernel: CL_INVALID_WORK_GROUP_SIZE: in dimension 0 the global size 10 is not a multiple of the local size 4",
                "clSetKernelArg: CL_INVALID_ARG_INDEX: it sets argument 3, but kernel \"three\" has 3 arguments",
                "clSetKernelArg: CL_INVALID_ARG_SIZE: ",
                "clCreateKernel: CL_INVALID_KERNEL_NAME: the program has no kernel \"thrice\"; it has twice",
                "clEnqueueReadBuffer: CL_INVALID_MEM_OBJECT: its argument `buffer` is null",
            ]
        );
    }
}

#[test]
fn a_transfer_past_the_end_has_both_sizes() {
    for driver in Driver::ALL {
        let report = run(&[], "past_the_end", driver).1;
        assert_eq!(
            failures(&report),
            [
                "clEnqueueCopyBuffer: CL_INVALID_VALUE: it ends at byte 4100, but the buffer has 4096 bytes",
                "clEnqueueReadBufferRect: CL_INVALID_VALUE: it ends at byte 5000, but the buffer has 4096 bytes",
                "clEnqueueWriteImage: CL_INVALID_VALUE: in dimension 1 it ends at pixel 17, but the image has 16",
                "clCreateSubBuffer: CL_INVALID_VALUE: it ends at byte 4097, but the buffer has 4096 bytes",
            ]
        );
        assert_has(report["failed_calls"][0]["cause"].as_str().unwrap(), &at("buffer"));
    }
}

#[test]
fn probes_are_listed_but_are_no_finding() {
    let report = run(&[], "probes", Driver::Pocl).1;
    assert_eq!(report["findings"], json!([]));
    let row = report["failed_calls"].as_array().unwrap().iter().find(|row| row["call"] == "clGetDeviceInfo").unwrap();
    assert_eq!(
        json!([row["error"], row["status"], row["count"], row["probe"]]),
        json!(["CL_INVALID_VALUE", -30, 2, true])
    );
}

#[test]
fn check_refuses_a_command_on_host_memory_that_is_gone() {
    let report = run(&["--check"], "freed_host_memory", Driver::Pocl).1;
    let refused = findings(&report, "failed-call");
    assert_eq!(refused.len(), 2);
    for finding in refused {
        assert_has(finding["message"].as_str().unwrap(), "(CL_MEM_USE_HOST_PTR) has been freed");
        assert_has(finding["message"].as_str().unwrap(), &at("host buffer"));
    }
}

#[test]
fn builds_that_differ_in_a_number_show_the_place() {
    for (scenario, place) in [
        ("number_in_source", "0.5f becomes 1.5f in line 2 of the source: a[3] *= 0.5f;"),
        ("number_in_options", "0 becomes 1 in the options: -D N=0"),
    ] {
        let report = run(&[], scenario, Driver::Oclgrind).1;
        let (count, message) = the_finding(&report, "churn");
        assert_eq!(count, 12);
        assert_has(message, place);
    }
    assert_eq!(run(&[], "different_kernels", Driver::Oclgrind).1["findings"], json!([]));
}

#[test]
fn a_retried_build_shows_its_first_error_and_reuse_compiles_it_only_once_more() {
    let cache = tempfile::tempdir().unwrap();
    let report = run(&["--reuse", "--cache-dir", cache.path().to_str().unwrap()], "retried_build", Driver::Oclgrind).1;
    let (count, message) = the_finding(&report, "failed-call");
    assert_eq!(count, 12);
    assert_has(message, "undeclared identifier 'missing'");
    assert_has(message, "one source failed 12 times");
    assert_lacks(message, "'second'");
    assert_eq!(report["cache"]["misses"], json!([{"reason": "new", "count": 1}]));
}

#[test]
fn a_program_that_sizes_itself_sees_the_smaller_device() {
    let (output, report) = run(&["--device-size", "64M"], "sizes_itself", Driver::Pocl);
    assert_eq!(output, format!("{} {} 4", 64 << 20, 16 << 20));
    assert_eq!(report["devices"][0]["global_bytes"], 64 << 20);
    assert!(findings(&report, "failed-call").is_empty());

    let report = run(&["--limit", "64M"], "sizes_itself", Driver::Pocl).1;
    assert_has(the_finding(&report, "out-of-memory").1, "use --device-size");
    assert_lacks(the_finding(&report, "out-of-memory").1, "free some");
}

#[test]
fn a_context_with_two_devices_is_charged_to_neither() {
    let report =
        under_run(&[], program("failed_calls.c")).arg("two_devices").env("POCL_DEVICES", "pthread basic").report();
    let rows = report["devices"].as_array().unwrap().iter().map(|row| json!([row["one_of"], row["live_bytes"]]));
    assert_eq!(Value::from_iter(rows), json!([[[], 0], [[], 1 << 20], [[1, 2], 2 << 20]]));
}
