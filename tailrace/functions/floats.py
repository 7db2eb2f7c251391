"""Arithmetic on floats that are very large, very small or not finite, with PostgreSQL's errors.

Planned SQL computes all other rows itself, so this is seldom called.

A partial sum is made before it is known whether a join will keep its rows, and so must not fail. It becomes a NaN
whose bits name the error instead. Adding passes those bits on, and the query that reads the sum raises the error.
"""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.functions.signature import Function
from tailrace.model.errors import SqlError, SqlState

UNUSUAL = "unusual_floats"
OVERFLOW, UNDERFLOW = np.array([0x7FF8_0F10_A700_0001, 0x7FF8_0F10_A700_0002]).view(np.float64)
_Floats = npt.NDArray[np.floating]
_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


def computed(programs: pa.Array, operands: pa.Array) -> pa.Array:
    """Run one program in postfix, such as `0 1 * check`, on each row's list of operands.

    `2` takes that operand, `real` narrows it, and `overflow` stands for a result that has overflowed. Errors are NaNs
    until `check` raises them.
    """
    flat = operands.flatten()
    columns = flat.fill_null(0).to_numpy().reshape(len(operands), -1).T
    absent = np.asarray(flat.is_null()).reshape(len(operands), -1).T
    stack: list[tuple[_Floats, npt.NDArray[np.bool_]]] = []
    errors = np.zeros(len(operands))
    with np.errstate(all="ignore"):
        for word in programs[0].as_py().split():
            if word.isdecimal():
                stack.append((columns[int(word)], absent[int(word)]))
                continue
            value, is_null = stack.pop()
            if word in _OPERATORS:
                left, is_left_null = stack.pop()
                is_null = is_null | is_left_null
                value = _operated(word, left, value, ~is_null, errors)
            elif word == "overflow":
                errors[~is_null] = OVERFLOW
            elif word == "check":
                _check(np.where(errors == 0, np.where(is_null, 0, value), errors))
            else:
                value = value.astype(np.float32) if word == "real" else -value
            stack.append((value, is_null))
    [(value, is_null)] = stack
    return pa.array(np.where(errors == 0, value, errors), mask=is_null & (errors == 0))


def _operated(symbol: str, a: _Floats, b: _Floats, is_known: npt.NDArray[np.bool_], errors: _Floats) -> _Floats:
    """A row's first error goes into `errors`."""
    result: _Floats = _OPERATORS[symbol](a, b)
    counts = is_known & (errors == 0)
    if symbol == "/" and (counts & (b == 0) & ~np.isnan(a)).any():
        raise SqlError(SqlState.DIVISION_BY_ZERO, "division by zero")
    counts &= np.isfinite(a) & np.isfinite(b)
    errors[counts & np.isinf(result)] = OVERFLOW
    if symbol in "*/":
        errors[counts & (result == 0) & (a != 0) & (b != 0)] = UNDERFLOW
    return result


def _check(values: _Floats) -> None:
    for error, name in ((OVERFLOW, "overflow"), (UNDERFLOW, "underflow")):
        if (values.view(np.int64) == error.view(np.int64)).any():
            raise SqlError(SqlState.OUT_OF_RANGE, f"value out of range: {name}")


FUNCTIONS = {UNUSUAL: Function(computed, ("VARCHAR", "DOUBLE[]"), "DOUBLE")}
