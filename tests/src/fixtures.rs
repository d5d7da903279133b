//! Compiles the C and C++ programs in `fixtures/`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use crate::{Run, make_once, release, repository, scratch};

pub fn fixture_path(name: &str) -> PathBuf {
    repository().join("tests/fixtures").join(name)
}

/// A program that links the loader.
pub fn program(source: &str) -> PathBuf {
    compile(source, source.split('.').next().unwrap_or(source), &["-lOpenCL"])
}

/// A program that links the loader and then libclmem.so.
pub fn client(source: &str) -> PathBuf {
    compile(source, source.split('.').next().unwrap_or(source), &["-lOpenCL", "-lclmem"])
}

/// A shared library called `name`.
pub fn plugin(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    compile(source, name, &[&["-shared", "-fPIC"], flags].concat())
}

/// A driver that does nothing, and a folder for `OCL_ICD_VENDORS` that lists it alone.
pub fn test_driver() -> PathBuf {
    let driver = plugin("test_driver.c", "libtest_driver.so", &[]);
    let file = driver.with_file_name("vendors").join("test.icd");
    make_once(&file, |draft| std::fs::write(draft, format!("{}\n", driver.display())).expect("target is writable"));
    driver.with_file_name("vendors/")
}

/// A program that links no OpenCL, and loads plugins as its arguments say.
pub fn host() -> PathBuf {
    compile("host.c", "host", &[])
}

/// Optimised and without frame pointers, as users' programs are, with warnings as errors.
pub fn compile(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let (source, include) = (fixture_path(source), repository().join("ffi/include"));
    let mut inputs = DefaultHasher::new();
    flags.hash(&mut inputs);
    let shared = ["common.h", "one_kernel.h", "seeded_objects.h", "seeded_plan.h"].map(fixture_path);
    for file in [source.clone(), include.join("clmem.h"), include.join("clmem_cl.h")].into_iter().chain(shared) {
        std::fs::read(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display())).hash(&mut inputs);
    }
    let output = scratch().join(format!("{:016x}", inputs.finish())).join(name);
    let library_folder = release().display();
    make_once(&output, |draft| {
        Command::new(if source.extension().is_some_and(|ending| ending == "cpp") { "c++" } else { "cc" })
            .args(["-O2", "-g", "-fomit-frame-pointer", "-Wall", "-Werror", "-pthread", "-o"])
            .args([draft, &source])
            .args([
                format!("-I{}", include.display()),
                format!("-L{library_folder}"),
                format!("-Wl,-rpath,{library_folder}"),
            ])
            .args(flags)
            .arg("-ldl")
            .succeeds();
    });
    output
}

/// `file.c:12`, for the line of a fixture that has the comment `/* at: MARK */`.
pub fn marked_line(source: &str, mark: &str) -> String {
    let text = std::fs::read_to_string(fixture_path(source)).expect("the fixture exists");
    let line =
        text.lines().position(|line| line.contains(&format!("/* at: {mark} */"))).expect("the fixture has the mark");
    format!("{source}:{}", line + 1)
}
