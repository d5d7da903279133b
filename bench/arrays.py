"""A typical pyopencl loop: each expression allocates temporaries and launches kernels."""

import numpy as np
import pyopencl as cl
import pyopencl.array

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
x = pyopencl.array.to_device(queue, np.ones(1 << 14, dtype=np.float32))
for _ in range(5000):
    x = 0.5 * x + x * x / 2
    queue.finish()
print(x.get()[0])
