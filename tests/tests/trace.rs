//! `--trace`: what each call's line holds, and that real programs are traced whole.

use std::collections::{BTreeMap, BTreeSet};

use clmem_tests::*;
use serde_json::{Value, json};

fn scenario(name: &str) -> Trace {
    Trace::of(layered(program("traced.c")).arg(name))
}

fn mixed_arguments() -> Value {
    json!([
        {"name": "x", "type": "float*", "space": "global", "size": 8, "object": "buffer#1"},
        {"name": "none", "type": "int*", "space": "constant", "size": 8, "object": null},
        {"name": "scratch", "type": "int*", "space": "local", "size": 64},
        {"name": "n", "type": "int", "space": "private", "size": 4, "value": -7},
        {"name": "v", "type": "float4", "space": "private", "size": 16, "value": [1.5, 0.1, -2.0, 0.0]},
        {"name": "p", "type": "pair", "space": "private", "size": 8, "hex": "0100000000000040"},
        {"name": "big", "type": "ulong", "space": "private", "size": 8, "value": u64::MAX},
        {"name": "odd", "type": "float", "space": "private", "size": 4, "value": "inf", "hex": "0000807f"},
    ])
}

#[test]
fn a_launch_is_whole_and_typed_and_the_program_cannot_tell() {
    for driver in Driver::ALL {
        let trace = Trace::of(layered(program("traced.c")).arg("launch").on(driver));
        let [call] = trace.having("launch")[..] else { panic!("one launch") };
        let sizes = json!({"queue": "queue#1", "kernel": "kernel#1", "work_dim": 1, "global_offset": [4],
            "global_size": [8], "local_size": [2], "num_waits": 0});
        assert_eq!((&call["args"], &call["event"], &call["status"]), (&sizes, &json!("event#1"), &json!(0)));
        let launch = &call["launch"];
        assert_eq!((&launch["name"], &launch["program"]), (&json!("mixed"), &json!("program#1")));
        assert_eq!(launch["argument_local_bytes"], 64);
        assert_eq!(launch["arguments"], mixed_arguments(), "{driver:?}");
        assert_eq!(trace.run.stdout, bare(program("traced.c")).arg("launch").on(driver).succeeds().stdout);
        assert_eq!(trace.report()["totals"]["created"]["program"], 1);
    }
}

#[test]
fn a_build_from_the_cache_of_reuse_has_types_too() {
    let (cache, plain) = (tempfile::tempdir().unwrap(), bare(program("traced.c")).arg("launch").succeeds());
    for _marked_stored_and_loaded in 0..3 {
        let mut command = under_run(&["--reuse"], program("traced.c"));
        let trace = Trace::of(command.arg("launch").env("CLMEM_CACHE_DIR", cache.path()));
        assert_eq!(trace.members("launch")[0]["arguments"], mixed_arguments());
        assert_eq!(trace.run.stdout, plain.stdout);
    }
}

#[test]
fn a_linked_program_has_types_too() {
    assert_eq!(scenario("linked").members("launch")[0]["arguments"], mixed_arguments());
}

#[test]
fn without_types_arguments_have_their_size_and_bytes() {
    let trace = scenario("binary");
    let arguments = &trace.members("launch")[0]["arguments"];
    assert_eq!(arguments[0], json!({"size": 8, "object": "buffer#1"}));
    assert_eq!(arguments[2], json!({"size": 64}));
    assert_eq!(arguments[3], json!({"size": 4, "hex": "f9ffffff"}));
}

#[test]
fn every_form_of_transfer_has_its_ends_and_size() {
    let trace = scenario("transfers");
    let brief = |transfer: &&Value| {
        let end = |side: &str| {
            let place = transfer.get(format!("{side}_offset")).or(transfer.get(format!("{side}_origin")));
            format!("{}{}", transfer[side], place.map(|place| format!("@{place}")).unwrap_or_default())
        };
        let (op, direction, bytes) = (&transfer["op"], &transfer["direction"], &transfer["bytes"]);
        format!("{op} {direction} {} {} {bytes}", end("from"), end("to")).replace('"', "")
    };
    let expected = [
        "write host-to-device host buffer#1@8 100",
        "read device-to-host buffer#1@16 host 50",
        "copy device-to-device buffer#1@1 buffer#2@2 3",
        "fill device-to-device pattern buffer#2@32 64",
        "write host-to-device host buffer#1@18 12",
        "read device-to-host buffer#1@34 host 12",
        "copy device-to-device buffer#1@18 buffer#2@0 12",
        "map device-to-host buffer#1@128 host 256",
        "unmap host-to-device host buffer#1@128 256",
        "write host-to-device host image#1@[2,1,0] 48",
        "read device-to-host image#1@[2,1,0] host 48",
        "fill device-to-device pattern image#1@[2,1,0] 48",
        "copy device-to-device image#1@[2,1,0] image#2@[0,0,0] 48",
        "copy device-to-device image#1@[2,1,0] buffer#1@4 48",
        "copy device-to-device buffer#1@4 image#1@[2,1,0] 48",
        "map device-to-host image#1@[2,1,0] host 48",
        "unmap none host image#1@[2,1,0] 48",
        "copy host-to-device host svm#1@64 32",
        "fill device-to-device pattern svm#1@128 16",
        "map none svm#1@0 host 40",
        "unmap host-to-device host svm#1@0 40",
    ];
    assert_eq!(trace.members("transfer").iter().map(brief).collect::<Vec<_>>(), expected);
    assert_eq!(trace.calls("clEnqueueFillBuffer")[0]["args"]["pattern"], "01000000");
    let pointer = &trace.members("launch")[0]["arguments"][0];
    assert_eq!((&pointer["object"], &pointer["offset"]), (&json!("svm#1"), &json!(256)));
}

