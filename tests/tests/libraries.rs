//! A site shows the user's own line, however much library lies between it and the call.

use std::path::PathBuf;

use clmem_tests::*;
use serde_json::Value;

fn user(flags: &[&str]) -> PathBuf {
    compile("uses_arrays.cpp", "uses_arrays", &[flags, &["-lOpenCL"]].concat())
}

fn at(mark: &str) -> String {
    format!("core::solve ({})", marked_line("uses_arrays.cpp", mark))
}

#[test]
fn a_static_cache_deep_in_an_unknown_library_is_one_finding_with_the_users_lines() {
    for flags in [&["-O0"][..], &["-O2"], &["-gz"], &["-gdwarf-4"]] {
        let Reported { run, reports } = under_run(&["--fail-on", "leaks"], user(flags)).reports();
        assert_eq!((run.status.code(), reports[0].1["findings"].as_array().unwrap().len()), (Some(23), 1), "{run:?}");
        let (count, message) = the_finding(&reports[0].1, "leaked-context");
        assert_eq!(count, 9);
        assert_has(message.lines().next().unwrap(), &at("device"));
        assert_has(message, &format!("{}, through arrays::array::operator= and 152 more frames", at("assignment")));
        assert_has(message, "fix: make the context once (static)");
        assert_has(message, ", or run with --reuse");
        assert_lacks(message, "clRelease");
        assert_lacks(&reports[0].1["sites"].to_string(), "\"_Z");
    }
}

#[test]
fn split_debug_information_gives_the_same_lines() {
    let folder = tempfile::tempdir().unwrap();
    let mut build = bare("c++");
    build.args(["-O2", "-g", "-gsplit-dwarf"]).arg(fixture_path("uses_arrays.cpp")).arg("-lOpenCL");
    build.current_dir(&folder).succeeds();
    assert_has(&layered(folder.path().join("a.out")).succeeds().stderr, &format!("pass through {}", at("device")));
}

#[test]
fn the_fix_that_is_printed_cures_it() {
    assert_has(&under_run(&["--fail-on", "leaks"], user(&["-DONCE=static"])).succeeds().stderr, "no leaks");
    let said = under_run(&["--fail-on", "leaks", "--reuse"], user(&["-O2"])).succeeds().stderr;
    assert_has(&said, "8 contexts");
    assert_lacks(&said, "piled up");
}

#[test]
fn a_vendored_copy_of_viennacl_is_folded() {
    let folder = tempfile::tempdir().unwrap();
    bare("cp").args(["-r", "/usr/include/viennacl"]).arg(folder.path()).succeeds();
    let mut build = bare("c++");
    build
        .args(["-g", "-w", "-I."])
        .arg(fixture_path("uses_viennacl.cpp"))
        .arg("-lOpenCL")
        .current_dir(&folder)
        .succeeds();
    let report = layered(folder.path().join("a.out")).report();
    let (count, message) = the_finding(&report, "growth");
    assert_eq!(count, 40);
    let line = marked_line("uses_viennacl.cpp", "kept step");
    assert_has(message, &format!("created at main ({line}), through viennacl::vector::vector and "));
    assert_has(message, "let go of the ViennaCL objects");
}

#[test]
fn full_stacks_has_every_frame_when_run_and_when_stored() {
    let folder = tempfile::tempdir().unwrap();
    let stored = folder.path().join("run.json");
    let run = under_run(&["--full-stacks", "--report", stored.to_str().unwrap()], user(&["-O2"])).succeeds().stderr;
    for said in [run, clmem(&["report", "--full-stacks"]).arg(&stored).succeeds().stdout] {
        assert_eq!(said.matches("\n    arrays::core::evaluate (arrays.hpp:").count(), 151, "{said}");
        assert_has(&said, &marked_line("arrays.hpp", "library's kernel"));
    }
    assert_lacks(&clmem(&["report"]).arg(&stored).succeeds().stdout, "evaluate");
}

#[test]
fn library_marks_more_frames_when_run_and_when_stored() {
    let folder = tempfile::tempdir().unwrap();
    let stored = folder.path().join("run.json");
    let marks = ["--library", "^build_kernel$", "--library", "absent, common.h"];
    let run = under_run(&marks, program("faults.c")).arg("kernel_cache").succeeds().stderr;
    under_run(&["--report", stored.to_str().unwrap()], program("faults.c")).arg("kernel_cache").succeeds();
    let line = marked_line("faults.c", "caller of the cache");
    for said in [run, clmem(&["report"]).args(marks).arg(&stored).succeeds().stdout] {
        assert_has(&said, &format!("kernel_cache ({line}), through build_kernel"));
        assert_has(&said, "one for each pass through kernel_cache (faults.c:");
    }
}

/// Every text in a report that can name a site.
fn sentences(report: &Value) -> Vec<&str> {
    let rows = |list: &str| report[list].as_array().unwrap().iter();
    let messages = rows("findings").chain([&report["out_of_memory"]]).map(|row| &row["message"]);
    messages.chain(rows("failed_calls").map(|row| &row["cause"])).filter_map(Value::as_str).collect()
}

