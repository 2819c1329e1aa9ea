"""The compiled kernels: loading them, choosing an instruction set, and running a pass on a thread pool."""

import ctypes
import os
import weakref
from ctypes import c_char_p, c_int64, c_void_p
from functools import cache
from typing import Any

from handrail.backends.native import build
from handrail.backends.native.program import Program
from handrail.errors import ModelError, OptionError, UnsupportedModelError, first_line

#: Names an instruction set to use in place of the fastest, to compare them.
OVERRIDE = "HANDRAIL_INSTRUCTION_SET"


@cache
def _library() -> ctypes.CDLL:
    if not (path := build.library_path()).exists():
        raise UnsupportedModelError(
            f"The native backend's kernels were not built for {build.machine()} when Handrail was installed "
            "(`pip install -v` shows why)."
        )
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise UnsupportedModelError(
            f"The native backend's kernels cannot be loaded ({first_line(error)})."
        ) from None
    signatures: list[tuple[Any, Any, list[Any]]] = [
        (library.handrail_kernels, c_void_p, [c_char_p]),
        (library.handrail_open_pool, c_void_p, [c_int64]),
        (library.handrail_close_pool, None, [c_void_p]),
        (library.handrail_run, None, [c_void_p, c_void_p, c_void_p, c_int64, c_void_p]),
    ]
    for function, result, arguments in signatures:
        function.restype, function.argtypes = result, arguments
    return library


def usable_instruction_sets() -> list[str]:
    """Fastest first."""
    library = _library()
    return [
        name for name in build.INSTRUCTION_SETS[build.machine()] if library.handrail_kernels(name.encode())
    ]


def choose_instruction_set() -> str:
    if not (usable := usable_instruction_sets()):
        raise UnsupportedModelError(
            "The native backend needs AVX2 with FMA, or ARM64's dot products, and this processor has neither."
        )
    if (chosen := os.environ.get(OVERRIDE) or usable[0]) not in usable:
        raise OptionError(f"{OVERRIDE} is {chosen!r}, but this processor runs only {', '.join(usable)}.")
    return chosen


class Kernels:
    def __init__(self, instruction_set: str, threads: int) -> None:
        self._entry = _library().handrail_kernels(instruction_set.encode())
        self._pool = _library().handrail_open_pool(threads)
        if not self._pool:
            raise ModelError(f"There is no memory for {threads} threads. Ask for fewer.")
        # Not at exit, when a daemon thread may be in the middle of a pass.
        weakref.finalize(self, _library().handrail_close_pool, self._pool).atexit = False

    def run(self, program: Program) -> None:
        """One call into C, during which ctypes releases the GIL."""
        ops = program.ops
        _library().handrail_run(
            self._entry, self._pool, ops.ctypes.data, len(ops), ctypes.byref(program.current)
        )
