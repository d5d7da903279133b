"""What frameworks' pools lend, on stand-ins that have their symbols. gpu/test_frameworks.py has the real ones."""

import shutil
import subprocess
import sys

import pytest
from conftest import HERE

MIB = 1 << 20
FOLLOWED = ["PyTorch", "RMM", "CuPy"]
GATES = ["--fail-on", "leaks,growth"]


@pytest.fixture(scope="module")
def script(programs):
    folder = programs.folder / "site-packages"
    for file, macro, *links in [
        ("libc10.so", "C10"),
        ("libc10_cuda.so", "C10_CUDA", "libc10.so"),
        ("libtorch_cpu.so", "TORCH_CPU"),
        ("libtorch_python.so", "TORCH_PYTHON", "libtorch_cpu.so", "libc10_cuda.so"),
        ("librmm.so", "RMM"),
        ("client.so", "RMM_CLIENT", "librmm.so"),
        ("indirect.so", "RMM_CLIENT", "client.so"),
        ("old/librmm.so", "RMM"),
        ("old/client.so", "RMM_CLIENT", "old/librmm.so"),
        ("xla_cuda_plugin.so", "PLAIN"),
        ("cupy/cuda/memory.native.so", "PLAIN"),
    ]:
        output, version = folder / file, "_RMM_26_08" if file.startswith("old") else "_RMM_26_10"
        output.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-std=c++17", "-Wall", "-Werror", "-fPIC", "-shared", "-pthread", f"-D{macro}", f"-DVERSION={version}"]
        inputs = [HERE / "pools/frameworks.cpp", programs.stand_in, *(folder / it for it in links)]
        subprocess.run(
            ["c++", *flags, f"-Wl,--no-as-needed,-soname,{output.name},-rpath,$ORIGIN", "-o", output, *inputs],
            check=True,
        )
    shutil.copy(HERE / "pools/cupy_memory.py", folder / "cupy/cuda/memory.py")
    (folder / "cupy/__init__.py").touch()

    def run(framework, scenario, *options, **settings):
        command = [sys.executable, "-B", HERE / "pools/script.py", programs.folder, framework, scenario]
        return programs.run(*command, options=options, **settings)

    run.line = lambda mark: programs.line(mark, "pools/script.py")
    return run


@pytest.mark.parametrize("framework", FOLLOWED)
def test_a_pile_inside_a_pool_has_its_own_line(script, framework):
    run = script(framework, "keeps")
    [growth], [pool] = run.findings["growth"], run.report["library_pools"]
    assert (growth["count"], growth["bytes"]) == (40, 40 * MIB) and script.line("kept") in growth["details"][0]
    assert (pool["name"], pool["taken"], pool["in_use_bytes"]) == (framework, 100, 60 * MIB)
    assert pool["most_in_use_bytes"] == 63 * MIB + 512 * 39
    assert pool["in_use_bytes"] + pool["cached_bytes"] == run.live_bytes and run.report["complete"]


@pytest.mark.parametrize("framework", FOLLOWED)
def test_a_healthy_script_passes_the_gates_and_a_leaking_one_does_not(script, framework):
    assert script(framework, "healthy", *GATES).stderr.startswith("clmem: nothing is piling up")
    assert "gate failed (leaks)" in script(framework, "keeps", *GATES, status=23).stderr


@pytest.mark.parametrize("framework", FOLLOWED)
def test_a_small_loan_that_pins_a_large_block_is_named(script, framework):
    run = script(framework, "fragments")
    [finding] = run.findings["fragmentation"]
    assert finding["headline"] == f'1 MiB in 1 buffer pinned 599 MiB of pool "{framework}"'
    assert script.line("state") in finding["message"] and run.stdout == "0\n"
    assert ("expandable_segments" in finding["fix"]) == (framework == "PyTorch")
    told = run.report["out_of_memory"]["message"]
    assert told.startswith(f'pool "{framework}" failed with') and script.line("fails") in told.splitlines()[1]
    assert finding["headline"] in told


