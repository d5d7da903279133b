//! `clmem register`, `OCL_ICD_LAYERS` and `clmem doctor`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use clmem_tests::*;
use tempfile::TempDir;

fn registered() -> TempDir {
    let vendors = tempfile::tempdir().unwrap();
    std::fs::copy(Driver::Pocl.vendors().join("driver.icd"), vendors.path().join("pocl.icd")).unwrap();
    clmem(&["register", "--vendors-dir"]).arg(vendors.path()).succeeds();
    vendors
}

#[test]
fn the_old_variable_works_as_typed_until_unregistered() {
    let vendors = registered();
    let mut python = bare(venv("python"));
    python.arg(fixture_path("leaky.py"));
    let mut solver = bare(program("survival.c"));
    solver.arg("make_objects");
    for command in [&mut python, &mut solver] {
        let report =
            command.env("OCL_ICD_VENDORS", vendors.path().join("")).env("OCL_ICD_LAYERS", "libclmem.so").report();
        assert!(report["attached"] == "layer" && report["totals"]["live"]["buffer"] == 1, "{report}");
    }
    for expected in ["Removed", "Not registered"] {
        assert_has(&clmem(&["unregister", "--vendors-dir"]).arg(vendors.path()).succeeds().stdout, expected);
    }
    assert_eq!(solver.succeeds().stderr, "");
    assert_eq!(vendors.path().read_dir().unwrap().count(), 1);
}

/// ocl-icd crashes in this look-up if a vendor without platforms is listed before a real one.
#[test]
fn without_the_variable_a_program_sees_no_difference() {
    let mut listed_first = false;
    for attempt in 0..64 {
        let vendors = tempfile::tempdir().unwrap();
        let register = || clmem(&["register", "--vendors-dir"]).arg(vendors.path()).succeeds();
        // The folder's order depends on the names on some file systems, and on age on others.
        (attempt % 2 == 0).then(register);
        std::fs::copy(Driver::Pocl.vendors().join("driver.icd"), vendors.path().join(format!("{attempt}.icd")))
            .unwrap();
        register();
        listed_first = vendors.path().read_dir().unwrap().next().unwrap().unwrap().file_name() == "clmem.icd";
        let run = bare(program("rare_calls.c"))
            .arg("look_up_by_suffix")
            .env("OCL_ICD_VENDORS", vendors.path().join(""))
            .succeeds();
        assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("1 platforms, 1, 1, layers unset\n", ""));
        if listed_first {
            break;
        }
    }
    assert!(listed_first);
}

#[test]
fn a_loader_without_layers_gives_the_command_that_works() {
    let vendors = registered();
    let mut command = bare(program("survival.c"));
    command
        .arg("make_objects")
        .on_cuda_loader()
        .env("OCL_ICD_VENDORS", vendors.path().join(""))
        .env("OCL_ICD_LAYERS", "libclmem.so");
    let told = command.succeeds().stderr;
    assert_eq!(told.lines().count(), 1, "{told}");
    let advice = told.split_once("instead: ").unwrap().1;
    let report =
        bare("sh").args(["-c", advice]).on_cuda_loader().env("OCL_ICD_VENDORS", vendors.path().join("")).report();
    assert_eq!(report["totals"]["live_bytes"], 1024);
}

#[test]
fn without_write_access_it_says_what_to_run() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["clmem", "libclmem.so"] {
        copy_program(&release().join(file), &folder.path().join(file));
    }
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o555)).unwrap();
    let mut command = bare(folder.path().join("clmem"));
    // SAFETY: it only asks.
    if unsafe { libc::geteuid() } == 0 {
        command.uid(65534);
    }
    let run = command.args(["register", "--vendors-dir"]).arg(folder.path()).finishes();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!(run.status.code(), Some(1));
    assert_has(&run.stderr, &format!("sudo {}/clmem register", folder.path().display()));
    assert_has(&run.stderr, "clmem run -- PROGRAM");
}

#[test]
fn the_doctor_explains_each_vendor_and_proves_attachment() {
    let vendors = registered();
    for (name, contents) in
        [("gone", "libgone.so\n"), ("windows", "libpocl.so.2\r\n"), ("empty", ""), ("maths", "libm.so.6\n")]
    {
        std::fs::write(vendors.path().join(format!("{name}.icd")), contents).unwrap();
    }
    let text = clmem(&["doctor"]).env("OCL_ICD_VENDORS", vendors.path().join("")).succeeds().stdout;
    for part in [
        "(ocl-icd): has layers",
        "gone.icd: libgone.so: fails: libgone.so: cannot open shared object file",
        "Windows line ending",
        "empty.icd: is empty",
        "it is not an OpenCL driver",
        "1 platform",
        "Portable Computing Language",
        "cache/clmem",
        "OCL_ICD_LAYERS: counted, as a layer",
    ] {
        assert_has(&text, part);
    }
    assert!(text.ends_with("  OCL_ICD_LAYERS=libclmem.so PROGRAM\n  clmem run -- PROGRAM\n"), "{text}");
}

#[test]
fn the_doctor_knows_a_loader_without_layers() {
    let text = clmem(&["doctor"]).on_cuda_loader().succeeds().stdout;
    for part in ["has no layers", "OPENCL_LAYERS: not counted", "clmem run: counted, by interposition", "LD_PRELOAD="] {
        assert_has(&text, part);
    }
}

#[test]
fn the_doctor_fails_without_a_driver() {
    let nothing = tempfile::tempdir().unwrap();
    let run = clmem(&["doctor"]).env("OCL_ICD_VENDORS", nothing.path()).finishes();
    assert_eq!(run.status.code(), Some(1));
    assert_has(&run.stdout, "Install a driver");
}

#[test]
fn the_loader_is_left_as_it_was_and_registering_says_what_it_costs() {
    let vendors = registered();
    let said = clmem(&["register", "--vendors-dir"]).arg(vendors.path()).succeeds().stdout;
    for part in ["setuid", "realloc", "clmem unregister"] {
        assert_has(&said, part);
    }
    let mut command = bare(program("loader_imports.c"));
    assert_eq!(command.env("OCL_ICD_VENDORS", vendors.path()).succeeds().stdout, "1 platforms");
    std::fs::remove_file(vendors.path().join("pocl.icd")).unwrap();
    assert_eq!(command.succeeds().stdout, "0 platforms");
}