/// Without what depends on the clock or the process.
fn comparable(records: &[Value]) -> Vec<Value> {
    let mut calls: Vec<Value> = records.iter().filter(|record| record.get("call").is_some()).cloned().collect();
    for call in calls.iter_mut().filter_map(Value::as_object_mut) {
        assert!(call.remove("start").unwrap().is_u64() && call.remove("duration").unwrap().is_u64());
    }
    calls
}

#[test]
fn two_runs_read_the_same_whichever_way_clmem_came_in() {
    let interposed = Trace::of(under_run(&[], program("traced.c")).arg("transfers").on_cuda_loader());
    assert_eq!(comparable(&scenario("transfers").records), comparable(&interposed.records));
}

/// Members may be added, but those of a stored trace stay as they are.
#[test]
fn the_stored_sample_is_still_what_clmem_writes() {
    let sample = comparable(&read_trace(&repository().join("tests/samples/trace-1.jsonl")));
    let fresh = comparable(&scenario("launch").records);
    assert_eq!(sample.len(), fresh.len());
    for (old, new) in sample.iter().zip(&fresh) {
        old.as_object().unwrap().iter().for_each(|(member, value)| assert_eq!(&new[member], value, "{new}"));
    }
}

/// Replays the allocations, and compares them and the objects made with the report.
fn assert_adds_up(trace: &Trace) {
    let (mut live, mut peak, mut made) = (BTreeMap::new(), 0, BTreeSet::new());
    for call in trace.having("call") {
        for block in call["allocated"].as_array().into_iter().flatten() {
            assert_eq!(live.insert(block["object"].to_string(), block["bytes"].as_u64().unwrap()), None);
        }
        for block in call["freed"].as_array().into_iter().flatten() {
            assert_eq!(live.remove(&block["object"].to_string()), block["bytes"].as_u64());
        }
        if let Some(bytes) = call["live_bytes"].as_u64() {
            assert_eq!(bytes, live.values().sum::<u64>());
            peak = peak.max(bytes);
        }
        let outputs =
            [&call["result"], &call["event"]].into_iter().chain(call["made"].as_array().into_iter().flatten());
        made.extend(outputs.filter_map(|name| name.as_str()?.split_once('#')));
    }
    let totals = &trace.report()["totals"];
    assert!(peak > 0);
    assert_eq!((&totals["peak_bytes"], &totals["live_bytes"]), (&json!(peak), &json!(live.values().sum::<u64>())));
    for (kind, count) in totals["created"].as_object().unwrap() {
        assert_eq!(made.iter().filter(|name| name.0 == kind).count(), count.as_u64().unwrap() as usize, "{kind}");
    }
    assert!(trace.records.iter().all(|record| record["type"] != "lost"));
    for argument in trace.members("launch").iter().flat_map(|launch| launch["arguments"].as_array().unwrap()) {
        assert!(argument["size"].is_u64(), "{argument}");
    }
}

#[test]
fn a_buffer_is_freed_with_its_last_view_or_in_an_exit_handler() {
    let trace = scenario("allocations");
    assert_adds_up(&trace);
    let whole = json!({"object": "buffer#1", "bytes": 4 << 20, "flags": 4});
    let part = json!({"object": "buffer#2", "bytes": 0, "flags": 0, "parent": "buffer#1"});
    assert_eq!(trace.members("freed")[0], &json!([part, whole]));
    assert_eq!(trace.records.last().unwrap()["freed"][0]["object"], "buffer#3");
    let failed = trace.calls("clCreateBuffer")[1];
    assert_eq!((&failed["status"], &failed["result"]), (&json!(-61), &Value::Null));
}

#[test]
fn clblast_adds_up_to_its_report() {
    let trace = Trace::of(&mut under_run(&[], "clblast_test_xaxpy"));
    assert_adds_up(&trace);
    assert!(trace.members("launch").iter().all(|launch| launch["arguments"][0]["type"].is_string()));
    assert!(trace.members("launch").len() > 100);
}

#[test]
fn pyopencl_adds_up_to_its_report() {
    let trace = Trace::of(under_run(&[], venv("python")).arg(fixture_path("traced.py")));
    assert_eq!(trace.run.stdout, "1000000\n");
    assert_adds_up(&trace);
    let by = json!({"name": "by", "type": "float", "space": "private", "size": 4, "value": 0.5});
    assert_eq!(trace.members("launch")[0]["arguments"][1], by);
}

#[test]
fn threads_lose_nothing_and_each_has_its_own_order() {
    let trace = scenario("threads");
    for thread in 2..=5 {
        let calls: Vec<_> = trace.having("call").into_iter().filter(|call| call["thread"] == thread).collect();
        assert_eq!(calls.len(), 4000);
        assert!(calls.is_sorted_by_key(|call| call["start"].as_u64()));
        assert!(calls.chunks(2).all(|pair| pair[0]["allocated"] == pair[1]["freed"] && pair[1]["freed"].is_array()));
    }
}

#[test]
fn a_refused_call_says_so() {
    let trace = Trace::of(under_run(&["--limit", "1M"], program("traced.c")).arg("refused"));
    let call = trace.calls("clCreateBuffer")[0];
    assert_eq!((&call["status"], &call["refused"], &call["allocated"]), (&json!(-4), &json!(true), &Value::Null));
}
