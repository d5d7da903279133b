import subprocess

import pytest

MIB = 1 << 20
ONE_OF_EACH = {"context": 1, "buffer": 7, "event": 1, "array": 2, "stream": 1, "module": 1}


def test_every_sort_of_object_is_counted_with_its_line_and_its_own_fix(programs):
    run = programs.scenario("leaky", "--fail-on", "leaks", status=23)
    assert (run.live, run.live_bytes, run.report["totals"]["host_bytes"]) == (ONE_OF_EACH, 14 * MIB, 2 * MIB)
    assert run.report["complete"]
    assert list(run.findings) == ["leak"]
    for mark, words in [
        ("device", "call cuMemFree "),
        ("pinned", "call cuMemFreeHost "),
        ("pinned", "1 MiB of pinned host memory"),
        ("ordered", "call cuMemFreeAsync "),
        ("stream", "call cuStreamDestroy "),
    ]:
        [message] = [it["message"] for it in run.findings["leak"] if programs.line(mark) in it["message"]]
        assert words in message
    assert "clRelease" not in run.stderr


def test_a_tidy_program_has_no_leaks(programs):
    run = programs.scenario("tidy", "--fail-on", "leaks")
    assert (run.live, run.created, run.findings) == ({}, ONE_OF_EACH, {})
    assert run.stderr.startswith("clmem: no leaks in scenarios")


@pytest.mark.parametrize(("name", "contexts"), [("destroyed", 0), ("detached", 0), ("released", 0), ("reset", 1)])
def test_the_end_of_a_context_frees_all_but_stream_ordered_and_physical_memory(programs, name, contexts):
    run = programs.scenario(name)
    assert (run.live.pop("context", 0), run.live, run.live_bytes) == (contexts, {"buffer": 2}, 3 * MIB)
    assert list(run.findings) == ["leak"]


def test_a_primary_context_lasts_until_its_last_release(programs):
    assert programs.scenario("released_once").live == ONE_OF_EACH


def test_released_memory_lasts_while_it_is_mapped(programs):
    run = programs.scenario("mapped")
    assert (run.live_bytes, run.report["totals"]["peak_bytes"]) == (2 * MIB, 6 * MIB)


def test_growth_is_found_although_the_context_frees_it(programs):
    run = programs.scenario("growing")
    [growth] = run.findings.pop("growth")
    assert (growth["count"], growth["bytes"], run.findings) == (40, 40 * MIB, {})
    assert programs.line("allocate") in growth["message"]
    assert "growth" not in programs.scenario("steady").findings


def test_contexts_that_pile_up_are_one_finding(programs):
    run = programs.scenario("piling_contexts")
    assert run.stderr.startswith("clmem: 1 finding")
    [pile] = run.findings["leaked-context"]
    assert pile["count"] == 4
    assert programs.line("context") in pile["message"]
    assert "call cuCtxDestroy" in pile["message"]
    assert "--reuse" not in run.stderr


def test_a_context_that_is_still_pushed_is_named_with_its_line(programs):
    [pushed] = programs.scenario("pushed").findings["pushed-context"]
    assert pushed["count"] == 1
    assert programs.line("push") in pushed["message"]


def test_running_out_gives_the_post_mortem(programs):
    run = programs.scenario("too_large", status=3)
    assert run.report["out_of_memory"]["requested_bytes"] == MIB * MIB
    assert "failed-call" not in run.findings
    message = run.findings["out-of-memory"][0]["message"]
    for words in ["cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY", programs.line("too large"), "64 MiB in 1 buffer"]:
        assert words in message


@pytest.mark.parametrize("prefix", ["GPU-", "MIG-"])
def test_the_post_mortem_names_the_other_ranks_on_the_card(programs, prefix):
    nvml = programs.compile("test_nvml.c", "nvml/libnvidia-ml.so.1", "-shared")
    path = f"{nvml.parent}:{programs.stand_in.parent}"
    with subprocess.Popen(["cat"], env={"PMI_RANK": "5"}, stdin=subprocess.PIPE) as neighbour:
        variables = {"LD_LIBRARY_PATH": path, "NEIGHBOUR": str(neighbour.pid), "UUID_PREFIX": prefix}
        run = programs.scenario("too_large", status=3, **variables)
    assert f"6 GiB in rank 5 (pid {neighbour.pid})" in run.report["out_of_memory"]["message"]


