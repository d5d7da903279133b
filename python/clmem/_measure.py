"""Measures one test or one cell."""

from __future__ import annotations

import ctypes
import gc

from . import _library
from ._cells import name_cells
from ._results import Measured, parsed


def begin(name: str, max_peak: str | int | None = None, may_leak: bool = True) -> None:
    _library.call("measure_begin", name, "off" if max_peak is None else str(max_peak), may_leak)


def pause(is_paused: bool) -> None:
    _library.call("measure_pause", is_paused)


def has_left_objects() -> bool:
    count = ctypes.c_uint64()
    _library.call("measure_left", count)
    return count.value > 0


def end(collect: bool) -> Measured:
    try:
        name_cells()
        # A collection takes longer than many a test.
        if collect and has_left_objects():
            gc.collect()
            _library.call("find_holders")
    finally:
        answer = _library.text("measure_end")
    return parsed(Measured, answer)
