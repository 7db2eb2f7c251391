"""Prepared statements, and reading the parameters that a Bind message gives them."""

from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa

from tailrace.formats.values.binary import read_as_text
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import Parameter, SqlType
from tailrace.pgwire.frontend import Bind, decode_text
from tailrace.server.clients.client import protocol_violation

MAX_PREPARED = 10_000
_UNSPECIFIED = (0, 705)


@dataclass
class Prepared:
    """`types` has None for a parameter whose type the client has neither given nor asked for."""

    text: str
    types: list[SqlType | None]
    described: list[int] | None = None
    """The oids of its results' types, as the client was told them."""


class Statements:
    def __init__(self) -> None:
        self.by_name: dict[str, Prepared] = {}

    def get(self, name: str) -> Prepared:
        if name not in self.by_name:
            raise SqlError(SqlState.UNDEFINED_STATEMENT, f'prepared statement "{name}" does not exist')
        return self.by_name[name]

    def add(self, name: str, text: str, oids: list[int]) -> Prepared:
        if name and name in self.by_name:
            raise SqlError(SqlState.DUPLICATE_STATEMENT, f'prepared statement "{name}" already exists')
        if len(self.by_name) >= MAX_PREPARED:
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"a session has at most {MAX_PREPARED} prepared statements")
        if unknown := next((oid for oid in oids if oid not in _UNSPECIFIED and not types.with_oid(oid)), None):
            raise not_built(f"a parameter of the type with OID {unknown}")
        self.by_name[name] = prepared = Prepared(text, [types.with_oid(oid) for oid in oids])
        return prepared


def binary_flags(formats: list[int], count: int, what: str) -> list[bool]:
    """One format stands for all, and none for text."""
    if any(code not in (0, 1) for code in formats) or len(formats) not in (0, 1, count):
        raise protocol_violation(f"bind message has {len(formats)} {what} formats for {count}, or an unknown one")
    return [bool(code) for code in (formats if len(formats) > 1 else (formats or [0]) * count)]


def read_parameters(bind: Bind, prepared: Prepared) -> list[Parameter]:
    """Those in binary must have their types by now."""
    if len(bind.parameters) != len(prepared.types):
        count = len(bind.parameters)
        raise protocol_violation(
            f"bind message supplies {count} parameters, but the statement requires {len(prepared.types)}"
        )
    texts: dict[int, str | None] = {}
    by_type: dict[SqlType, list[int]] = defaultdict(list)
    for index, is_binary in enumerate(binary_flags(bind.parameter_formats, len(prepared.types), "parameter")):
        data, sql_type = bind.parameters[index], prepared.types[index]
        if data is not None and is_binary and sql_type and not sql_type.is_text:
            by_type[sql_type].append(index)
        else:
            texts[index] = None if data is None else decode_text(data)
    for sql_type, indexes in by_type.items():
        data = pa.array([bind.parameters[index] for index in indexes], pa.binary())
        texts |= zip(indexes, read_as_text(data, sql_type).to_pylist(), strict=True)
    return [Parameter(texts[index], sql_type) for index, sql_type in enumerate(prepared.types)]
