import gc
import html
import pickle
import sys

import clmem
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest

MIB = 1 << 20


def buffer(queue, size=MIB):
    return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)


def here():
    return f"test_functions.py:{sys._getframe(1).f_lineno})"


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("clmem.start(); import pyopencl as cl", "4096 True"),
        ("import pyopencl as cl; clmem.start()", "4096 True"),
        ("import pyopencl as cl; cl.get_platforms(); clmem.start()", "4096 False"),
    ],
)
def test_start_works_before_and_after_the_import(python, order, expected):
    script = f"""
        import clmem; {order}
        kept = cl.Buffer(cl.create_some_context(False), 1, 4096)
        report = clmem.report()
        print(clmem.stats().live_bytes, report.complete, report.sites[0].summary)
    """
    assert python(script) == f"{expected} <module> (script.py:3), through pyopencl\n"


def test_stats_agree_with_the_report(queue):
    _kept = buffer(queue)
    stats, totals = clmem.stats(), clmem.report().totals
    assert vars(stats) == {name: getattr(totals, name) for name in vars(stats)}
    assert stats.live.buffer >= 1


def test_diff_names_what_came_and_went(queue):
    old = buffer(queue, 2 * MIB)
    before = pickle.loads(pickle.dumps(clmem.snapshot()))
    del old
    _kept, line = cla.empty(queue, 3 * MIB, np.uint8), here()
    change = clmem.diff(before)
    assert (change.live_bytes, change.live.buffer, change.created.buffer) == (MIB, 0, 1)
    assert [row.bytes for row in change.holdings] == [3 * MIB, -2 * MIB]
    assert f"+1 buffer (+3 MiB) from test_diff_names_what_came_and_went ({line}" in str(change)
    assert "Memory over time" in change.html
    assert "no change" in str(clmem.diff(before, before))
    with pytest.raises(TypeError):
        clmem.diff(clmem.stats())


def test_a_scope_is_a_context_manager_and_a_decorator(queue):
    @clmem.scope("inner")
    def make():
        return buffer(queue)

    with pytest.raises(KeyError), clmem.scope("outer"):
        _kept = make()
        raise KeyError
    _outside = buffer(queue)
    scopes = {scope.name: (scope.live_bytes, scope.open) for scope in clmem.report().scopes}
    assert scopes["outer"] == scopes["outer/inner"] == (MIB, 0)
    with pytest.raises(TypeError, match="needs a name"):
        clmem.scope(make)
    with pytest.raises(TypeError, match="generator"):
        clmem.scope("later")(lambda: (yield))


def test_the_users_text_stays_text_in_a_notebook(queue):
    with clmem.scope('"><script>\0\udc80'):
        _kept = buffer(queue)
    shown = clmem.report()._repr_html_()
    assert shown.count("<") == 2
    assert html.unescape(shown).count("<script") == 1 and "&lt;script&gt;" in html.unescape(shown)


def test_watch_tells_leaks_from_cycles_and_from_set_up(queue):
    kept, once = [], {}

    def step(leaks, cycles):
        if not once:
            once["weights"] = buffer(queue, 4 * MIB)
        if leaks:
            kept.append(buffer(queue))
        if cycles:
            cycle = [buffer(queue, 2 * MIB)]
            cycle.append(cycle)
        return buffer(queue)

    gc.disable()
    try:
        clean, cyclic, both = (clmem.watch(lambda how=how: step(*how)) for how in [(0, 0), (0, 1), (1, 1)])
    finally:
        gc.enable()
    assert [it.verdict for it in (clean, cyclic, both)] == ["clean", "cycles", "leak"]
    assert [row.bytes for row in clean.setup] == [4 * MIB]
    assert [row.bytes for row in cyclic.collected] == [row.bytes for row in both.collected] == [2 * MIB]
    assert (cyclic.bytes_per_call, both.bytes_per_call) == (0, MIB)
    assert "each call leaves 1 buffer (2 MiB) in reference cycles" in str(both)
    assert clmem.watch(lambda: None).verdict == "unseen"


def test_a_watch_ends_when_its_function_fails():
    # The library has room for 64 at once.
    for _ in range(65):
        with pytest.raises(ZeroDivisionError), pytest.MonkeyPatch.context() as patch:
            patch.setattr(gc, "collect", lambda: 0)
            clmem.watch(lambda: 1 / 0)


def test_an_older_context_is_not_a_functions_set_up(python):
    script = """
        import clmem, pyopencl as cl, pyopencl.array as cla
        clmem.start()
        queue = cl.CommandQueue(cl.create_some_context(False))
        print(clmem.watch(lambda: (cla.zeros(queue, 16, "float32") + 1).get()))
    """
    assert "one-off set-up, which is no leak: 1 program and 1 kernel\n" in python(script)


