"""What clmem adds to each call, as ratios from alternating runs."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent
Environment = dict[str, str]
Figures = dict[str, float]

CALLS = {
    "create": "create + release a buffer",
    "threads2": "the same on two threads",
    "retain": "retain + release",
    "argument": "set a kernel argument",
    "launch": "launch with an event",
}
# These come as ratios already.
IN_TURNS = {"create_in_turns": CALLS["create"], "launch_in_turns": CALLS["launch"], "step_in_turns": "set an argument + launch"}


def build(folder: Path) -> None:
    """Compiles whatever the folder lacks, so that it can be carried to a machine without headers."""
    shared = ["-shared", "-fPIC"]
    for output, source, flags in [
        ("calls", BENCH / "calls.c", ["-lOpenCL", "-ldl"]),
        ("libempty_layer.so", BENCH / "empty_layer.c", shared),
        ("libtest_driver.so", ROOT / "tests/fixtures/test_driver.c", shared),
        ("libcuda.so.1", ROOT / "tests/cuda/test_libcuda.c", [*shared, "-Wl,-soname,libcuda.so.1,-Bsymbolic"]),
        ("parts", BENCH / "parts.c", [f"-I{ROOT}/ffi/include", f"{folder}/libcuda.so.1", "-ldl"]),
    ]:
        if not (folder / output).exists():
            command = ["cc", "-O2", "-g", "-Wall", "-Werror", "-pthread", "-o", str(folder / output), str(source)]
            subprocess.run(command + flags, check=True)
    (folder / "test.icd").write_text(f"{folder}/libtest_driver.so\n")


def output_of(command: list[str], environment: Environment) -> str:
    everything = {**os.environ, "CLMEM_QUIET": "1", **environment}
    return subprocess.run(command, env=everything, check=True, capture_output=True, text=True).stdout


def figures_of(command: list[str], environment: Environment) -> Figures:
    return {name: float(value) for name, value in map(str.split, output_of(command, environment).splitlines())}


def medians(measure: Callable[[Environment], Figures], ways: dict[str, Environment], runs: int) -> dict[str, Figures]:
    """Takes the ways in turn, so that a change in the machine's mood hits them all."""
    rounds = [{way: measure(environment) for way, environment in ways.items()} for _ in range(runs)]
    return {way: {name: statistics.median(it[way][name] for it in rounds) for name in rounds[0][way]} for way in ways}


def per_call(folder: Path, library: str, peers: list[str], runs: int) -> None:
    ways: dict[str, Environment] = {
        "bare": {},
        "empty layer": {"OPENCL_LAYERS": f"{folder}/libempty_layer.so"},
        "clmem": {"OPENCL_LAYERS": library},
        "caller only": {"OPENCL_LAYERS": library, "CLMEM_STACK_DEPTH": "1"},
        "usage": {"OPENCL_LAYERS": library, "CLMEM_USAGE": "1"},
        "interposed": {"LD_PRELOAD": library},
        "both ways": {"OPENCL_LAYERS": library, "LD_PRELOAD": library},
    }
    for peer in peers:
        path, *settings = peer.split(",")
        variable = "LD_PRELOAD" if Path(path).name.startswith("libOpenCL") else "OPENCL_LAYERS"
        ways[Path(path).name] = {variable: path, **dict(setting.split("=", 1) for setting in settings)}
    found = medians(partial(figures_of, [f"{folder}/calls", *CALLS, *IN_TURNS]), ways, runs)
    bare = found.pop("bare")
    print("| call | bare | " + " | ".join(found) + " |")
    for name, title in CALLS.items():
        ratios = " | ".join(f"{figures[name] / bare[name]:.2f}" for figures in found.values())
        print(f"| {title} | {bare[name]:.1f} ns | {ratios} |")
    for name, title in IN_TURNS.items():
        ratios = " | ".join(f"{figures[name]:.2f}" for figures in found.values())
        print(f"| {title}, in turns with the driver | {bare[name]:.2f} | {ratios} |")


