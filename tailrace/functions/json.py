"""json and jsonb, as text. DuckDB's own functions would respell numbers, and take the first of two equal keys.

An argument named `how` or `operation` is a constant, from the kernel that takes it. Stored defaults and checks hold
these numbers, so none may change its meaning.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.functions.signature import Function
from tailrace.kernels import json_parts, json_trees, jsonb
from tailrace.kernels.fields import SPARE
from tailrace.kernels.primitives import Bytes, Int32s, Int64s
from tailrace.model.arrow import Mask, fixed_width, text_from_parts, text_parts, validity_of
from tailrace.model.errors import SqlError, SqlState

_MOST_BYTES = 1 << 30
_LONG_VALUE = 1 << 16
_IS_NULL = 1
_FAULTS = {
    json_trees.INVALID: (SqlState.INVALID_TEXT, 'invalid input syntax for type json: "{}"'),
    json_trees.HAS_NUL: (SqlState.UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape: text cannot hold \\u0000"),
    json_trees.OVERFLOWS: (SqlState.OUT_OF_RANGE, "value overflows numeric format"),
    jsonb.IS_SCALAR: (SqlState.INVALID_PARAMETER_VALUE, "cannot set or delete a part of a scalar"),
    jsonb.IS_OBJECT: (SqlState.INVALID_PARAMETER_VALUE, "cannot delete from an object by an integer index"),
    jsonb.NULL_STEP: (SqlState.NULL_NOT_ALLOWED, "a path element is null"),
    jsonb.NOT_AN_INDEX: (SqlState.INVALID_TEXT, "a path element in an array is not an integer"),
    jsonb.KEY_EXISTS: (SqlState.INVALID_PARAMETER_VALUE, "cannot replace an existing key"),
}
_NO_TEXTS, _NO_PATHS = pa.array([], pa.string()), pa.array([], pa.list_(pa.string()))


class _Texts(NamedTuple):
    data: Bytes
    edges: Int32s

    @classmethod
    def of(cls, values: pa.Array) -> "_Texts":
        edges, data = text_parts(values if values.type == pa.string() else values.cast(pa.string()))
        return cls(data, edges)

    @property
    def size(self) -> int:
        return int(self.edges[-1] - self.edges[0])

    @property
    def longest(self) -> int:
        return int(np.diff(self.edges).max(initial=0))

    def most_values(self) -> int:
        """Return a bound on the number of JSON values in any one text."""
        if (longest := self.longest) < _LONG_VALUE:
            return longest + 1
        return 1 + sum(int(np.count_nonzero(self.data == mark)) for mark in b",[{")


def read(texts: pa.Array, is_jsonb: bool) -> pa.Array:
    """Return the json or jsonb that each text spells, or NULL if it spells none."""
    results, faults = _applied(jsonb.NORMALIZE if is_jsonb else jsonb.CHECK, texts)
    return results if is_jsonb else pc.if_else(fixed_width(faults == 0, None, pa.bool_()), texts, None)


def parts(values: pa.Array, how: int) -> pa.Array:
    """Return a list for each value. BY_KEY demands objects, and BY_INDEX arrays."""
    if how & json_parts.IS_JSONB and how & json_parts.BY_KEY:
        # A value that an earlier release stored may have a key twice.
        values = _checked(jsonb.NORMALIZE, values)
    texts, is_valid = _Texts.of(values), _all_valid(values).view(np.uint8)
    if how & (json_parts.AS_TEXT | json_parts.KEYS):
        _refuse_nul(texts, is_valid)
    if how & (json_parts.BY_KEY | json_parts.BY_INDEX):
        json_parts.first_bytes(*texts, is_valid, kinds := np.empty(len(values), np.uint8))
        wanted, name = (json_parts.OBJECT, "object") if how & json_parts.BY_KEY else (json_parts.ARRAY, "array")
        if (kinds != wanted * is_valid).any():
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f"the JSON value is not an {name}")
    most = texts.size // 2 + len(values)
    out, edges = np.empty(texts.size + SPARE, np.uint8), np.empty(most + 1, np.int32)
    is_part_valid, list_edges = np.empty(most, np.uint8), np.empty(len(values) + 1, np.int32)
    count = json_parts.split(how, *texts, is_valid, out, edges, is_part_valid, list_edges)
    items = text_from_parts(edges[: count + 1], out, is_part_valid[:count].view(np.bool_))
    return pa.ListArray.from_arrays(list_edges, items, mask=values.is_null())


def _read(texts: pa.Array, is_jsonb: pa.Array) -> pa.Array:
    return read(texts, bool(_constant(is_jsonb)))


def _parts(values: pa.Array, how: pa.Array) -> pa.Array:
    return parts(values, _constant(how))


def _part(values: pa.Array, steps: pa.Array, how: pa.Array) -> pa.Array:
    return _found(values, steps, np.arange(len(steps) + 1, dtype=np.int32), _all_valid(values, steps), _constant(how))


def _part_at_path(values: pa.Array, paths: pa.Array, how: pa.Array) -> pa.Array:
    is_valid, path_edges = _all_valid(values, paths), _list_edges(paths)
    if paths.values.null_count:
        nulls_before = np.concatenate(([0], np.cumsum(~_all_valid(paths.values))))
        is_valid &= np.diff(nulls_before[path_edges]) == 0
    return _found(values, paths.values, path_edges, is_valid, _constant(how))


def _found(values: pa.Array, steps: pa.Array, path_edges: Int32s, is_valid: Mask, how: int) -> pa.Array:
    texts = _Texts.of(values)
    _refuse_nul(texts, is_valid.view(np.uint8))
    out, edges = np.empty(texts.size + SPARE, np.uint8), np.empty(len(values) + 1, np.int32)
    size = json_parts.find(how, *texts, *_Texts.of(steps), path_edges, is_valid.view(np.uint8), out, edges)
    return text_from_parts(edges, out[:size], is_valid)


def _rewritten(texts: pa.Array, operation: pa.Array) -> pa.Array:
    results = _checked(_constant(operation), texts)
    return texts if _constant(operation) == jsonb.CHECK else results


def _edited(values: pa.Array, paths: pa.Array, others: pa.Array, operation: pa.Array) -> pa.Array:
    return _checked(_constant(operation), values, others, paths)


def _contains(values: pa.Array, others: pa.Array) -> pa.Array:
    return pc.equal(_checked(jsonb.CONTAINS, values, others), "\1")


def _scalar(values: pa.Array, targets: pa.Array) -> pa.Array:
    target = targets[0].as_py() if len(targets) else ""
    kind, start = ("boolean", "^[tf]") if target == "boolean" else ("number", r"^[-\d]")
    if pc.match_substring_regex(values, start).false_count:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f"cannot cast jsonb that is not a {kind} to type {target}")
    if target in ("smallint", "integer", "bigint") and pc.match_substring_regex(values, r"^-?\d{20}").true_count:
        raise SqlError(SqlState.OUT_OF_RANGE, f"{target} out of range")
    return values.cast(pa.string())


def _sort_key(values: pa.Array) -> pa.Array:
    return _checked(jsonb.SORT_KEY, values).view(pa.binary())


def _checked(operation: int, values: pa.Array, others: pa.Array = _NO_TEXTS, paths: pa.Array = _NO_PATHS) -> pa.Array:
    results, faults = _applied(operation, values, others, paths)
    if len(rows := np.flatnonzero(faults < 0)):
        state, message = _FAULTS[int(faults[rows[0]])]
        raise SqlError(state, message.format(values[rows[0]].as_py()[:100]))
    return results


def _applied(
    operation: int, values: pa.Array, others: pa.Array = _NO_TEXTS, paths: pa.Array = _NO_PATHS
) -> tuple[pa.Array, Int64s]:
    """Return the results, which are NULL for a NULL argument or a fault, and each row's fault."""
    faults = np.where(_all_valid(values, *filter(len, (others, paths))), 0, _IS_NULL)
    first, second, steps = _Texts.of(values), _Texts.of(others), _Texts.of(paths.values)
    given = (*first, *second, *steps, _all_valid(paths.values).view(np.uint8), _list_edges(paths))
    # A word more for each node is room to sort in. Two nodes more are NONE and the root of a concatenation.
    nodes = np.empty((first.most_values() + second.most_values() + 2) * (json_trees.NODE_WORDS + 1), np.int64)
    text = np.empty(first.longest + second.longest + steps.longest + SPARE, np.uint8)
    edges = np.empty(len(values) + 1, np.int32)
    out = np.empty(min(2 * (first.size + second.size) + steps.size + SPARE, _MOST_BYTES), np.uint8)
    while (size := jsonb.apply(operation, *given, nodes, text, faults, out, edges)) > len(out):
        if size > _MOST_BYTES:
            raise SqlError(SqlState.PROGRAM_LIMIT, "the jsonb values of one batch are larger than 1 GiB")
        out = np.empty(size, np.uint8)
    return text_from_parts(edges, out[:size], faults == 0), faults


