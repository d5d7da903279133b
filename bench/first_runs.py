"""What --reuse adds to a program's first run, when clmem's cache is empty, from its start to the end of its exit."""

from __future__ import annotations

import argparse
import random
import statistics
import subprocess
import tempfile

from calls import BENCH, ROOT, output_of
from programs import median_with_interval, seconds_of


def first_run(command: list[str], is_driver_cold: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = {"CLMEM_CACHE_DIR": f"{folder}/clmem"}
        if is_driver_cold:
            environment |= {"POCL_CACHE_DIR": f"{folder}/pocl", "CUDA_CACHE_PATH": f"{folder}/cuda"}
        return seconds_of(command, environment)


def compare(name: str, command: list[str], clmem: str, rounds: int) -> None:
    ways = [command, [clmem, "run", "--reuse", "--quiet", "--", *command]]
    output_of(command, {})  # Fills the driver's cache, and the program's own.
    for state, is_cold in [("cold", True), ("warm", False)]:
        pairs = [{way: first_run(ways[way], is_cold) for way in random.sample([0, 1], 2)} for _ in range(rounds)]
        bare = statistics.median(pair[0] for pair in pairs)
        cost = median_with_interval([pair[1] / pair[0] for pair in pairs])
        print(f"{name}, driver's cache {state}: {bare:.2f} s bare, {cost} with --reuse (target: 1.1x)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=["pyFAI", "clFFT", "pyopencl", "differing", "failing"])
    parser.add_argument("--clmem", default=str(ROOT / "target/release/clmem"))
    parser.add_argument("--python", default=str(ROOT / "target/venv/bin/python"), help="one that has pyFAI")
    parser.add_argument("--rounds", type=int, default=15, help="pairs of runs for each figure")
    options = parser.parse_args()
    builds = str(ROOT / "target/bench-builds")
    subprocess.run(["cc", "-O2", "-Wall", "-Werror", "-o", builds, BENCH / "builds.c", "-lOpenCL"], check=True)
    commands = {
        "differing": [builds],
        "failing": [builds, "fail"],
        "pyFAI": [options.python, str(BENCH / "integrate.py")],
        "clFFT": ["clFFT-client", "-x", "1024", "-y", "1024", "-p", "20"],
        "pyopencl": [options.python, str(BENCH / "arrays.py")],
    }
    for name in options.only:
        compare(name, commands[name], options.clmem, options.rounds)


if __name__ == "__main__":
    main()
