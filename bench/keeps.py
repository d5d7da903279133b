"""The program of features.py: keeps.py STEPS [calls | wait]. Like arrays.py, but it keeps each tenth result.

It prints the time at which it is done. With `calls`, it first prints what clmem's Python functions take at that point,
and with `wait` it waits for a line.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

import numpy as np
import pyopencl as cl
import pyopencl.array


def time_calls(step: Callable[[], object]) -> None:
    import clmem

    before = clmem.snapshot()
    calls: dict[str, Callable[[], object]] = {
        "stats": clmem.stats,
        "report": clmem.report,
        "snapshot + diff": lambda: clmem.diff(before, clmem.snapshot()),
        "watch": lambda: clmem.watch(step),
    }
    for name, call in calls.items():
        start = time.perf_counter()
        call()
        print(f"{name}: {time.perf_counter() - start}")


def main() -> None:
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    x, kept = pyopencl.array.to_device(queue, np.ones(1 << 10, dtype=np.float32)), []
    for step in range(int(sys.argv[1])):
        x = 0.5 * x + x * x / 2
        queue.finish()
        if step % 10 == 0:
            kept.append(x)
    if "calls" in sys.argv:
        time_calls(lambda: kept.append(x + 1))
    if "wait" in sys.argv:
        input("waiting\n")
    print(f"done: {time.time()}")


if __name__ == "__main__":
    main()
