import ast

import pytest

SUITE = """\
import concurrent.futures, unittest
import numpy as np, pyopencl as cl, pyopencl.array as cla, pytest
kept = []

@pytest.fixture(scope="module")
def queue():
    queue = cl.CommandQueue(cl.create_some_context(False))
    _not_the_tests = cla.empty(queue, 16 << 20, np.uint8)
    yield queue

def array(queue, mebibytes):
    return cla.zeros(queue, mebibytes << 18, np.float32)

@pytest.mark.clmem(max_peak="4M", leaks=False)
def test_clean(queue):
    cycle = [array(queue, 1) * 0.5 + 1]
    cycle.append(cycle)

@pytest.mark.clmem(max_peak="4M")
def test_peak(queue):
    array(queue, 8)

@pytest.mark.clmem(max_peak=4 << 20)
def test_peak_on_a_thread(queue):
    with concurrent.futures.ThreadPoolExecutor() as threads:
        threads.submit(array, queue, 6).result()

@pytest.mark.clmem
def test_leak(queue):
    kept.append(array(queue, 2))

@pytest.mark.clmem
def test_leaked_program(queue):
    kept.append(cl.Program(queue.context, "kernel void nothing() {}").build())

@pytest.mark.clmem(leaks=True)
def test_allowed_leak(queue):
    kept.append(array(queue, 1))

@pytest.mark.xfail(strict=True)
@pytest.mark.clmem
def test_known_leak(queue):
    kept.append(array(queue, 1))

@pytest.mark.clmem(max_peak="plenty")
def test_typo():
    pass

@pytest.mark.clmem
def test_own_failure(queue):
    assert array(queue, 1) is None

def test_unmarked(queue):
    array(queue, 12)
"""


@pytest.mark.parametrize("options", [[], ["--clmem", "-n", "2"]])
def test_the_marker_fails_tests_and_names_their_lines(python, options):
    said = python(SUITE, "-m", "pytest", "-q", "script.py", *options, status=1)
    assert "6 failed, 3 passed, 1 xfailed" in said
    for part in [
        "test_peak: peak 8 MiB, which is more than the 4 MiB allowed\n",
        "up to 8 MiB from array (script.py:12), through pyopencl; called from test_peak (script.py:21)\n",
        "test_peak_on_a_thread: peak 6 MiB, which",
        "left 1 buffer (2 MiB) from array (script.py:12), through pyopencl; called from test_leak (script.py:30)\n",
        "left 1 program from test_leaked_program (script.py:34)",
        'cannot be "plenty"',
    ]:
        assert part in said
    assert ("memory ====" in said) == bool(options)
    if options:
        largest = said.split("the most device memory")[1].splitlines()[1:3]
        assert largest[0] == "script.py::test_unmarked: peak 12 MiB"
        assert largest[1].startswith("script.py::test_peak: peak 8 MiB")


CLASSES = """\
import unittest
import pyopencl as cl, pytest
pytestmark = pytest.mark.clmem(max_peak="2M")
context, kept = cl.create_some_context(False), []

def buffer(mebibytes):
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, mebibytes << 20)

class TestClassic(unittest.TestCase):
    def setUp(self):
        self.grid = buffer(8)
        self.addCleanup(lambda: kept.append(buffer(8)))
    def tearDown(self):
        buffer(8)
        self.result = None
    def test_clean(self):
        self.result = buffer(1)
    def test_leak(self):
        kept.append(buffer(1))
    def test_peak(self):
        buffer(3)
    def test_own_failure(self):
        self.assertEqual(self.grid.size, 7)
    @unittest.skip("not today")
    def test_skipped(self):
        kept.append(buffer(1))

class TestAwaiting(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.grid = buffer(8)
    async def test_clean(self):
        buffer(1)
    async def test_leak(self):
        kept.append(buffer(1))

@pytest.fixture
def grid():
    yield buffer(8)

def test_late_fixture(request):
    request.getfixturevalue("grid")
"""


def test_what_sets_a_test_up_or_tears_it_down_does_not_count(python):
    said = python(CLASSES, "-m", "pytest", "-q", "script.py", status=1)
    assert "4 failed, 3 passed, 1 skipped" in said
    for part in [
        "TestClassic::test_leak: peak 1 MiB; left 1 buffer (1 MiB) behind\n",
        "TestAwaiting::test_leak: peak 1 MiB; left 1 buffer (1 MiB) behind\n",
        "TestClassic::test_peak: peak 3 MiB, which is more than the 2 MiB allowed\n",
        "AssertionError: 8388608 != 7",
    ]:
        assert part in said
    assert "setUp (script.py" not in said


