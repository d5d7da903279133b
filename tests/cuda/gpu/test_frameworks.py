"""Real frameworks on a real card. They need nvcc and CUPTI, and the Python packages that `programs` imports."""

import collections
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
KINDS = {
    "buffer": "MemAlloc MemAllocPitch MemAllocManaged MemAllocHost MemHostAlloc MemHostRegister MemAllocAsync MemAllocFromPoolAsync MemCreate",
    "stream": "StreamCreate StreamCreateWithPriority",
    "event": "EventCreate",
    "module": "ModuleLoad ModuleLoadData ModuleLoadDataEx ModuleLoadFatBinary LibraryLoadData LibraryLoadFromFile",
}
KIND_OF = {f"cu{call}": kind for kind, calls in KINDS.items() for call in calls.split()}
COMPARED = ("cuMemFree", "cuMemRelease", "cuMemcpy", "cuLaunchKernel", *KIND_OF)


@pytest.fixture(scope="session")
def cupti(programs):
    toolkit = Path(shutil.which("nvcc")).resolve().parent.parent
    places = [toolkit, *(Path(folder, "nvidia") for folder in sys.path)]
    library, header = (
        next(it for place in places for it in place.rglob(name)) for name in ("libcupti.so.*", "cupti.h")
    )
    flags = [f"-I{header.parent}", f"-I{toolkit}/include", library, f"-Wl,-rpath,{library.parent}"]
    return programs.compile("gpu/cupti_log.c", "libcupti_log.so", "-shared", *flags)


def compare_with_cupti(programs, cupti, folder, *command):
    """CUPTI and clmem watch one run. Its output has to be that of a run without them."""
    log, trace = folder / "cupti.log", folder / "trace.jsonl"
    run = programs.run(*command, options=["--trace", trace, "--pools=off"], CUDA_INJECTION64_PATH=cupti, CUPTI_LOG=log)
    assert run.stdout == programs.bare(*command).stdout != ""
    seen = [
        (call, int(size)) for call, size in map(str.split, log.read_text().splitlines()) if call.startswith(COMPARED)
    ]
    calls = [it for it in programs.records(trace) if it.get("status") == 0 and it["call"].startswith(COMPARED)]
    traced = [(it["call"], sum(block["bytes"] for block in it.get("allocated", []))) for it in calls]
    print(
        run.stderr, f"{len(seen)} calls and {sum(size for _, size in seen)} bytes by CUPTI; clmem counted {run.created}"
    )
    assert collections.Counter(traced) == collections.Counter(seen)
    created = collections.Counter(KIND_OF[call] for call, _ in seen if call in KIND_OF)
    assert {kind: run.created.get(kind, 0) for kind in KINDS} == {kind: created[kind] for kind in KINDS}
    assert created["buffer"] > 0
    assert all("cannot see inside the pool" in caveat for caveat in run.report["caveats"])
    assert "failed-call" not in run.findings
    return run, calls


@pytest.mark.parametrize("flags", ["--cudart=static", "--cudart=shared", "--default-stream=per-thread"])
def test_the_runtime(programs, cupti, tmp_path, flags):
    subprocess.run(
        ["nvcc", "-g", "-arch=native", flags, "-o", tmp_path / "runtime", PROGRAMS / "runtime.cu"], check=True
    )
    run, calls = compare_with_cupti(programs, cupti, tmp_path, tmp_path / "runtime")
    [growth], [leak] = run.findings["growth"], run.findings["leak"]
    assert f"created at main ({programs.line('step', PROGRAMS / 'runtime.cu')}" in growth["message"]
    assert f"created at main ({programs.line('sum', PROGRAMS / 'runtime.cu')}" in leak["message"]
    assert "call cudaFree " in leak["message"]
    launch = next(it["launch"] for it in calls if "launch" in it)
    assert launch["name"] == "add(float*, int, Weights)"
    assert launch["arguments"][2]["pointers"] == [{"at": 0, "object": "buffer#5", "offset": 0}]


@pytest.mark.parametrize("framework", ["torch", "cupy", "numba", "jax", "warp", "rmm", "pycuda"])
def test_a_framework(programs, cupti, tmp_path, framework):
    script = PROGRAMS / f"with_{framework}.py"
    plain, _ = compare_with_cupti(programs, cupti, tmp_path, sys.executable, script)
    run = programs.run(sys.executable, script)
    print(run.stderr)
    assert run.stdout == plain.stdout
    if framework == "jax":
        assert "cannot see inside the pool of JAX; set XLA_PYTHON_CLIENT_ALLOCATOR=platform" in run.stderr
    else:
        assert run.report["complete"]
        assert programs.line("kept", script) in run.findings["growth"][0]["details"][0]


@pytest.mark.parametrize("mode", ["plain", "expandable", "graph", "compiled"])
def test_a_healthy_training_loop_passes_and_has_pytorchs_own_figures(programs, mode):
    command = [sys.executable, PROGRAMS / "training.py", mode]
    variables = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"} if mode == "expandable" else {}
    if mode == "compiled":
        programs.bare(*command)  # The first run allocates more, to tune its kernels.
    run = programs.run(*command, options=["--fail-on", "leaks,growth"], **variables)
    assert run.stdout == programs.bare(*command, **variables).stdout
    [pool], (taken, peak, _loss) = run.report["library_pools"], run.stdout.split()
    assert (pool["taken"], pool["most_in_use_bytes"]) == (int(taken), int(peak))
    assert "an unknown site" not in run.stderr


def test_a_warp_script_that_overwrites_its_array_has_no_growth(programs):
    assert "growth" not in programs.run(sys.executable, PROGRAMS / "with_warp.py", "overwrite").findings


def test_rmms_allocations_get_their_lines(programs):
    run = programs.run(sys.executable, PROGRAMS / "with_rmm.py", "tracked")
    print(run.stderr)
    assert run.report["library_pools"][0]["taken"] == 40
    assert programs.line("kept", PROGRAMS / "with_rmm.py") in run.findings["growth"][0]["message"]


def test_pycudas_abort_is_explained(programs):
    run = programs.run(sys.executable, PROGRAMS / "with_pycuda.py", "pushed", status=-signal.SIGABRT)
    print(run.stderr)
    assert programs.line("push", PROGRAMS / "with_pycuda.py") in run.findings["pushed-context"][0]["message"]


def test_the_post_mortem_names_another_rank_on_the_real_card(programs):
    holder = [sys.executable, "-c", "import cupy; kept = cupy.zeros(1 << 29); print(flush=True); input()"]
    with subprocess.Popen(
        holder, env={**os.environ, "PMI_RANK": "5"}, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as rank:
        rank.stdout.readline()
        run = programs.scenario("too_large", status=3)
    print(run.stderr)
    assert f"GiB in rank 5 (pid {rank.pid})" in run.report["out_of_memory"]["message"]


def test_an_upload_from_host_memory_that_only_the_device_may_read(programs, tmp_path):
    subprocess.run(["nvcc", "-o", tmp_path / "upload", PROGRAMS / "device_only_upload.cu", "-lcuda"], check=True)
    assert programs.run(tmp_path / "upload").stdout == "copied\n"


def test_both_apis_share_one_row_for_the_card(programs):
    [device] = programs.run(sys.executable, PROGRAMS / "with_both.py").report["devices"]
    assert device["peak_bytes"] >= 8 << 20