#[test]
fn library_renames_a_site_wherever_a_stored_report_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let stored = folder.path().join("run.json");
    for scenario in ["dead_handles", "too_large"] {
        let report = under_run(&["--check"], program("shortage.c")).arg(scenario).report();
        let (as_own_code, as_library) = (format!("{scenario} (shortage.c:"), format!(", through {scenario}"));
        assert_has(&sentences(&report).concat(), &as_own_code);

        // The last release stored no mentions.
        let mut older = report.clone();
        for list in ["findings", "failed_calls"] {
            older[list].as_array_mut().unwrap().iter_mut().for_each(|row| row["mentions"] = Value::Null);
        }
        older["out_of_memory"].as_object_mut().map(|row| row.remove("mentions"));
        for report in [report, older] {
            std::fs::write(&stored, report.to_string()).unwrap();
            let json = clmem(&["report", "--json", "--library", scenario]).arg(&stored).succeeds().stdout;
            let renamed = sentences(&serde_json::from_str(&json).unwrap()).concat();
            assert_has(&renamed, &as_library);
            assert_lacks(&renamed, &as_own_code);
        }
    }
}

#[test]
fn library_renames_the_sites_of_a_stored_merge() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, merged] = ["1.json", "2.json", "merged.json"].map(|name| folder.path().join(name));
    // A merge gives the second report's sites other numbers.
    for (file, scenario) in [(&first, "forgotten_events"), (&second, "kernel_cache")] {
        std::fs::write(file, under_run(&[], program("faults.c")).arg(scenario).report().to_string()).unwrap();
    }
    std::fs::write(&merged, clmem(&["report", "--json"]).args([first, second]).succeeds().stdout).unwrap();
    let said = clmem(&["report", "--library", "^build_kernel$"]).arg(merged).succeeds().stdout;
    let line = marked_line("faults.c", "caller of the cache");
    assert_has(&said, &format!("kernel_cache ({line}), through build_kernel"));
    assert_lacks(&said, "build_kernel (");
}

#[test]
fn a_site_without_a_line_says_why() {
    let said = |program: PathBuf| layered(program).succeeds().stderr;
    assert_has(&said(user(&["-g0"])), "note: uses_arrays has no line numbers; compile it with -g");
    assert_has(&said(program("generated_code.c")), "note: the caller is code that was generated at run time");
    assert_lacks(&said(user(&["-O2"])), "note:");
    let report = layered(program("survival.c")).arg("on_a_coroutine").report();
    assert_has(&report["sites"].to_string(), "on a coroutine's or a signal handler's stack");
}

#[test]
fn no_two_rows_of_the_peak_read_the_same() {
    let mut run = under_run(&["--max-peak", "1"], venv("python"));
    let said = run.arg(fixture_path("keeps_steps.py")).finishes().stderr;
    let rows: Vec<_> = said.lines().skip_while(|line| !line.starts_with("at the peak")).skip(1).collect();
    assert_eq!(rows.iter().filter(|row| row.ends_with("(keeps_steps.py:12), through pyopencl")).count(), 1, "{said}");
}

#[test]
fn the_purge_is_the_one_that_the_programs_version_of_vexcl_has() {
    for (version, fix) in [
        ("-DVERSION=0", "your build has no call that empties VexCL's kernel cache"),
        ("-DVERSION=1", "call vex::purge_kernel_caches() "),
        ("-DVERSION=2", "call vex::purge_caches() "),
    ] {
        let report = layered(compile("like_vexcl.cpp", "like_vexcl", &[version, "-lOpenCL"])).report();
        let message = the_finding(&report, "leaked-context").1;
        assert_has(message, fix);
        assert_eq!(message.contains("purge"), fix.contains("purge"), "{message}");
    }
}

#[test]
fn a_package_under_pips_target_is_a_library_and_a_script_beside_it_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let packages = bare(venv("python")).args(["-c", "import site; print(site.getsitepackages()[0])"]).succeeds().stdout;
    let copy = r#"cp -r "$0"/pyopencl* "$1" ."#;
    bare("sh").args(["-c", copy, packages.trim()]).arg(fixture_path("keeps_steps.py")).current_dir(&folder).succeeds();
    let report = under_run(&[], venv("python")).arg(folder.path().join("keeps_steps.py")).report();
    assert_has(&report["sites"].to_string(), folder.path().join("pyopencl/array.py").to_str().unwrap());
    let made = report["sites"].as_array().unwrap().iter().filter(|site| site["call"] == "clCreateBuffer");
    let summaries: Vec<_> = made.map(|site| site["summary"].as_str().unwrap()).collect();
    assert!(summaries.contains(&"<module> (keeps_steps.py:12), through pyopencl"), "{summaries:?}");
}

#[test]
fn a_plugin_in_a_conda_environment_is_a_library_only_if_conda_installed_it() {
    let folder = tempfile::tempdir().unwrap();
    bare("mkdir").args(["-p", "conda-meta", "lib/plugins"]).current_dir(&folder).succeeds();
    let record = r#"{"name": "md", "files": ["lib/plugins/libTheirs.so"]}"#;
    std::fs::write(folder.path().join("conda-meta/md-1.0-0.json"), record).unwrap();
    let said = |name: &str| {
        let library = folder.path().join("lib/plugins").join(name);
        std::fs::copy(plugin("plugin.c", "libbare.so", &["-s", "-lOpenCL"]), &library).unwrap();
        let script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).plugin_leak()";
        under_run(&["--full-stacks"], venv("python")).args(["-c", script]).arg(library).succeeds().stderr
    };
    let theirs = said("libTheirs.so");
    assert_has(&theirs, "created at <module> (<string>:1), through md\n");
    assert_lacks(&theirs, "compile it with -g");
    assert_lacks(&theirs, "call clRelease");
    assert_has(&said("libMine.so"), "created at plugin_leak (libMine.so+0x");
}
