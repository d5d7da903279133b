"""What clmem adds to whole programs, from the start of the process to its end."""

from __future__ import annotations

import argparse
import math
import os
import random
import shutil
import statistics
import sys
import time

from calls import BENCH, ROOT, Environment, output_of


def seconds_of(command: list[str], environment: Environment) -> float:
    start = time.perf_counter()
    output_of(command, environment)
    return time.perf_counter() - start


def median_with_interval(ratios: list[float]) -> str:
    """The 95% interval of a median lies between two of the sorted values, whatever their distribution."""
    ratios = sorted(ratios)
    outside = max(0, int(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios))) - 1)
    return f"{statistics.median(ratios):.3f}x ({ratios[outside]:.3f} to {ratios[-1 - outside]:.3f})"


def compare(name: str, command: list[str], library: str, seconds: float) -> None:
    """Runs pairs in either order, because single runs differ by far more than clmem costs."""
    ways: list[Environment] = [{}, {"OPENCL_LAYERS": library, "CLMEM_QUIET": "0"}]
    output_of(command, {})  # Fills the driver's cache.
    pairs: list[dict[int, float]] = []
    end = time.monotonic() + seconds
    while len(pairs) < 8 or time.monotonic() < end:
        pairs.append({way: seconds_of(command, ways[way]) for way in random.sample([0, 1], 2)})
    bare, cost = statistics.median(pair[0] for pair in pairs), [pair[1] / pair[0] for pair in pairs]
    print(f"{name}: {bare:.2f} s bare, {median_with_interval(cost)} with clmem, {len(pairs)} pairs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=["CLBlast", "clFFT", "pyopencl"])
    parser.add_argument("--library", default=str(ROOT / "target/release/libclmem.so"))
    parser.add_argument("--python", default=str(ROOT / "target/venv/bin/python"), help="one that has pyopencl")
    parser.add_argument("--seconds", type=float, default=120, help="for each program")
    options = parser.parse_args()
    commands = {
        "CLBlast": ["clblast_test_xaxpy"],
        "clFFT": ["clFFT-client", "-x", "1024", "-y", "1024", "-p", "20"],
        "pyopencl": [options.python, str(BENCH / "arrays.py")],
    }
    for name in options.only:
        if not shutil.which(commands[name][0]):
            sys.exit(f"{commands[name][0]} is missing: run `make setup-test`")
        compare(name, commands[name], os.path.abspath(options.library), options.seconds)


if __name__ == "__main__":
    main()
