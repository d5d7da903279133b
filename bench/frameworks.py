"""What clmem adds to a step in PyTorch, CuPy and RMM, beside each one's own tracker. It needs a card.

Two processes of one script differ by more than clmem costs. So each way has several, and they all take turns.
"""

from __future__ import annotations

import argparse
import random
import statistics
import sys
from subprocess import PIPE, Popen

from calls import BENCH
from programs import median_with_interval


def ask(worker: Popen[str]) -> None:
    print(file=worker.stdin, flush=True)


def answer(worker: Popen[str]) -> float:
    assert worker.stdout
    return float(worker.stdout.readline())


def compare(framework: str, clmem: str, copies: int, rounds: int) -> None:
    script = [sys.executable, str(BENCH / "framework_steps.py"), framework]
    ways = {
        "bare": [*script, "plain"],
        "clmem": [clmem, "run", "--quiet", "--", *script, "plain"],
        "--pools=off": [clmem, "run", "--quiet", "--pools=off", "--", *script, "plain"],
        "its own tracker": [*script, "tracked"],
    }
    workers = [(way, Popen(ways[way], stdin=PIPE, stdout=PIPE, text=True)) for way in ways for _ in range(copies)]
    for _, worker in workers:
        ask(worker)
    for _, worker in workers:
        answer(worker)
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(rounds):
        found: dict[str, list[float]] = {way: [] for way in ways}
        for way, worker in random.sample(workers, len(workers)):
            ask(worker)
            found[way].append(answer(worker))
        for way in ways:
            times[way].append(statistics.median(found[way]))
    for _, worker in workers:
        worker.communicate()
    bare = times.pop("bare")
    costs = (f"{way} {median_with_interval([it / base for it, base in zip(times[way], bare)])}" for way in times)
    print(f"{framework}: {statistics.median(bare) * 1e3:.2f} ms bare, {', '.join(costs)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clmem", default="clmem")
    parser.add_argument("--only", nargs="*", default=["PyTorch", "CuPy", "RMM"])
    parser.add_argument("--copies", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    for framework in options.only:
        compare(framework, options.clmem, options.copies, options.rounds)


if __name__ == "__main__":
    main()
