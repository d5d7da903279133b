//! The accounting half of the C ABI.

use clmem_tests::*;
use serde_json::json;

#[test]
fn scopes_nest_and_labels_stay_text() {
    let Reported { run, reports } = layered(client("api.c")).arg("scopes_and_labels").reports();
    let scopes = reports[0].1["scopes"].as_array().unwrap().iter();
    let scopes: Vec<_> = scopes
        .map(|it| {
            json!([it["name"], it["location"], it["entered"], it["live_bytes"], it["peak_bytes"], it["bytes_at_peak"]])
        })
        .collect();
    assert_eq!(
        scopes,
        [json!(["solve", "solve.m:12", 1, 1024, 9216, 9216]), json!(["solve/step", "", 3, 0, 8192, 8192])]
    );
    assert_eq!(reports[0].1["objects"][0]["label"], "grid \"\x1b[2J\"");
    assert_has(&run.stderr, "in scope \"solve\"");
    assert_has(&run.stderr, " 0 B        8 KiB      8 KiB        3  \"solve/step\"");
    assert_lacks(&run.stderr, "\x1b");
}

#[test]
fn the_peak_can_be_reset() {
    assert_eq!(layered(client("api.c")).arg("peak_reset").report()["totals"]["peak_bytes"], 3072);
}

#[test]
fn bad_arguments_give_a_code_and_a_message() {
    assert_eq!(layered(client("api.c")).arg("bad_arguments").succeeds().stdout, "");
}

#[test]
fn an_exit_handler_can_ask_for_a_report() {
    assert!(layered(client("api.c")).arg("from_exit_handler").finishes().status.success());
}

#[test]
fn what_is_made_once_is_held_and_not_called_leaked() {
    let text = layered(client("api.c")).arg("create_once").succeeds().stdout;
    assert_has(&text, "nothing is piling up");
    assert_has(&text, "1 MiB still held from");
    assert_lacks(&text, "leak");
}

#[test]
fn purging_between_runs_is_no_churn() {
    let report = layered(client("api.c")).arg("purge_between_runs").report();
    assert_eq!((&report["totals"]["created"]["context"], &report["findings"]), (&json!(61), &json!([])));
}

#[test]
fn an_unattached_library_never_says_no_leaks() {
    let leaky = plugin("plugin.c", "libleaky.so", &["-lOpenCL"]);
    let mut command = bare(host());
    command.arg("local").arg(leaky).args(["call", "plugin_leak", "local"]).arg(library());
    let output = command.args(["print", "clmem_report", "print", "clmem_report_json"]).succeeds().stdout;
    assert!(output.starts_with("clmem: not attached"), "{output}");
    assert_has(&output, "\"attached\": \"none\"");
    assert_lacks(&output, "no leaks");
}

#[test]
fn the_library_needs_neither_opencl_nor_libstdcxx() {
    let dynamic = bare("readelf").arg("-d").arg(library()).succeeds().stdout;
    assert_has(&dynamic, "soname: [libclmem.so]");
    assert_has(&dynamic, "NODELETE");
    assert_lacks(&dynamic, "libOpenCL");
    assert_lacks(&dynamic, "libstdc++");
}

#[test]
fn a_long_session_can_name_each_step() {
    let report = layered(client("api.c")).arg("a_name_for_each_step").report();
    assert_eq!(report["complete"], true);
    assert_has(report["notes"][0].as_str().unwrap(), "gave way to newer ones");
    let buffers = report["objects"].as_array().unwrap().iter().filter(|object| object["kind"] == "buffer");
    let names: Vec<_> = buffers.map(|buffer| ["scope", "label"].map(|key| buffer[key].as_str().unwrap())).collect();
    assert_eq!(names, [["step 7"; 2], ["step 70007"; 2]]);
}