def test_reuse_and_purge(python):
    script = """
        import clmem, pyopencl as cl
        assert clmem.reuse(True).contexts
        for _ in range(3):
            cl.create_some_context(False)
        print(clmem.reuse().contexts_reused, clmem.purge().contexts, clmem.stats().live.context)
        assert not clmem.reuse(False).programs
    """
    assert python(script) == "2 1 0\n"
    script = """
        import clmem, pyopencl as cl
        assert clmem.reuse("buffers").buffers
        context = cl.create_some_context(False)
        for _ in range(3):
            cl.Buffer(context, cl.mem_flags.READ_WRITE, 1 << 20).release()
        print(clmem.reuse().buffers_reused, clmem.purge("pool").buffers)
    """
    assert python(script) == "2 1\n"
    with pytest.raises(ValueError, match="'kernels'"):
        clmem.purge("kernel")


def pool_row(name):
    [row] = [row for row in clmem.report().library_pools if row.name == name]
    return row.in_use_bytes, row.cached_bytes


def test_a_pool_shows_who_took_its_blocks_and_what_it_caches(queue):
    pool = clmem.TrackedPool(cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)), "arrays")
    block = pool.alloc_size(pool.bin_number(MIB))
    first = [cla.zeros(queue, MIB, np.uint8, allocator=pool) for _ in range(3)]
    del first
    assert pool_row("arrays") == (0, 3 * block)
    kept, line = cla.zeros(queue, MIB, np.uint8, allocator=pool) + 1, here()
    assert kept.get().min() == 1
    assert pool_row("arrays") == (block, 2 * block) and (pool.active_blocks, pool.held_blocks) == (1, 2)
    assert f"in use, taken at test_a_pool_shows_who_took_its_blocks_and_what_it_caches ({line}" in str(clmem.report())
    kept.data.release()
    assert pool_row("arrays") == (0, 3 * block) and pool.active_blocks == 0
    del kept
    pool.free_held()
    assert pool_row("arrays") == (0, 0)
    with pytest.raises(clmem.Error, match="no live allocation"):
        clmem.pool_take("arrays", 16)


def test_growth_through_a_pool_is_found_at_the_takers_line(python):
    script = """
        import clmem, numpy, pyopencl as cl, pyopencl.array, pyopencl.tools
        clmem.start()
        queue = cl.CommandQueue(cl.create_some_context(False))
        pool = clmem.TrackedPool(cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)))
        warm = [pool(4096) for _ in range(60)]
        del warm
        history = [cl.array.zeros(queue, 1024, numpy.float32, allocator=pool)]
        for _ in range(50):
            history.append(history[-1] * 0.5 + 1)
        queue.finish()
        print(clmem.report())
    """
    said = python(script)
    assert "clmem: 1 finding" in said and "49 buffers" in said
    assert "created at <module> (script.py:10), through pyopencl\n" in said and "retain" not in said


@pytest.mark.parametrize("kind", ["MemoryPool(ImmediateAllocator(queue))", "SVMPool(SVMAllocator(queue.context))"])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_plain_pool_is_followed_and_the_script_cannot_tell(python, kind, is_late):
    script = f"""
        import sys, clmem
        {"" if is_late else "clmem.start()"}
        import pyopencl as cl
        from pyopencl.tools import ImmediateAllocator, MemoryPool, SVMAllocator, SVMPool
        classes = [MemoryPool, SVMPool, cl.tools.PooledBuffer, cl.tools.PooledSVM]
        before = [dict(vars(it)) for it in classes], list(sys.path)
        clmem.start()
        queue = cl.CommandQueue(cl.create_some_context(False))
        pool = {kind}
        loans = [pool(4096), pool.__call__(size=4096), type(pool).__call__(pool, 4096)]
        assert type(loans[0]) in classes and before == ([dict(vars(it)) for it in classes], list(sys.path))
        for wrong in [lambda: loans[2].release(1), lambda: pool("many")]:
            try:
                wrong()
            except TypeError:
                print("refused")
        loans[0].release()
        del loans[:2]
        [row], block = clmem.report().library_pools, pool.alloc_size(pool.bin_number(4096))
        print(row.name, row.taken, row.in_use_bytes / block, row.cached_bytes / block, clmem.report().complete)
        pool(0).release()
    """
    assert python(script).split() == ["refused", "refused", "pyopencl", "3", "1.0", "2.0", "True"]


def test_a_tracked_pool_counts_nothing_twice(queue):
    def taken():
        return {row.name: row.taken for row in clmem.report().library_pools}

    before, pool = taken(), clmem.TrackedPool(cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)), "once")
    pool(64).release()
    assert taken() == {**before, "once": 1}
