"""A simulation that keeps a copy of each step on the device."""

import numpy as np
import pyopencl as cl
import pyopencl.array


class Sim:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self.field = pyopencl.array.zeros(queue, 1 << 18, np.float32)
        self.frames: list[pyopencl.array.Array] = []

    def advance(self) -> None:
        self.field += 1
        self.frames.append(self.field * 2)


sim = Sim(cl.CommandQueue(cl.create_some_context(interactive=False)))
for _ in range(200):
    sim.advance()
sim.field.finish()
