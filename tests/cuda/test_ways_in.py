import shutil
import sys
from pathlib import Path

import pytest

MIB = 1 << 20
CUDA_FROM_PYTHON = """
import ctypes
from ctypes import byref, c_size_t, c_void_p

def start_cuda():
    global cuda
    cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0

def allocate(size):
    made = c_void_p()
    assert cuda.cuMemAlloc_v2(byref(made), c_size_t(size)) == 0
    return made.value

def map_blocks(count, size):
    # The blocks lie side by side, and only their mappings keep them.
    start, block, on_card, zero = c_void_p(), c_void_p(), (ctypes.c_int * 8)(1, 0, 1), c_size_t(0)
    assert cuda.cuMemAddressReserve(byref(start), c_size_t(count * size), zero, zero, zero) == 0
    for address in range(start.value, start.value + count * size, size):
        assert cuda.cuMemCreate(byref(block), c_size_t(size), on_card, zero) == 0
        assert cuda.cuMemMap(c_void_p(address), c_size_t(size), zero, block, zero) == cuda.cuMemRelease(block) == 0
    return start.value

def unmap(address, size):
    assert cuda.cuMemUnmap(c_void_p(address), c_size_t(size)) == 0

def show_pool():
    import clmem
    report = clmem.report()
    [pool], totals = report.library_pools, report.totals
    print(pool.in_use_bytes >> 10, "in use,", pool.cached_bytes >> 10, "cached,", totals.live.buffer, "buffers")
"""


@pytest.fixture
def script(tmp_path):
    def write(*lines):
        (tmp_path / "helpers.py").write_text(CUDA_FROM_PYTHON)
        (tmp_path / "script.py").write_text("\n".join(["import clmem, helpers; from helpers import *", *lines]))
        return sys.executable, tmp_path / "script.py"

    return write


def test_look_ups_are_followed_and_otherwise_behave_as_ever(programs):
    program = programs.compile("looks_up.c", "looks_up")
    programs.bare(program)
    run = programs.run(program)
    assert (run.live_bytes, len(run.findings["leak"]), run.report["caveats"]) == (15 * MIB, 4, [])


def test_an_unknown_version_of_a_call_is_left_alone_and_gives_a_caveat(programs):
    run = programs.run(programs.compile("looks_up.c", "looks_up"), "99000", **programs.on_stand_in)
    assert "a version of cuMemAlloc that clmem does not know" in run.report["caveats"][0]


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,now"], ["-fno-plt"], ["-fno-pic", "-no-pie"]])
def test_a_program_that_links_the_driver_is_followed(programs, flags):
    run = programs.run(programs.compile("scenarios.c", "linked", programs.stand_in, *flags), "through_pointers")
    assert (run.created["buffer"], run.live_bytes, run.report["complete"]) == (2, 0, True)


def test_another_interposer_keeps_its_calls_and_gives_a_caveat(programs, script):
    other = programs.compile("interposer.c", "libinterposer.so", "-shared")
    plugin = programs.compile("scenarios.c", "interposed.so", "-Wl,--no-as-needed", other, programs.stand_in, "-shared")
    run = programs.run(*script(f"ctypes.CDLL('{plugin}').main(2, (ctypes.c_char_p * 2)(b'', b'steady'))"))
    assert run.stdout == "freed\n" * 40
    assert "another library stands in" in run.report["caveats"][0]


def test_a_program_that_makes_no_cuda_call_is_not_disturbed(programs, tmp_path):
    program = programs.compile("bystander.c", "bystander")
    for arguments in [(), (programs.stand_in, shutil.copy(programs.stand_in, tmp_path))]:
        assert not programs.run(program, *arguments).report["saw_calls"]


@pytest.mark.parametrize("way", ["run", "start"])
def test_so_is_a_plugin_that_links_it(programs, script, way):
    plugin = programs.compile("scenarios.c", "plugin.so", programs.stand_in, "-shared")
    call = f"ctypes.CDLL('{plugin}').main(2, (ctypes.c_char_p * 2)(b'', b'leaky'))"
    command = script(
        "clmem.start()", call, "print(clmem.stats().live_bytes, clmem.stats().live.array, clmem.report().complete)"
    )
    assert (programs.run if way == "run" else programs.bare)(*command).stdout == f"{14 * MIB} 2 True\n"


def test_a_start_after_cudas_says_that_it_is_partial(programs, script):
    command = script(
        "start_cuda(); clmem.start(); allocate(4096)", "print(clmem.stats().live_bytes, *clmem.report().caveats)"
    )
    assert programs.bare(*command).stdout.startswith("4096 partial: CUDA was in use before clmem attached")


def test_a_limit_that_is_set_later_leaves_pinned_memory_out(programs, script):
    pin = "assert helpers.cuda.cuMemHostAlloc(byref(c_void_p()), c_size_t(16 << 20), 0) == 0"
    programs.run(*script("start_cuda()", pin, "ctypes.CDLL(None).clmem_limit(b'10M'); allocate(10 << 20)"))