def test_a_pool_that_is_only_full_has_no_fragmentation(script):
    run = script("PyTorch", "too_much")
    told = run.report["out_of_memory"]["message"]
    assert "fragmentation" not in run.findings and "the pool has reached a limit of its own" in told
    assert "600 MiB in use and 0 B cached" in told and script.line("first") in told


def test_what_autograds_thread_takes_belongs_to_the_line_that_waits(script):
    run = script("PyTorch", "backward")
    assert run.stdout.split() == ["7", "3", "2"], "the exception, the result and both reports come through"
    sites = [site["summary"] for site in run.report["sites"] if site["live_bytes"] == 8 * MIB]
    assert len(sites) == 2 and sum(script.line("backward") in site for site in sites) == 1, sites


def test_a_large_cache_is_no_leak_and_its_streams_are_named(script):
    run = script("CuPy", "streams")
    [finding] = run.findings["idle-memory"]
    assert finding["headline"] == "CuPy's pool cached 445 MiB, and never had more than 49 MiB in use"
    assert f"10 streams were made at <module> ({script.line('stream')}" in finding["message"]
    assert all(it["object"] == "stream" for it in run.findings["leak"]) and "growth" not in run.findings
    assert "streams leaked" not in run.stderr


def test_the_cards_figure_goes_to_the_lines_inside_a_pool(programs, script):
    nvml = programs.compile("test_nvml.c", "nvml/libnvidia-ml.so.1", "-shared")
    run = script("PyTorch", "keeps", LD_LIBRARY_PATH=f"{nvml.parent}:{programs.stand_in.parent}")
    sites = {site["id"]: site for site in run.report["sites"]}
    rows = [(sites[it["site"]], it["bytes"]) for it in run.report["devices"][0]["breakdown"] if it["what"] == "requested"]
    assert sum(size for _, size in rows) == run.report["totals"]["peak_bytes"]
    assert all(site["bytes_at_peak"] == size for site, size in rows)
    assert any(script.line("kept") in site["summary"] and size > 30 * MIB for site, size in rows)


@pytest.mark.parametrize(
    "framework, options, advice",
    [
        ("JAX", [], "XLA_PYTHON_CLIENT_ALLOCATOR=platform"),
        ("old RMM", [], "clmem.tracked_resource"),
        ("PyTorch", ["--pools=off"], "PYTORCH_NO_CUDA_MEMORY_CACHING=1"),
        ("CuPy", ["--pools=off"], "set_allocator"),
    ],
)
def test_gates_cannot_tell_what_an_unseen_pool_holds(script, framework, options, advice):
    run = script(framework, "keeps", *options, *GATES, "--max-peak", "1G", status=23)
    [caveat] = run.report["caveats"]
    assert advice in caveat and run.report["library_pools"] == []
    assert {it["name"]: it["message"].startswith("cannot tell") for it in run.report["gates"]} == {
        "leaks": True,
        "growth": True,
        "max-peak": False,
    }


def test_a_pool_that_is_switched_off_hides_nothing(script):
    assert script("JAX", "healthy", XLA_PYTHON_CLIENT_ALLOCATOR="platform").report["complete"]


def test_a_loan_that_the_program_reports_counts_once(script):
    run = script("RMM", "wrapped")
    assert [(it["name"], it["taken"]) for it in run.report["library_pools"]] == [("own", 5)] and run.report["complete"]


def test_a_module_that_gets_rmm_through_another_is_followed(script):
    assert [it["taken"] for it in script("indirect RMM", "keeps").report["library_pools"]] == [100]


def test_a_pile_is_found_in_memory_that_the_pool_has_mapped(script):
    [growth] = script("PyTorch", "keeps", EXPANDABLE="1").findings["growth"]
    assert growth["count"] == 40 and script.line("kept") in growth["details"][0]
    assert script("PyTorch", "healthy", *GATES, EXPANDABLE="1").report["doubts"] == []