@pytest.mark.parametrize(
    ("job", "fix"),
    [
        ("ours", "2 ranks of this job fill the device together, with 7 GiB; this one piles memory up at allocate ("),
        ("theirs", "other processes hold most of this device"),
    ],
)
def test_only_the_processes_of_another_job_are_to_be_stopped(programs, job, fix):
    nvml = programs.compile("test_nvml.c", "nvml/libnvidia-ml.so.1", "-shared")
    own = {"LD_LIBRARY_PATH": f"{nvml.parent}:{programs.stand_in.parent}", "PMIX_RANK": "0", "PMIX_NAMESPACE": "ours"}
    with subprocess.Popen(["cat"], env={"PMIX_RANK": "1", "PMIX_NAMESPACE": job}, stdin=subprocess.PIPE) as neighbour:
        run = programs.clmem(
            "run", "--", programs.scenarios, "piling_until_full", status=3, NEIGHBOUR=str(neighbour.pid), **own
        )
    assert f"fix: {fix}" in run.stderr
    assert ("other processes" in run.stderr) == (job == "theirs")


def test_a_limit_refuses_only_device_memory(programs):
    run = programs.scenario("limited", "--limit", "10M")
    assert "would exceed the --limit of 10 MiB" in run.stderr
    assert "failed-call" not in run.findings
    assert programs.scenario("limited", "--device-size", "10M").stdout == "2 10\n"


def test_a_pool_on_the_host_is_not_limited(programs):
    totals = programs.scenario("from_pools", "--limit", "10M").report["totals"]
    assert (totals["live_bytes"], totals["host_bytes"]) == (24 * MIB, 16 * MIB)


def test_of_the_default_pools_only_the_devices_is_limited(programs):
    run = programs.scenario("from_default_pools", "--limit", "10M")
    assert (run.live_bytes, run.report["totals"]["host_bytes"]) == (40 * MIB, 16 * MIB)


def test_an_illegal_address_is_one_finding_and_no_shortage(programs):
    run = programs.scenario("faulting")
    [fault] = run.findings["failed-call"]
    assert programs.line("fault") in fault["message"]
    assert "CUDA_ERROR_ILLEGAL_ADDRESS (700)" in fault["message"]
    assert "no shortage" in fault["message"]
    assert "newest first: poke; scale, 2 times\n" in fault["message"]
    assert (run.report["out_of_memory"], run.live_bytes) == (None, 0)


def test_a_free_that_fails_frees_nothing(programs):
    run = programs.scenario("freed_wrongly")
    assert run.live_bytes == MIB
    assert "cuMemFree failed with CUDA_ERROR_INVALID_VALUE" in run.findings["failed-call"][0]["message"]


def test_a_call_that_only_finds_out_that_there_is_no_context_is_no_finding(programs):
    assert programs.scenario("tried_first").findings == {}


def test_calls_that_libraries_expect_to_fail_are_listed_as_probes(programs):
    run = programs.scenario("probing")
    rows = {row["call"]: row["probe"] for row in run.report["failed_calls"]}
    assert rows == {"cuMemRetainAllocationHandle": True, "cuMemCreate": True, "cuEventDestroy": True}
    assert run.findings == {}


def test_a_graph_that_is_never_launched_has_no_memory(programs):
    run = programs.scenario("captured")
    assert run.report["caveats"] == []
    assert (run.created["buffer"], run.live_bytes) == (1, 2 * MIB)


def test_threads_share_one_primary_context(programs):
    run = programs.scenario("threads")
    assert (run.created, run.live) == ({"context": 1, "buffer": 2004}, {"context": 1, "buffer": 4})


def test_a_contexts_handle_can_come_back_at_once_on_another_thread(programs):
    one_heap = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"
    run = programs.scenario("racing_contexts", GLIBC_TUNABLES=one_heap, **programs.on_stand_in)
    assert (run.created, run.live) == ({"context": 2000, "buffer": 2000}, {})
    assert run.report["totals"]["peak_bytes"] <= 4 * MIB


def test_stream_ordered_memory_is_on_its_streams_device(programs):
    devices = programs.scenario("second_device", **programs.on_stand_in).report["devices"]
    assert {device["uuid"][:2]: device["live_bytes"] for device in devices} == {"01": MIB, "02": 2 * MIB}


def test_memory_is_on_the_device_of_its_pool_or_its_locality_domain(programs):
    devices = programs.scenario("from_the_second_devices_pools", **programs.on_stand_in).report["devices"]
    assert {device["uuid"][:2]: device["live_bytes"] for device in devices} == {"01": MIB, "02": 14 * MIB}


def test_a_forked_child_has_its_own_accounts(programs):
    run = programs.scenario("forking", **programs.on_stand_in)
    assert run.live_bytes == MIB
    assert "; 2 MiB live" in run.stderr
