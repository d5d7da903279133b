"""A function whose buffer only the garbage collector frees."""

import clmem
import pyopencl as cl

clmem.start()
context = cl.create_some_context(interactive=False)


class Solver:
    def __init__(self) -> None:
        self.grid = cl.Buffer(context, cl.mem_flags.READ_WRITE, 2 << 20)
        self.me = self


print(clmem.watch(Solver))