def test_a_suite_that_does_not_ask_for_clmem_does_not_load_it(python):
    test = "def test_maps(): assert 'libclmem' not in open('/proc/self/maps').read()"
    assert "1 passed" in python(test, "-m", "pytest", "-q", "script.py")


def test_the_cell_magic(python):
    script = """
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config
        shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
        results = [shell.run_cell(cell, store_history=True) for cell in [
            "%load_ext clmem",
            "import pyopencl as cl\\ncontext = cl.create_some_context(False)",
            "%%clmem\\n\\ncl.Buffer(context, 1, 4096)\\nkept = cl.Buffer(context, 1, 1024)\\nkept.size",
            "%%clmem\\n1 / 0",
            "%%clmem\\nkept.size;",
        ]]
        print([(it.success, it.result) for it in results[2:]])
    """
    said = python(script)
    assert "clmem: In[3]: peak 4 KiB; left 1 buffer (1 KiB) behind" in said
    assert "up to 4 KiB from <module> (In[3]:3), through pyopencl" in said
    assert "left 1 buffer (1 KiB) from <module> (In[3]:4), through pyopencl" in said
    assert said.endswith("[(True, 1024), (False, None), (True, None)]\n")


def test_cells_that_are_compiled_under_a_hash_are_named_by_their_numbers(python):
    script = """
        import zlib
        from IPython.core.compilerop import CachingCompiler
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        class AsJupyter(CachingCompiler):
            def get_code_name(self, raw_code, code, number):
                return f"/tmp/ipykernel_1/{zlib.crc32(raw_code.encode())}.py"

        shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}), compiler_class=AsJupyter)
        keep = "kept.append(cl.Buffer(context, 1, 1024))"
        for cell in [
            "import clmem, pyopencl as cl\\nclmem.start(); context = cl.create_some_context(False); kept = []",
            keep,
            "before = clmem.snapshot()",
            keep,
            "print([(row.count, row.site) for row in clmem.diff(before).holdings])",
            "try: cl.Buffer(context, 1, 1 << 50)\\nexcept cl.Error: pass",
            "report = clmem.report(); print(report.out_of_memory.message)",
            "assert not any('(cell ' in form for form in (report.message, report.json, report.html))",
            "%load_ext clmem",
            "%%clmem\\nlast = cl.Buffer(context, 1, 2048)",
        ]:
            shell.run_cell(cell, store_history=True).raise_error()
    """
    said = python(script)
    # The cell that ran twice is one site, under its latest number.
    [changed] = ast.literal_eval(said.splitlines()[0])
    assert changed[0] == 1 and changed[1].startswith("<module> (In[4]:1), through pyopencl")
    assert "at <module> (In[6]:1), through pyopencl" in said
    assert "2 KiB in 2 buffers from <module> (In[4]:1), through pyopencl" in said
    assert "left 1 buffer (2 KiB) from <module> (In[10]:2), through pyopencl" in said


@pytest.mark.parametrize(
    ("argument", "error"),
    [("peak=1", "clmem() got an unexpected keyword argument 'peak'"), ("leaks='no'", "leaks cannot be 'no'")],
)
def test_a_wrong_argument_of_the_marker_is_named(python, argument, error):
    test = f"import pytest\n@pytest.mark.clmem({argument})\ndef test_it(): pass"
    assert error in python(test, "-m", "pytest", "-q", "script.py", status=1)


def test_the_marker_collects_garbage_only_after_a_test_that_left_objects(python):
    script = """
        import gc, pyopencl as cl, pytest
        context, collect, collections = cl.create_some_context(False), gc.collect, []
        gc.collect = lambda: collections.append(collect())

        @pytest.mark.clmem
        @pytest.mark.parametrize("is_cycle, before", [(False, 0), (True, 0), (False, 1)])
        def test_one(is_cycle, before):
            assert len(collections) == before
            held = [cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)]
            held.append(held if is_cycle else None)
    """
    assert "3 passed" in python(script, "-m", "pytest", "script.py")
