"""Each feature through each interface, on a small input and on one that is ten times the usual size."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from calls import BENCH, ROOT, output_of
from programs import seconds_of

Rows = Iterator[tuple[str, str]]
TEST = """
import pyopencl as cl, pytest
context = cl.create_some_context(interactive=False)
@pytest.mark.parametrize("size", range(1, {tests} + 1))
{marker}
def test_one(size):
    cl.Buffer(context, cl.mem_flags.READ_WRITE, size)
"""


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.1f} s"


def ratios(bare: list[str], ways: dict[str, list[str]], rounds: int) -> Rows:
    seconds_of(bare, {})  # Fills the driver's cache.
    for name, command in ways.items():
        pairs = (seconds_of(command, {"CLMEM_QUIET": "0"}) / seconds_of(bare, {}) for _ in range(rounds))
        yield name, f"{statistics.median(pairs):.2f}x"


def of_the_command(clmem: str, script: list[str], rounds: int) -> Rows:
    options = ["", "--check", "--usage", "--holders", "--report r.json --html r.html", "--trace t.jsonl"]
    yield from ratios(script, {f"run {it}": [clmem, "run", *it.split(), "--", *script] for it in options}, rounds)
    done = float(output_of([clmem, "run", "--", *script], {"CLMEM_QUIET": "0"}).split()[-1])
    yield "the wait at exit, with Python's own", milliseconds(time.time() - done)
    for arguments in ["report r.json", "report r.json --html r.html", "diff r.json r.json", "timeline t.jsonl -o t.json"]:
        yield arguments, milliseconds(seconds_of([clmem, *arguments.split()], {}))
    waiting = [clmem, "run", "--quiet", "--", *script, "wait"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        assert running.stdout
        running.stdout.readline()
        yield "top, once", milliseconds(seconds_of([clmem, "top", str(running.pid)], {}))
        running.communicate(b"\n")


def of_python(clmem: str, script: list[str]) -> Rows:
    for line in output_of([clmem, "run", "--", *script, "calls"], {}).splitlines():
        name, _, seconds = line.rpartition(": ")
        if name in ("stats", "report", "snapshot + diff", "watch"):
            yield f"Python: {name}", milliseconds(float(seconds))


def of_pytest(python: str, tests: int, rounds: int) -> Rows:
    Path("test_plain.py").write_text(TEST.format(tests=tests, marker=""))
    Path("test_marked.py").write_text(TEST.format(tests=tests, marker="@pytest.mark.clmem(leaks=False)"))
    pytest = [python, "-m", "pytest", "-q"]
    ways = {"pytest --clmem": [*pytest, "--clmem", "test_plain.py"], "pytest's marker": [*pytest, "test_marked.py"]}
    yield from ratios([*pytest, "test_plain.py"], ways, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clmem", default=str(ROOT / "target/release/clmem"))
    parser.add_argument("--python", required=True, help="one with pyopencl, pytest and clmem")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    table: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        os.chdir(folder)
        for steps, tests in [(500, 50), (50_000, 5000)]:
            script = [options.python, str(BENCH / "keeps.py"), str(steps)]
            rows = [*of_the_command(options.clmem, script, options.rounds), *of_python(options.clmem, script)]
            for name, figure in [*rows, *of_pytest(options.python, tests, options.rounds)]:
                table.setdefault(name, []).append(figure)
    print("\n".join(f"| {name} | {' | '.join(figures)} |" for name, figures in table.items()))


if __name__ == "__main__":
    main()