def _refuse_nul(texts: _Texts, is_valid: Bytes) -> None:
    """json can hold \\u0000, but PostgreSQL then reads no key or string of that value."""
    if json_parts.has_escaped_nul(*texts, is_valid):
        raise SqlError(*_FAULTS[json_trees.HAS_NUL])


def _all_valid(*columns: pa.Array) -> Mask:
    result = np.ones(len(columns[0]), np.bool_)
    for column in columns:
        if (is_valid := validity_of(column)) is not None:
            result &= is_valid
    return result


def _list_edges(lists: pa.Array) -> Int32s:
    return np.frombuffer(lists.buffers()[1] or bytes(4), np.int32, len(lists) + 1, 4 * lists.offset)


def _constant(argument: pa.Array) -> int:
    return int(argument[0].as_py()) if len(argument) else 0


FUNCTIONS = {
    "json_read": Function(_read, ("VARCHAR", "BOOLEAN"), "VARCHAR"),
    "json_part": Function(_part, ("JSON", "VARCHAR", "INTEGER"), "VARCHAR"),
    "json_part_at_path": Function(_part_at_path, ("JSON", "VARCHAR[]", "INTEGER"), "VARCHAR"),
    "json_parts": Function(_parts, ("JSON", "INTEGER"), "VARCHAR[]"),
    "json_rewritten": Function(_rewritten, ("VARCHAR", "INTEGER"), "VARCHAR"),
    "jsonb_edited": Function(_edited, ("JSON", "VARCHAR[]", "JSON", "INTEGER"), "VARCHAR"),
    "jsonb_contains": Function(_contains, ("JSON", "JSON"), "BOOLEAN"),
    "jsonb_scalar": Function(_scalar, ("JSON", "VARCHAR"), "VARCHAR"),
    "jsonb_key": Function(_sort_key, ("JSON",), "BLOB"),
}
