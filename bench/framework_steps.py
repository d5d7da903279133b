"""A worker of frameworks.py: framework_steps.py FRAMEWORK plain | tracked. For each line of input, it prints a step's time."""

from __future__ import annotations

import os
import statistics
import sys
import time
from collections.abc import Callable

Step = Callable[[], object]


def pytorch(is_tracked: bool) -> Step:
    """Trains a small GPT-2. The host's work sets its pace, so nothing that a tool adds can hide behind the card's."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    if is_tracked:
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    shape = GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=8192, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(shape).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        tokens = torch.randint(8192, (8, 128), device="cuda")
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    return step


def cupy(is_tracked: bool) -> Step:
    import cupy
    from cupy.cuda.memory_hooks import LineProfileHook

    if is_tracked:
        LineProfileHook().__enter__()
    values = cupy.ones(1 << 16)
    return lambda: float(sum((cupy.sqrt(values * factor + 1) for factor in range(50)), values)[0])


def rmm(is_tracked: bool) -> Step:
    import rmm

    pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), initial_pool_size=1 << 28)
    rmm.mr.set_current_device_resource(rmm.mr.TrackingResourceAdaptor(pool, capture_stacks=True) if is_tracked else pool)
    source = rmm.DeviceBuffer(size=1 << 16)
    return lambda: [source.copy() for _ in range(200)][-1].tobytes()


def seconds_of(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main() -> None:
    step = {"PyTorch": pytorch, "CuPy": cupy, "RMM": rmm}[sys.argv[1]](sys.argv[2] == "tracked")
    step()
    # All workers get the same two cores, because the place of a process's threads shows in its time.
    cores = sorted(os.sched_getaffinity(0))[-3::2]
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)
    for _ in sys.stdin:
        print(statistics.median(seconds_of(step) for _ in range(9)), flush=True)


if __name__ == "__main__":
    main()
