"""Calling the compiled form of a kernel."""

import ctypes
import hashlib
import re
import struct
import subprocess
import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, get_args

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")
FOLDER = Path(__file__).parent


def kernel(source: Callable[P, int]) -> Callable[P, int]:
    """Mark a function that Python calls. Other functions of its module are compiled into those that call them."""
    dtypes = parameter_types(source)
    frame = struct.Struct(f"{sum(1 if dtype is None else 2 for dtype in dtypes)}q")

    @wraps(source)
    def call(*arguments: Any) -> int:
        words = []
        for argument, dtype in zip(arguments, dtypes, strict=True):
            if dtype is None:
                words.append(argument)
            elif argument.dtype == dtype and argument.flags.c_contiguous:
                words += (argument.ctypes.data, argument.size)
            else:
                raise TypeError(f"{source.__name__} needs a contiguous array of {dtype}")
        result = ctypes.c_int64()
        if _entry(source)(ctypes.byref(result), frame.pack(*words)):
            raise IndexError(f"{source.__name__} was stopped at the edge of an array")
        return result.value

    return call  # type: ignore[return-value]


def outlined(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function that is called, and not put in line: it is rare, or its loop needs the registers to itself."""
    function.__dict__["is_outlined"] = True
    return function


def parameter_types(source: Callable[..., int]) -> list[np.dtype[Any] | None]:
    """Return the type of each array's items, and None for an integer."""
    hints = [hint for name, hint in source.__annotations__.items() if name != "return"]
    return [None if hint is int else np.dtype(get_args(get_args(hint)[1])[0]) for hint in hints]


def library_path(module: str) -> Path:
    """The name follows the source of the module and of all that it imports, so a stale library is never loaded."""
    sources, wanted = dict[str, str](), [module, "compiler", "instructions"]
    while wanted:
        if (name := wanted.pop()) not in sources:
            sources[name] = (FOLDER / f"{name}.py").read_text("utf-8")
            wanted += re.findall(r"^from tailrace\.kernels\.(\w+) import", sources[name], re.MULTILINE)
    return FOLDER / "compiled" / f"{module}-{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}.so"


@cache
def _entry(source: Callable[..., int]) -> Callable[..., int]:
    return _library(source.__module__.rpartition(".")[2])[f"tailrace_{source.__name__}"]


@cache
def _library(module: str) -> ctypes.CDLL:
    if not (path := library_path(module)).exists():
        # Only a checkout whose kernels have been edited gets here.
        subprocess.run([sys.executable, "-m", "tailrace.kernels.compiler"], cwd=FOLDER.parents[1], check=True)
    return ctypes.CDLL(str(path))
