"""Prepared statements, and portals: commands that are ready to run or running. SQL's cursors are portals too."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import pyarrow as pa

from tailrace.formats.values.binary import read_as_text
from tailrace.formats.values.plain import binary_as_text
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import Parameter, SqlType, with_oid
from tailrace.pgwire.frontend import Bind, decode_text, protocol_violation
from tailrace.server.clients.results import Result
from tailrace.sql.statements.commands import Command

T = TypeVar("T")
_MOST_NAMES = 10_000
_UNSPECIFIED = (0, 705)


@dataclass
class Prepared:
    """`types` has None for a parameter whose type the client has neither given nor asked for."""

    text: str
    types: list[SqlType | None]
    described: list[int] | None = None
    """The oids of its results' types, as the client was told them."""


@dataclass
class Portal:
    """`command` is None for an empty statement. A `lasting` portal outlives its transaction."""

    command: Command | None
    result: Result | None = None
    started: bool = False
    lasting: bool = False
    tag: str = ""
    binary: Sequence[bool] = ()
    """For each column, whether it is sent in binary."""
    text: str = ""


class _Namespace(dict[str, T]):
    """The empty name is always free: what is added under it takes the place of the old."""

    noun: str
    undefined: SqlState
    duplicate: SqlState

    def __missing__(self, name: str) -> NoReturn:
        raise SqlError(self.undefined, f'{self.noun} "{name}" does not exist')

    def check_exists(self, name: str) -> None:
        if name not in self:
            self.__missing__(name)

    def check_free(self, name: str) -> None:
        if name and name in self:
            raise SqlError(self.duplicate, f'{self.noun} "{name}" already exists')
        if len(self) >= _MOST_NAMES:
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"a session has at most {_MOST_NAMES} {self.noun}s")


class Statements(_Namespace[Prepared]):
    noun, undefined, duplicate = "prepared statement", SqlState.UNDEFINED_STATEMENT, SqlState.DUPLICATE_STATEMENT

    def add(self, name: str, text: str, oids: list[int]) -> None:
        self.check_free(name)
        if unknown := next((oid for oid in oids if oid not in _UNSPECIFIED and not with_oid(oid)), None):
            raise not_built(f"a parameter of the type with OID {unknown}")
        self[name] = Prepared(text, [with_oid(oid) for oid in oids])


class Portals(_Namespace[Portal]):
    noun, undefined, duplicate = "cursor", SqlState.UNDEFINED_CURSOR, SqlState.DUPLICATE_CURSOR

    def add(self, name: str, portal: Portal) -> None:
        self.check_free(name)
        self.close([name])
        self[name] = portal

    def close(self, names: Iterable[str]) -> None:
        for name in list(names):
            if (portal := self.pop(name, None)) and portal.result:
                portal.result.channel.close()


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
        if data is None:
            texts[index] = None
        elif is_binary and sql_type and (text := binary_as_text(data, sql_type)):
            texts[index] = text
        elif is_binary and sql_type and not sql_type.is_text:
            by_type[sql_type].append(index)
        else:
            texts[index] = decode_text(data)
    for sql_type, indexes in by_type.items():
        data = pa.array([bind.parameters[index] for index in indexes], pa.binary())
        texts |= zip(indexes, read_as_text(data, sql_type).to_pylist(), strict=True)
    return [Parameter(texts[index], sql_type) for index, sql_type in enumerate(prepared.types)]
