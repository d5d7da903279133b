"""Tells the library the names of a notebook's cells. Their code knows them only by a hash."""

from __future__ import annotations

import linecache
import os
import sys

from . import _library

_told: dict[str, str] = {}
# The library starts afresh in the child of a fork.
os.register_at_fork(after_in_child=_told.clear)


def name_cells() -> None:
    """Call it before the library names any site. It does nothing outside of IPython."""
    ipython = sys.modules.get("IPython")
    compiler = getattr(ipython.get_ipython(), "compile", None) if ipython else None
    name_of = getattr(compiler, "format_code_name", None)
    if name_of is None:
        return
    # IPython keeps the source of every cell there, for tracebacks.
    for file in list(linecache.cache):
        _label, name = name_of(file) or (None, None)
        if name and _told.get(file) != name:
            _library.call("name_cell", file, name)
            _told[file] = name