def scaling(folder: Path, library: str, _peers: list[str], runs: int) -> None:
    threads = min(8, len(os.sched_getaffinity(0)))
    nothing = {"OCL_ICD_VENDORS": f"{folder}/", "OCL_ICD_FILENAMES": ""}
    ways = {"bare": nothing, "clmem": {**nothing, "OPENCL_LAYERS": library, "LD_PRELOAD": library}}
    found = medians(partial(figures_of, [f"{folder}/calls", "threads1", f"threads{threads}"]), ways, runs)
    for way, figures in found.items():
        gain = threads * figures["threads1"] / figures[f"threads{threads}"]
        print(f"{way}: {figures['threads1']:.0f} ns a pair; {threads} threads give {gain:.1f}x the throughput of one")


def pool_parts(folder: Path, library: str, _peers: list[str], runs: int) -> None:
    stand_in = {"LD_LIBRARY_PATH": str(folder)}
    ways = {"bare": stand_in, "clmem": {**stand_in, "LD_PRELOAD": library}}
    found = medians(partial(figures_of, [f"{folder}/parts"]), ways, runs)
    allocation = found["clmem"]["allocation"]
    print(f"cuMemAlloc + cuMemFree on the stand-in driver: {allocation:.0f} ns (bare {found['bare']['allocation']:.0f} ns)")
    for name, title in [("part", "a pool's part"), ("new_part", "one at a new address")]:
        print(f"take + return {title}: {found['clmem'][name]:.0f} ns, {found['clmem'][name] / allocation:.2f}x that")


def memory(folder: Path, library: str, _peers: list[str], _runs: int) -> None:
    command = [f"{folder}/calls", "create", "growth", "million"]
    bare, counted = figures_of(command, {}), figures_of([*command, "report"], {"OPENCL_LAYERS": library})
    print(f"growth over ten million pairs: {counted['growth'] / 1024:.0f} KiB (bare {bare['growth'] / 1024:.0f} KiB)")
    print(f"each of a million live objects: {counted['million'] - bare['million']:.0f} bytes")
    print(f"the report on them: {counted['report'] / 1e9:.2f} s, {counted['report_lines']:.0f} lines")


def frames(folder: Path, library: str, _peers: list[str], runs: int) -> None:
    mex = ["mkoctfile", "--mex", "-DMEX", "-o", f"{folder}/calls_mex", str(BENCH / "calls.c"), "-lOpenCL"]
    subprocess.run(mex, check=True)
    # Nested calls make the interpreter's stack deeper than the deepest setting.
    script = f"addpath('{folder}'); function f(n), if n, f(n - 1); else, calls_mex(); end; end; f(8);"
    ways = {str(depth): {"OPENCL_LAYERS": library, "CLMEM_STACK_DEPTH": str(depth)} for depth in (1, 16, 64)}
    octave = ["octave-cli", "--norc", "--no-history", "--eval", script]
    cost = {way: it["create"] for way, it in medians(partial(figures_of, octave), {"bare": {}, **ways}, runs).items()}
    print(f"in Octave: {cost['16'] / cost['bare']:.2f}x with 16 frames, {cost['1'] / cost['bare']:.2f}x with one")
    print(f"each further frame: {(cost['64'] - cost['1']) / 63:.1f} ns")


def main() -> None:
    parts = {part.__name__: part for part in (per_call, scaling, pool_parts, memory, frames)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--library", default=str(ROOT / "target/release/libclmem.so"))
    parser.add_argument("--peer", action="append", default=[], metavar="PATH[,VARIABLE=VALUE...]")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--folder", type=Path, help="keep the compiled programs here, and use those that are there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        build(folder)
        for name in options.only:
            print(f"\n## {name}", flush=True)
            parts[name](folder, os.path.abspath(options.library), options.peer, options.runs)


if __name__ == "__main__":
    main()
