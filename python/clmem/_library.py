"""Loads libclmem.so at its first use, and calls the functions of clmem.h."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_double, c_int32, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

ERROR_ARGUMENT = 1

# The types of the result and of the arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "diff_json": (c_char_p, c_char_p, c_char_p),
    "find_holders": (c_int32,),
    "last_error": (c_char_p,),
    "measure_begin": (c_int32, c_char_p, c_char_p, c_uint32),
    "measure_end": (c_char_p,),
    "measure_left": (c_int32, POINTER(c_uint64)),
    "measure_pause": (c_int32, c_uint32),
    "name_cell": (c_int32, c_char_p, c_char_p),
    "pool_pause": (c_int32, c_uint32),
    "pool_return": (c_int32, c_char_p, c_void_p),
    "pool_take": (c_int32, c_char_p, c_void_p),
    "pool_take_part": (c_int32, c_char_p, c_void_p, c_uint64),
    "purge": (c_int32, c_uint32),
    "purge_report": (c_char_p,),
    "purge_report_json": (c_char_p,),
    "report": (c_char_p,),
    "report_html": (c_char_p,),
    "report_json": (c_char_p,),
    "reuse": (c_int32, c_uint32),
    "scope_pop": (c_int32,),
    "scope_push_at": (c_int32, c_char_p, c_char_p),
    "snapshot_json": (c_char_p,),
    "start": (c_int32,),
    "stats": (c_int32, c_void_p, c_uint32),
    "watch_add": (c_int32, c_uint64, c_double),
    "watch_begin": (c_int32, POINTER(c_uint64)),
    "watch_end": (c_char_p, c_uint64, c_char_p),
    "watch_returned": (c_int32, c_uint64),
}
# These look at Python's objects, and so need the GIL.
KEEP_THE_GIL = {"find_holders", "start"}
# These take under a microsecond, which is less than it costs to hand the GIL over.
KEEP_THE_GIL |= {"pool_pause", "pool_return", "pool_take", "pool_take_part", "scope_pop", "scope_push_at"}


class Error(RuntimeError):
    """clmem could not do what was asked."""


def library_path() -> Path:
    """The wheel puts the library under the environment's prefix, or with `pip install --target` beside the package."""
    package = Path(os.path.abspath(__file__)).parent
    for prefix in (package.parent, package.parent.parent.parent.parent):
        library = prefix / "libexec/clmem/libclmem.so"
        if library.exists():
            return library
    raise Error(f"the package in {package} has no libclmem.so; install it again with pip")


@functools.cache
def functions() -> dict[str, Any]:
    path = str(library_path())
    releasing, keeping = ctypes.CDLL(path), ctypes.PyDLL(path)
    found = {name: (keeping if name in KEEP_THE_GIL else releasing)[f"clmem_{name}"] for name in SIGNATURES}
    for name, function in found.items():
        function.restype, *function.argtypes = SIGNATURES[name]
    if found["start"]() != 0:
        raise Error(found["last_error"]().decode())
    return found


def encoded(text: str) -> bytes:
    """A C string would end at a null character, and a path may hold what is no UTF-8."""
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def invoke(name: str, arguments: tuple[object, ...]) -> Any:
    return functions()[name](*(encoded(it) if isinstance(it, str) else it for it in arguments))


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns a status."""
    status = invoke(name, arguments)
    if status != 0:
        raise (ValueError if status == ERROR_ARGUMENT else Error)(invoke("last_error", ()).decode())


def text(name: str, *arguments: object) -> str:
    """Calls a function that returns text, which is empty after an error."""
    answer: str = invoke(name, arguments).decode()
    if not answer:
        raise Error(invoke("last_error", ()).decode())
    return answer