def test_a_part_has_to_lie_in_a_free_stretch_of_its_block(programs, script):
    lines = [f"with pytest.raises(clmem.Error): clmem.pool_take('arena', block + {at}, 512)" for at in (0, 512, 3840)]
    programs.run(
        *script(
            "import pytest; start_cuda(); block = allocate(4096)", "clmem.pool_take('arena', block + 256, 512)", *lines
        )
    )


def test_it_can_be_switched_off(programs):
    assert not programs.scenario("leaky", "--cuda=off").report["saw_calls"]


def test_both_apis_share_one_report_and_reclaim_leaves_cuda_alone(programs, script):
    run = programs.run(
        *script(
            "import pyopencl as cl",
            "context = cl.create_some_context(False); start_cuda()",
            "buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 1024)",
            "with clmem.scope('step'): allocate(4096)",
            "assert ctypes.CDLL(None).clmem_reclaim(b'step', byref(c_size_t())) == 0",
        )
    )
    assert (run.report["totals"]["peak_bytes"], run.live_bytes) == (5120, 4096)
    assert "allocate (helpers.py:12) <- <module> (script.py:5)" in run.findings["leak"][0]["message"]


def test_allocations_and_a_pools_parts_are_nvtx_ranges(programs, script):
    headers = next(it for folder in sys.path for it in Path(folder, "nvidia").rglob("nvtx3")).parent
    tool = programs.compile("../fixtures/nvtx_tool.c", "nvtx_tool.so", "-shared", f"-I{headers}")
    command = script(
        "start_cuda(); block = allocate(4096)",
        "clmem.pool_take('arena', block, 256); clmem.pool_return('arena', block); helpers.cuda.cuMemFree_v2(c_void_p(block))",
    )
    said = programs.run(*command, options=["--nvtx"], NVTX_INJECTION64_PATH=tool).stdout
    ranges = [line.split(" clmem ")[1] for line in said.splitlines()]
    assert ranges == ["4096 /cuMemAlloc", "256 /pool take", "256 /pool return", "4096 /cuMemFree"]


def test_a_pools_parts_are_charged_to_their_takers(programs, script):
    command = script(
        "start_cuda(); block = allocate(8 << 20)",
        "clmem.pool_take('arena', block, 1 << 20)",
        "clmem.pool_take('arena', block + (2 << 20), 2 << 20)",
        "clmem.pool_take('arena', block + (4 << 20), 4 << 20); clmem.pool_return('arena', block)",
        "report = clmem.report(); print(report)",
        "[pool] = report.library_pools; print(pool.in_use_bytes >> 20, pool.cached_bytes >> 20, report.totals.peak_bytes >> 20)",
        "helpers.cuda.cuMemFree_v2(c_void_p(block)); print(clmem.stats().live_bytes); allocate(10 << 20)",
    )
    said = programs.run(*command, options=["--limit", "10M"]).stdout
    assert "2 MiB in use, taken at <module> (script.py:4)" in said
    assert said.endswith("6 2 8\n0\n")


def test_a_part_can_lie_in_mapped_memory(programs, script):
    run = programs.run(
        *script(
            "start_cuda(); start = map_blocks(1, 2 << 20)",
            "clmem.pool_take('arena', start, 256 << 10)",
            "clmem.pool_take('arena', start + (1 << 20), 512 << 10); show_pool()",
            "clmem.pool_return('arena', start); show_pool()",
            "print(clmem.report()); unmap(start, 2 << 20)",
        )
    )
    assert run.stdout.startswith("768 in use, 1280 cached, 3 buffers\n512 in use, 1536 cached, 2 buffers\n")
    assert "512 KiB in use, taken at <module> (script.py:4)" in run.stdout
    assert (run.report["totals"]["peak_bytes"], run.live_bytes, run.findings) == (2 * MIB, 0, {})


def test_a_part_that_spans_two_mappings_is_a_buffer_in_each(programs, script):
    run = programs.run(
        *script(
            "import pytest; start_cuda(); start = map_blocks(2, 2 << 20); part = start + (1 << 20)",
            "clmem.pool_take('arena', part, 2560 << 10); show_pool()",
            "with pytest.raises(clmem.Error): clmem.pool_take('arena', start + (3 << 20), 1024)",
            "clmem.pool_return('arena', part); show_pool()",
            "with pytest.raises(clmem.Error): clmem.pool_take('arena', part, 4 << 20)",
            "show_pool(); clmem.pool_take('arena', part, 2560 << 10)",
            "unmap(start + (2 << 20), 2 << 20); show_pool()",
            "clmem.pool_return('arena', part); unmap(start, 2 << 20)",
        )
    )
    assert run.stdout.splitlines() == [
        "2560 in use, 1536 cached, 4 buffers",
        "0 in use, 4096 cached, 2 buffers",
        "0 in use, 4096 cached, 2 buffers",
        "1024 in use, 1024 cached, 2 buffers",
    ]
    assert (run.report["totals"]["peak_bytes"], run.live_bytes, run.findings) == (4 * MIB, 0, {})
