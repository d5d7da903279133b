"""What the tracer adds to each call, and what `clmem timeline` needs for ten million calls."""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from calls import CALLS, ROOT, Environment, build, figures_of, medians

# The OpenCL calls in one repetition of each measurement. Two threads each make two.
CALLS_EACH = {"create": 2, "threads2": 2, "retain": 2, "argument": 1, "launch": 2}


def per_call(folder: Path, library: str, before: str | None, runs: int) -> None:
    off = {"OPENCL_LAYERS": library}
    ways: dict[str, Environment] = {"off": off, "on": {**off, "CLMEM_TRACE": f"{folder}/trace.jsonl"}}
    if before:
        ways["before"] = {"OPENCL_LAYERS": os.path.abspath(before)}
    found = medians(partial(figures_of, [f"{folder}/calls", *CALLS]), ways, runs)
    for name, title in CALLS.items():
        plain, traced = found["off"][name], found["on"][name]
        added = (traced - plain) / CALLS_EACH[name]
        older = f"; off is {plain / found['before'][name]:.2f}x the other library" if before else ""
        print(f"{title}: {plain:.0f} ns off, {traced / plain:.1f}x on, {added:+.0f} ns for each call{older}")


def peak_mib(process: subprocess.Popen[bytes]) -> float:
    """Waits for the process. Its own high-water mark, unlike rusage, does not include this interpreter's."""
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("VmHWM"))])
        time.sleep(0.05)
    assert process.returncode == 0
    return peak / 1024


def long_run(folder: Path, library: str, clmem: str) -> None:
    """Twenty million calls, of which the first ten million go down a pipe to `clmem timeline`."""
    trace = f"{folder}/trace.jsonl"
    traced = {"OPENCL_LAYERS": library, "CLMEM_TRACE": trace}
    growth = figures_of([f"{folder}/calls", "create", "growth"], traced)["growth"]
    print(f"twenty million calls: memory grew by {growth / 1024:.0f} KiB, the trace is {os.stat(trace).st_size:,} B")
    for calls in (1_000_000, 10_000_000):
        start = time.perf_counter()
        head = subprocess.Popen(["head", "-n", str(calls), trace], stdout=subprocess.PIPE)
        command = [clmem, "timeline", "/dev/stdin", "-o", "/dev/null"]
        peak = peak_mib(subprocess.Popen(command, stdin=head.stdout, stderr=subprocess.DEVNULL))
        head.wait()
        print(f"timeline of {calls:,} calls: {time.perf_counter() - start:.1f} s, {peak:.1f} MiB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["per_call", "long_run"])
    parser.add_argument("--release", type=Path, default=ROOT / "target/release")
    parser.add_argument("--before", metavar="LIBRARY", help="another libclmem.so, to compare with tracing off")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    library, clmem = (str(options.release.resolve() / name) for name in ("libclmem.so", "clmem"))
    # Not in /tmp, which may be memory: the long run writes 5 GB.
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as scratch:
        build(Path(scratch))
        if options.only != "long_run":
            per_call(Path(scratch), library, options.before, options.runs)
        if options.only != "per_call":
            long_run(Path(scratch), library, clmem)


if __name__ == "__main__":
    main()
