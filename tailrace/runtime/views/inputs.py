"""What one round gives a view. It has all that the view needs to apply it later, when its sources have moved on."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import consolidate
from tailrace.engine.circuit.operator import Changes
from tailrace.ipc.framing import table_from_bytes, table_to_bytes
from tailrace.model.times import Int64s, instants
from tailrace.runtime.views.ticks import AT_ONCE
from tailrace.state.delta import Delta

MOST_ROWS_AT_ONCE = 1 << 18
"""No more inputs are put together once they have so many. A circuit needs some 500 bytes for each row in hand."""
_AT, _COUNT = "#at", "#count"
_LENGTH_BYTES = 8
# What a small input costs beyond its rows.
_OVERHEAD_BYTES = 2048


class Standing(NamedTuple):
    """Where a view's sources stood after a round, by their numbers in its plan."""

    clocks: Mapping[int, int | None] = {}
    floors: Mapping[int, int] = {}
    rows: Mapping[int, int] = {}
    """For each stream, the cqseq of the last row that it had released."""
    leads: Mapping[int, int | None] = {}
    """By a lead's oid: the time up to which the view then had all of its ticks."""

    @classmethod
    def from_json(cls, parts: Iterable[Any]) -> "Standing":
        return cls(*map(dict, parts))

    def as_json(self) -> list[Any]:
        return [list(each.items()) for each in self]


@dataclass(frozen=True)
class Input:
    """The streams' `revisions` follow the `news`, whose ticks have the `marks`."""

    news: Mapping[int, Changes]
    revisions: Mapping[int, Changes] = field(default_factory=dict)
    marks: Int64s = field(default_factory=lambda: AT_ONCE)
    standing: Standing = field(default_factory=Standing)

    @property
    def row_count(self) -> int:
        return sum(map(len, (*self.news.values(), *self.revisions.values())))

    @property
    def nbytes(self) -> int:
        return _OVERHEAD_BYTES + sum(each.rows.nbytes for each in (*self.news.values(), *self.revisions.values()))

    def with_columns(self, names: Mapping[int, Sequence[str]]) -> "Input":
        def narrowed(changes: Mapping[int, Changes]) -> dict[int, Changes]:
            return {n: replace(each, rows=each.rows.select(names[n])) for n, each in changes.items()}

        return replace(self, news=narrowed(self.news), revisions=narrowed(self.revisions))

    def can_precede(self, later: "Input") -> bool:
        """Is applying the two as one the same as a larger batch?"""
        if self.revisions or len(self.marks) == len(later.marks) == 1:
            return not self.revisions
        has_only_ticks = np.array_equal(later.marks[:1], AT_ONCE) and all(own.at.all() for own in later.news.values())
        return has_only_ticks and len(later.marks) > 1 and tuple(later.marks[1]) > tuple(self.marks[-1])


def merged(inputs: Sequence[Input]) -> Input:
    """Each must be able to precede the next."""
    by_source, marks, first_tick = dict[int, list[Changes]](), [inputs[0].marks[:1]], 0
    for each in inputs:
        for number, own in each.news.items():
            by_source.setdefault(number, []).append(replace(own, at=own.at + first_tick))
        marks.append(each.marks[1:])
        first_tick += len(each.marks) - 1
    news = {number: own for number, deltas in by_source.items() if len(own := as_one(deltas))}
    return replace(inputs[-1], news=news, marks=np.concatenate(marks))


def as_one(deltas: Sequence[Changes]) -> Changes:
    if len(deltas) == 1:
        return deltas[0]
    rows = pa.concat_tables([each.rows for each in deltas], promote_options="permissive").combine_chunks()
    at = np.concatenate([each.at for each in deltas])
    if all(each.counts is None for each in deltas):
        return Delta(rows, at)
    return consolidate(Delta(rows, at, np.concatenate([each.signs for each in deltas])))


def to_bytes(given: Input) -> bytes:
    """The stored format: a JSON header, the marks, and each delta, all with their lengths before them."""
    header = {"news": list(given.news), "revisions": list(given.revisions), "standing": given.standing.as_json()}
    tables = [
        pa.table({"marks": given.marks.ravel()}),
        *map(_as_table, (*given.news.values(), *given.revisions.values())),
    ]
    parts = [json.dumps(header).encode(), *map(table_to_bytes, tables)]
    return b"".join(each for part in parts for each in (len(part).to_bytes(_LENGTH_BYTES), part))


def from_bytes(data: bytes) -> Input:
    parts, start = [], 0
    while start < len(data):
        first = start + _LENGTH_BYTES
        start = first + int.from_bytes(data[start:first])
        parts.append(data[first:start])
    header, marks = json.loads(parts[0]), instants(table_from_bytes(parts[1]).column(0))
    deltas = (_as_delta(table_from_bytes(each)) for each in parts[2:])
    news, revisions = ({number: next(deltas) for number in header[kind]} for kind in ("news", "revisions"))
    return Input(news, revisions, marks.reshape(-1, AT_ONCE.shape[1]), Standing.from_json(header["standing"]))


def _as_table(changes: Changes) -> pa.Table:
    rows = changes.rows.append_column(_AT, pa.array(changes.at)) if changes.at.any() else changes.rows
    return rows if changes.counts is None else rows.append_column(_COUNT, pa.array(changes.counts))


def _as_delta(rows: pa.Table) -> Changes:
    own = {name: instants(rows[name]) for name in (_AT, _COUNT) if name in rows.column_names}
    return Delta(rows.drop_columns(list(own)), own.get(_AT, np.zeros(len(rows), np.int64)), own.get(_COUNT))
