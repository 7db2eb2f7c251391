"""Builds the libraries of kernels: Numba turns them into machine code, and Zig's linker makes the files.

Both are needed only here, so an installed server loads neither. To Numba, an array is a `Span`: a pointer and a length.
"""

import fcntl
import importlib
import inspect
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Numba reads these when it is imported. The library must run on any machine of its kind, and is optimized once, whole.
os.environ.update(NUMBA_CPU_NAME="generic", NUMBA_OPT="0")

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from tailrace.kernels import instructions
from tailrace.kernels.calling import FOLDER, library_path, parameter_types

_NOT_KERNELS = ("__init__", "calling", "compiler", "instructions", "primitives")
_OUTLINED: list[str] = []
"""A part of the mangled name of each."""
_OPTIONS = {"_nrt": False, "boundscheck": True, "error_model": "numpy", "no_cpython_wrapper": True}


def build() -> None:
    """Make each module's library, unless it is there."""
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (compiled := FOLDER / "compiled").mkdir(exist_ok=True)
        libraries = {library_path(module): kernels for module, kernels in _kernels().items()}
        for path in set(compiled.glob("*.so")) - libraries.keys():
            path.unlink()
        for path, kernels in libraries.items():
            if not path.exists():
                _link(_machine_code(kernels), path)


def _kernels() -> dict[str, list[Callable[..., int]]]:
    """Return them by module, having told Numba of the functions that they call."""
    found = defaultdict(list)
    for name in sorted(path.stem for path in FOLDER.glob("*.py") if path.stem not in _NOT_KERNELS):
        module = importlib.import_module(f"{__package__}.{name}")
        for function in vars(module).values():
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                _register(source := inspect.unwrap(function))
                if source is not function:
                    found[name].append(source)
    return found


def _machine_code(kernels: list[Callable[..., int]]) -> bytes:
    module = llvm.parse_assembly("")
    for source in kernels:
        module.link_in(_compiled(source))
    machine = llvm.Target.from_default_triple().create_target_machine(opt=3, reloc="pic", codemodel="small")
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _link(code: bytes, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (Path(folder) / "code.o").write_bytes(code)
        caches = {"ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder}
        command = [sys.executable, "-m", "ziglang", "cc", "-shared", "-nostdlib", "code.o", "-o", path.name]
        subprocess.run(command, check=True, cwd=folder, env=os.environ | caches)
        (Path(folder) / path.name).rename(path)


def _register(function: Callable[..., Any]) -> None:
    is_outlined = hasattr(function, "is_outlined")
    options = _OPTIONS | {"forceinline": not is_outlined, "no_cfunc_wrapper": True}
    overload(function, jit_options=options, strict=False)(lambda *_: function)
    if is_outlined:
        _OUTLINED.append(f"{len(function.__name__)}{function.__name__}B")


def _compiled(source: Callable[..., int]) -> Any:
    """Return an LLVM module that exports `int tailrace_NAME(int64 *result, int64 *arguments)`."""
    kinds = [
        types.int64 if dtype is None else instructions.Span(numba.from_dtype(dtype))
        for dtype in parameter_types(source)
    ]

    @intrinsic  # type: ignore[untyped-decorator]
    def unpacked(_: Any, frame: Any) -> Any:
        result = types.Tuple(kinds)
        return result(frame), lambda context, builder, _, given: instructions.unpack(context, builder, result, given[0])

    signature = (types.CPointer(types.int64),)
    entry = numba.njit(types.int64(*signature), no_cfunc_wrapper=True, **_OPTIONS)(
        lambda frame: source(*unpacked(frame))
    )
    module = llvm.parse_assembly(entry.inspect_llvm(signature))
    name = entry.overloads[signature].fndesc.mangled_name
    module.link_in(llvm.parse_assembly(str(_exported(f"tailrace_{source.__name__}", name))))
    for each in (*module.functions, *module.global_variables):
        if not (each.is_declaration or each.name.startswith("tailrace_")):
            each.linkage = "internal"
        if each.is_function and any(part in each.name for part in _OUTLINED):
            each.add_function_attribute("noinline")
    return module


def _exported(name: str, compiled_name: str) -> Any:
    """Numba's functions return a status, and take places for their result and for an exception."""
    module, pointer, status = ir.Module(), ir.PointerType(), ir.IntType(32)
    compiled = ir.Function(module, ir.FunctionType(status, [pointer] * 3), compiled_name)
    exported = ir.Function(module, ir.FunctionType(status, [pointer] * 2), name)
    builder, (result, frame) = ir.IRBuilder(exported.append_basic_block()), exported.args
    builder.ret(builder.call(compiled, [result, builder.alloca(pointer), frame]))
    return module


if __name__ == "__main__":
    build()
