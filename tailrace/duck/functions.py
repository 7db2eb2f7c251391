"""Python functions over Arrow arrays. Whoever starts the server names their module; no client can."""

import importlib
import inspect
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from tailrace.duck.own_functions import OWN_FUNCTIONS
from tailrace.duck.quoting import RAISED_PREFIX
from tailrace.functions.numeric import arithmetic, narrowing
from tailrace.functions.numeric.columns import Numerics, read
from tailrace.functions.registry import FUNCTIONS
from tailrace.functions.signature import ANY, PREFIX
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, StartupError
from tailrace.model.types import SqlType

PYTHON_PREFIX = "python_"
_READ_TYPES: dict[str, Any] = {}
"""By name. Reading a type's name is most of what it costs to register a function."""
# A Python function is given Arrow's decimals, so its "numeric" needs a scale.
_DECIMAL = pa.decimal128(types.MAX_PRECISION, 9)


@dataclass(frozen=True)
class PythonFunction:
    name: str
    parameters: tuple[SqlType, ...]
    returns: SqlType
    python: Callable[..., Any]

    @property
    def duck_name(self) -> str:
        """It cannot clash with one of DuckDB's own."""
        return PYTHON_PREFIX + self.name


LOADED: dict[str, PythonFunction] = {}


def load_functions(module: str) -> None:
    """Load a module or file. Only databases that are opened afterwards have its functions."""
    try:
        if module.endswith(".py"):
            members = runpy.run_path(module)
        else:
            sys.path.append(str(Path.cwd()))
            members = vars(importlib.import_module(module))
        with duckdb.connect() as scratch:
            for member in members.values():
                if inspect.isfunction(member) and (signature := member.__dict__.get("sql_signature")):
                    *parameters, returns = (_sql_type(name, scratch) for name in (*signature[0], signature[1]))
                    name = member.__name__.lower()
                    LOADED[name] = PythonFunction(name, tuple(parameters), returns, member)
    except Exception as error:
        raise StartupError(f'cannot load functions from "{module}": {type(error).__name__}: {error}') from error
    if not LOADED:
        raise StartupError(f'"{module}" has no function that is marked with @tailrace.function')


def register_functions(database: duckdb.DuckDBPyConnection) -> None:
    for name, (python, parameters, returns) in (FUNCTIONS | OWN_FUNCTIONS).items():
        _register(database, PREFIX + name, python, parameters, returns)
    for each in LOADED.values():
        _register(database, each.duck_name, _guarded(each), [kind.duck for kind in each.parameters], each.returns.duck)


def _register(
    database: duckdb.DuckDBPyConnection, name: str, python: Callable[..., pa.Array], parameters: Any, returns: Any
) -> None:
    def call(*arguments: pa.Array | pa.ChunkedArray) -> pa.Array:
        try:
            return python(*(each.combine_chunks() if isinstance(each, pa.ChunkedArray) else each for each in arguments))
        except SqlError as error:
            # DuckDB passes on only the text of an exception.
            raise RuntimeError(f"{RAISED_PREFIX}{error.state} {error.message}") from None

    # DuckDB counts the parameters.
    call.__dict__["__signature__"] = inspect.Signature(
        [inspect.Parameter(f"argument{index}", inspect.Parameter.POSITIONAL_ONLY) for index in range(len(parameters))]
    )
    options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
    for kind in {*parameters, returns} - {ANY, *_READ_TYPES}:
        _READ_TYPES[kind] = database.sqltype(kind)
    given = None if ANY in parameters else [_READ_TYPES[kind] for kind in parameters]
    database.create_function(name, call, given, _READ_TYPES[returns], **options)


def _guarded(function: PythonFunction) -> Callable[..., pa.Array]:
    def call(*arrays: pa.Array) -> pa.Array:
        arguments = [
            _of_items(_as_decimals, values) if kind.element == types.NUMERIC else values
            for values, kind in zip(arrays, function.parameters, strict=True)
        ]
        try:
            result = function.python(*arguments)
            result = result if isinstance(result, pa.Array | pa.ChunkedArray) else pa.array(result)
            if len(result) != len(arrays[0]):
                raise ValueError(f"it returned {len(result)} values for {len(arrays[0])} rows")
            if function.returns.element == types.NUMERIC:
                return _of_items(_as_numerics, pa.chunked_array(result).combine_chunks())
            return result.cast(function.returns.arrow)
        except Exception as error:
            message = f"function {function.name} failed: {type(error).__name__}: {error}"
            raise SqlError(SqlState.EXTERNAL_ROUTINE, message) from None

    return call


def _of_items(convert: Callable[[pa.Array], pa.Array], values: pa.Array) -> pa.Array:
    if not pa.types.is_list(values.type):
        return convert(values)
    values = pa.concat_arrays([values])
    return pa.ListArray.from_arrays(values.offsets, convert(values.values), mask=values.is_null())


def _as_decimals(values: pa.Array) -> pa.Array:
    if Numerics.of(values).least_scales.max(initial=0) > _DECIMAL.scale:
        message = f"a Python function takes a numeric with at most {_DECIMAL.scale} decimals; round it"
        raise SqlError(SqlState.OUT_OF_RANGE, message)
    return narrowing.fitted(values, _DECIMAL.precision, _DECIMAL.scale).cast(_DECIMAL)


def _as_numerics(values: pa.Array) -> pa.Array:
    """The scale of a decimal is its whole column's, and says nothing of each value."""
    is_exact = pa.types.is_decimal(values.type) or pa.types.is_integer(values.type)
    return arithmetic.trim_scale(read((values if is_exact else values.cast(_DECIMAL)).cast(pa.string()))).arrow


def _sql_type(name: str, scratch: duckdb.DuckDBPyConnection) -> SqlType:
    # These mean less in DuckDB than in PostgreSQL.
    meanings = {"float": types.DOUBLE, "numeric": types.NUMERIC, "decimal": types.NUMERIC}
    if known := meanings.get(name.lower().removesuffix("[]")):
        return known.as_array if name.endswith("[]") else known
    try:
        return types.from_duck(str(scratch.sql(f"SELECT CAST(NULL AS {name})").types[0]))
    except (duckdb.Error, SqlError):
        raise ValueError(f'"{name}" is not a type that a function can have') from None
