"""A CuPy loop that keeps a copy of each step on the card."""

import cupy

field, frames = cupy.random.rand(1 << 20), []
for _ in range(100):
    field = (field + cupy.roll(field, 1)) / 2
    frames.append(field.copy())
