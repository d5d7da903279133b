"""What --reuse=buffers does for temporaries, in C and in pyopencl, as ratios from alternating runs."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from calls import BENCH, ROOT, Environment, figures_of, medians, output_of


def peak_ratio(command: list[str], pooled: Environment) -> float:
    """The peak with the pool over the peak without, both from clmem's report."""
    peaks: list[int] = []
    for reuse in ("buffers", "0"):
        with tempfile.TemporaryDirectory() as folder:
            output_of(command, {**pooled, "CLMEM_REUSE": reuse, "CLMEM_REPORT": f"{folder}/report.json"})
            peaks.append(json.loads(Path(folder, "report.json").read_text())["totals"]["peak_bytes"])
    return peaks[0] / peaks[1]


def temporaries(program: Path, sizes: list[str], pooled: Environment, runs: int) -> None:
    if not program.exists():
        subprocess.run(["cc", "-O2", "-Wall", "-Werror", "-o", program, BENCH / "temporaries.c", "-lOpenCL"], check=True)
    print("| temporaries | made once | bare | pooled | peak |")
    for mib in sizes:
        command = [str(program), mib]
        found = medians(partial(figures_of, command), {"bare": {}, "pooled": pooled}, runs)
        ratios = " | ".join(f"{found[way]['ratio']:.2f}" for way in found)
        print(f"| {mib} MiB | {found['bare']['once']:.0f} us | {ratios} | {peak_ratio(command, pooled):.2f} |", flush=True)


def expressions(python: str, pooled: Environment, runs: int) -> None:
    print("| pyopencl | its own pool | bare | accounted | pooled | peak |")
    for kib in (64, 1024, 65536):
        command = [python, str(BENCH / "expressions.py"), str(kib * 256)]
        ways: list[tuple[list[str], Environment]] = [([*command, "own-pool"], {}), (command, {})]
        ways += [(command, {**pooled, "CLMEM_REUSE": "0"}), (command, pooled)]
        rounds = [[figures_of(*way)["step"] for way in ways] for _ in range(runs)]
        floor = statistics.median(times[0] for times in rounds)
        ratios = " | ".join(f"{statistics.median(times[way] / times[0] for times in rounds):.2f}" for way in (1, 2, 3))
        print(f"| {kib} KiB | {floor:.0f} us | {ratios} | {peak_ratio(command, pooled):.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=ROOT / "target/release/libclmem.so")
    parser.add_argument("--program", type=Path, default=ROOT / "target/bench-temporaries", help="built if it is missing")
    parser.add_argument("--python", default=str(ROOT / "target/venv/bin/python"), help="one that has pyopencl")
    parser.add_argument("--mib", nargs="*", default=["1", "16", "64", "256"], help="the sizes of the temporaries")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    # Both ways in, as under `clmem run`, because the CUDA toolkit's loader has no layers.
    library = str(options.library.resolve())
    pooled = {"OPENCL_LAYERS": library, "LD_PRELOAD": library, "CLMEM_REUSE": "buffers"}
    temporaries(options.program.resolve(), options.mib, pooled, options.runs)
    expressions(options.python, pooled, options.runs)


if __name__ == "__main__":
    main()
