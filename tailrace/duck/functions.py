"""Python functions over Arrow arrays. Whoever starts the server names their module; no client can."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from tailrace.duck.own_functions import OWN_FUNCTIONS
from tailrace.duck.python.caller import caller_of
from tailrace.duck.python.pool import CallError, CallInterruptedError, Pool, WorkerLostError
from tailrace.duck.quoting import RAISED_PREFIX
from tailrace.functions.numeric import arithmetic, narrowing
from tailrace.functions.numeric.columns import Numerics, read
from tailrace.functions.registry import FUNCTIONS
from tailrace.functions.signature import ANY, PREFIX
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, StartupError, canceled
from tailrace.model.types import SqlType

PYTHON_PREFIX = f"{PREFIX}python_"
# Defaults, checks and generated columns of format 1 call this name, with no caller.
_FORMAT_1_PREFIX = "python_"
_READ_TYPES: dict[str, Any] = {}
"""By name. Reading a type's name is most of what it costs to register a function."""
# A Python function is given Arrow's decimals, so its "numeric" needs a scale.
_DECIMAL = pa.decimal128(types.MAX_PRECISION, 9)


@dataclass(frozen=True)
class PythonFunction:
    name: str
    parameters: tuple[SqlType, ...]
    returns: SqlType
    pool: Pool

    @property
    def duck_name(self) -> str:
        """It cannot clash with one of DuckDB's own. After its parameters, it takes the number of the `Caller`."""
        return PYTHON_PREFIX + self.name


LOADED: dict[str, PythonFunction] = {}


def calls_python(sql: str) -> bool:
    """Might this stored expression call a Python function? The prefix of format 1 is a part of today's."""
    return any(_FORMAT_1_PREFIX + name.lower() in sql.lower() for name in LOADED)


def load_functions(module: str) -> Pool:
    """Have a worker load a module or file. Only databases that are opened afterwards have its functions."""
    pool = Pool(module)
    try:
        with duckdb.connect() as scratch:
            for name, (taken, given) in pool.signatures().items():
                *parameters, returns = (_sql_type(each, scratch) for each in (*taken, given))
                LOADED[name] = PythonFunction(name, tuple(parameters), returns, pool)
    except (CallError, WorkerLostError, ValueError) as error:
        raise StartupError(f'cannot load functions from "{module}": {error}') from error
    if not LOADED:
        raise StartupError(f'"{module}" has no function that is marked with @tailrace.function')
    return pool


def register_functions(database: duckdb.DuckDBPyConnection) -> None:
    for name, (python, parameters, returns) in (FUNCTIONS | OWN_FUNCTIONS).items():
        _register(database, PREFIX + name, python, parameters, returns)
    for each in LOADED.values():
        kinds = [kind.duck for kind in each.parameters]
        _register(database, each.duck_name, partial(_call_for_caller, each), [*kinds, "BIGINT"], each.returns.duck)
        _register(database, _FORMAT_1_PREFIX + each.name, partial(_call, each, None), kinds, each.returns.duck)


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


def _call_for_caller(function: PythonFunction, *arrays: pa.Array) -> pa.Array:
    return _call(function, arrays[-1][0].as_py() if len(arrays[-1]) else None, *arrays[:-1])


def _call(function: PythonFunction, number: int | None, *arrays: pa.Array) -> pa.Array:
    caller, failed = caller_of(number), f"function {function.name} failed"
    if caller.given_up:
        raise SqlError(SqlState.ROUTINE_GIVEN_UP, caller.given_up)
    arguments = [
        _of_items(_as_decimals, values) if kind.element == types.NUMERIC else values
        for values, kind in zip(arrays, function.parameters, strict=True)
    ]
    try:
        result = function.pool.call(function.name, arguments, caller)
        result.validate(full=True)
        if len(result) != len(arrays[0]):
            raise ValueError(f"it returned {len(result)} values for {len(arrays[0])} rows")
        if function.returns.element == types.NUMERIC:
            return _of_items(_as_numerics, result)
        return result.cast(function.returns.arrow)
    except CallInterruptedError:
        caller.has_lost_call = True
        raise canceled() from None
    except CallError as error:
        raise SqlError(SqlState.EXTERNAL_ROUTINE, f"{failed}: {error}") from None
    except WorkerLostError as error:
        if caller.is_watched:
            raise SqlError(SqlState.EXTERNAL_ROUTINE, f"{failed}: {error}") from None
        caller.given_up = f"{failed}: {error}"
        raise SqlError(SqlState.ROUTINE_GIVEN_UP, caller.given_up) from None
    except Exception as error:
        raise SqlError(SqlState.EXTERNAL_ROUTINE, f"{failed}: {type(error).__name__}: {error}") from None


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
