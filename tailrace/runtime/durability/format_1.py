"""The snapshots of format 1, as today's plans of their queries would have saved them.

A snapshot's layout has the types that its rows, keys and partials had. It is converted in memory as it is read.
"""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import calculator
from tailrace.duck.format_1 import converted, retyped
from tailrace.engine.aggregates.aggregator import FAULTY
from tailrace.engine.aggregates.folds import PICKS, monoid_for
from tailrace.engine.aggregates.format_1 import GroupingChange, PartialsChange
from tailrace.engine.aggregates.old_frames import upgraded_frames
from tailrace.engine.patterns.attempts import REGISTERS
from tailrace.engine.patterns.registers import Registers, as_lines
from tailrace.engine.relational.inputs import arguments_schema
from tailrace.engine.relational.stragglers import new_leeway
from tailrace.engine.shared import window_state
from tailrace.engine.shared.pane_store import LANE, saved_partials
from tailrace.engine.streams.merger import PLACE
from tailrace.engine.streams.release import places_of
from tailrace.engine.ticks.projection import project
from tailrace.engine.windows.windows import PARTITION, TIME
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Column, Stream
from tailrace.model.errors import SqlError
from tailrace.model.times import EARLIEST, instants
from tailrace.model.types import SqlType
from tailrace.plan.events import EventPattern
from tailrace.plan.partials import RANK, Fold, Grouping
from tailrace.plan.plans import KEY, Input, PaneSpec, QueryPlan, StateSpec
from tailrace.plan.row_patterns import RowPattern, lagged_name
from tailrace.runtime.storage.snapshots import OutdatedSnapshotError, Snapshot, UnusableSnapshotError
from tailrace.state import stateful
from tailrace.state.arrays import distinct
from tailrace.state.format_1 import NotCarriedError, Tables
from tailrace.state.keys import KeyCodes
from tailrace.state.old_keys import KeyChange
from tailrace.state.trace import Trace

_ANOTHER_WAY = "its query now keeps its state in another way"
_TYPED = re.compile(r"(.*?) ((?:TIMESTAMP WITH TIME ZONE|\S+))", re.DOTALL)
_KEY_BY_VALUE = re.compile(
    rf'"{KEY} \d+ [^"]+" := \(*(struct_extract|list_transform|tailrace_jsonb_key)', re.IGNORECASE
)


def outdated(reason: str) -> OutdatedSnapshotError:
    return OutdatedSnapshotError(f"is of format 1 and cannot be carried over, as {reason}")


def never_forgets(plan: QueryPlan) -> bool:
    """Would its answers lack the rows of a lost snapshot for good?"""
    windows = [window for each in plan.inputs for window in (each.window, *(stage.frame for stage in each.running))]
    return any(window.keeps_all for window in windows)


def of_stream(stream: Stream, old: Snapshot) -> Tables:
    with _carrying():
        return old.tables | {"waiting": retyped(old.tables["waiting"], _types(stream.columns))}


def of_previous(plan: QueryPlan, old: Snapshot) -> Tables:
    with _carrying():
        return {name: _results(rows, plan) for name, rows in old.tables.items()}


def of_windows(plan: QueryPlan, old: Snapshot) -> Tables:
    kind, _, described = old.layout.partition(" ")
    try:
        layout = ast.literal_eval(described)
    except SyntaxError:
        raise UnusableSnapshotError("was made for another plan of its query") from None
    with _carrying():
        if plan.shared.state:
            return _shared(plan.shared.state, kind, layout, old.tables)
        if kind != plan.strategy.name or len(layout) != len(plan.inputs) + bool(plan.pattern):
            raise NotCarriedError(_ANOTHER_WAY)
        return _OwnState(plan, old.tables).upgraded(layout)


@contextmanager
def _carrying() -> Iterator[None]:
    try:
        yield
    except NotCarriedError as error:
        raise outdated(str(error)) from error
    except (SqlError, pa.ArrowInvalid) as error:
        raise outdated(f"a value does not fit ({error})") from error


def _shared(spec: StateSpec, kind: str, layout: list[tuple[str, str]], tables: Tables) -> Tables:
    if (kind == "panes:") != isinstance(spec, PaneSpec):
        raise NotCarriedError(_ANOTHER_WAY)
    part, kept, change = "rows", list(spec.columns), None
    if isinstance(spec, PaneSpec):
        part, kept = "partials", [column for column in spec.columns if column.name.startswith(KEY)]
        old = [types.from_duck(duck) for name, duck in layout if not name.startswith(KEY)]
        change = PartialsChange(old, spec.columns[len(kept) :], spec.uses)
        change.times = dict.fromkeys(change.times, instants(tables[part][window_state.PLACE.name]))
        layout = layout[: len(layout) - len(old)]
    if [name for name, _ in layout] != [column.name for column in kept]:
        raise NotCarriedError(_ANOTHER_WAY)
    rows = retyped(tables[part], _types(kept))
    rows = change.rows(rows) if change else rows
    (trace := Trace(rows.slice(0, 0))).add(instants(rows[window_state.PLACE.name]), rows)
    if not change:
        return dict(stateful.save(trace, part))
    first_row = stateful.save(int(instants(rows[CQSEQ.name]).max(initial=0)), "first row")
    partials = saved_partials(trace, distinct(instants(rows[LANE.name])), f"{part}/0")
    return {"faults": tables["faults"]} | dict(first_row) | partials


class _OwnState:
    """The state of a query that has windows of its own, by the paths of `state.stateful`."""

    def __init__(self, plan: QueryPlan, tables: Tables) -> None:
        self._plan, self._tables = plan, dict(tables)

    def upgraded(self, layout: list[Any]) -> Tables:
        plan = self._plan
        for index, stream in enumerate(plan.streams):
            self._retype(waiting := f"(/windows)?/merger/lanes/{index}/head", stream.columns)
            self._edit(waiting, partial(_with_places, stream))
        if isinstance(plan.pattern, RowPattern):
            self._row_pattern(plan.pattern, _described(layout[0][1]), layout[-1])
        elif isinstance(plan.pattern, EventPattern):
            self._event_pattern(plan.pattern, layout[-1])
        else:
            for index, spec in enumerate(plan.inputs):
                self._input(f"/windows/inputs/{index}", spec, layout[index])
            followed = (spec for spec in plan.inputs if not isinstance(spec.relation, Stream))
            for index, spec in enumerate(followed):
                self._retype(f"/windows/tables/{index}/waiting", spec.columns)
        self._edit("/changes/previous|/groups/unsent", lambda rows: _results(rows, plan))
        return self._tables

    def _input(self, path: str, spec: Input, layout: list[Any]) -> None:
        window, held, hashes, grouped, *stages = layout
        columns, rows = _described(held), rf"{path}/store/chunks/\d+"
        if isinstance(spec.relation, Stream):
            columns = self._with_times(spec, spec.relation, columns, "" if grouped else rows)
        is_alike = (window, hashes, len(stages)) == (str(spec.window), spec.hashes, len(spec.running + spec.rereads))
        if not is_alike or list(columns) != list(_types(spec.columns)) or (grouped and not spec.grouping):
            raise NotCarriedError(_ANOTHER_WAY)
        if isinstance(spec.relation, Stream) and spec.window.needs_keys:
            keys = _partition_change(spec.window.partition, columns, spec.columns)
            self._rekey(keys, f"{path}/window/codes", rows, PARTITION)
        self._retype(rows, [*spec.columns, *(each.value for each in spec.rereads)])
        clock = self._value("/windows/reached")
        self._put(f"{path}/leeway", new_leeway(spec, floor=clock))
        for index, (running, described) in enumerate(zip(spec.running, stages, strict=False)):
            keys, change = _changes(described, running.grouping)
            if not spec.grouping:
                self._edit(rows, change.rows)
            no_rows = arguments_schema(running.grouping).append(pa.field(FAULTY, pa.bool_())).empty_table()
            old = self._take(below := f"{path}/stages/{index}/frames")
            new = upgraded_frames(old, running, no_rows, keys, change, clock)
            self._tables |= {below + name: table for name, table in new.items()}
        for index, (reread, described) in enumerate(zip(spec.rereads, stages[len(spec.running) :], strict=True)):
            if list(_described(described)) != list(_types([*reread.columns, reread.value])):
                raise NotCarriedError(_ANOTHER_WAY)
            self._retype(kept := f"{path}/frames/{index}/kept", reread.columns)
            self._tables[kept] = _with_new_keys(self._tables[kept], reread.key_sql)
        if spec.grouping:
            self._aggregator(f"{path}/aggregator", rows, spec.grouping, grouped, spec.window.keeps_all)

    def _with_times(self, spec: Input, stream: Stream, old: dict[str, SqlType], rows: str) -> dict[str, SqlType]:
        """Stream order now reads CQTIME, which was kept as TIME alone. Return the columns that the rows then have."""
        names, name, kind = list(_types(spec.columns)), stream.time_column, stream.time_type
        if name not in names or list(old) != [each for each in names if each != name]:
            return old
        self._edit(rows, lambda each: each.add_column(names.index(name), name, each[TIME].cast(kind.arrow)))
        return {each: old.get(each, kind) for each in names}

    def _aggregator(self, path: str, measured: str, grouping: Grouping, described: list[str], keeps_all: bool) -> None:
        if f"{path}/codes/size" not in self._tables:
            raise NotCarriedError(_ANOTHER_WAY)
        keys, change = _changes(described, grouping)
        # Its rows came in order, and their times are lost. All are taken to be at the clock, so that they tie. Where
        # rows from behind the clock can enter, those that it picked as first are at the start of time.
        latest = 0 if grouping.picks_by == CQSEQ.name else max(self._value("/windows/reached"), EARLIEST)
        earliest = EARLIEST if keeps_all else latest
        ranks = {each.name: earliest if fold in (Fold.FIRST, Fold.MIN) else latest for each, fold in grouping.partials}
        change.times = {name: ranks[name] for name in change.times}
        rows = rf"{measured}|{path}/versions/chunks/\d+"
        self._rekey(keys, f"{path}/codes", rows, KEY)
        self._retype(rows, grouping.keys)
        self._edit(rows, change.rows)
        for stack in (f"{path}/back", f"{path}/front") if change.matters else ():
            faults, *old = (self._value(f"{stack}/{index}") for index in range(len(change.old_folds) + 1))
            self._put(stack, [faults, *change.lines(old)])
        if grouping.picks_by:
            self._rank(path, measured, grouping, ranks, latest)

    def _rank(self, path: str, measured: str, grouping: Grouping, of_picks: dict[str, int], of_rows: int) -> None:
        """FIRST and LAST had only the ids of their rows."""

        def ranked(rows: pa.Table) -> pa.Table:
            return rows.add_column(rows.column_names.index(FAULTY), RANK, pa.array(np.full(len(rows), of_rows)))

        self._edit(measured, ranked)
        for index, (column, fold) in enumerate(grouping.partials, 1):
            for lines in (f"{path}/back/{index}", f"{path}/front/{index}") if fold in PICKS else ():
                ids = pc.fill_null(monoid_for(fold, column.type).lower(self._value(lines)), -1).to_numpy()
                none = monoid_for(fold, column.type, has_ranks=True).identity
                self._put(lines, np.where(ids < 0, none, [np.full(len(ids), of_picks[column.name]), ids]))

    def _row_pattern(self, pattern: RowPattern, columns: dict[str, SqlType], layout: list[Any]) -> None:
        own, totals, rows = self._plan.inputs[0].columns, pattern.definitions.totals, r"/store/chunks/\d+"
        states = [[each.variable, *each.successors] for each in pattern.states]
        if (layout[0], set(layout[1]), len(layout[4])) != (states, set(pattern.lags), len(totals)):
            raise NotCarriedError(_ANOTHER_WAY)
        self._rekey(_partition_change(pattern.partition, columns, own), "/keys")
        self._retype(rows, [*own, *(Column(lagged_name(*lag), _types(own)[lag[0]]) for lag in pattern.lags)])
        changes = [_changes(described, total.grouping)[1] for described, total in zip(layout[4], totals, strict=True)]
        if not any(change.matters for change in changes):
            return
        # A thread's last lines are its running aggregates.
        heap, at = self._value("/threads/heap"), REGISTERS + Registers(pattern.definitions).picked_lines
        lines = [heap[:at]]
        for change in changes:
            old = []
            for monoid in change.old_monoids:
                own_lines, at = heap[at : at + (height := len(as_lines(monoid.identity)))], at + height
                old.append(np.ascontiguousarray(own_lines.T).view(monoid.identity.dtype).T)
            lines += [as_lines(each) for each in change.lines(old) if each is not None]
            self._edit(rows, change.rows)
        self._put("/threads/heap", np.vstack(lines))

    def _event_pattern(self, pattern: EventPattern, layout: list[Any]) -> None:
        """Its keys are of any expressions, whose types the layout does not have."""
        if any(_KEY_BY_VALUE.search(sql or "") for sql in pattern.intake_sql) and self._value("/keys/size"):
            raise NotCarriedError("EVENT relates its rows by a numeric or a jsonb")
        held = [[list(_described(columns)), *rest] for columns, *rest in layout]
        if held != [[list(_types(each.columns)), len(each.keys), each.keep] for each in pattern.variables]:
            raise NotCarriedError(_ANOTHER_WAY)
        for index, variable in enumerate(pattern.variables):
            self._retype(rf"/variables/{index}/store/chunks/\d+", variable.columns)

    def _rekey(self, keys: KeyChange, codes: str, rows: str = "", name: str = KEY) -> None:
        if keys.matters:
            self._put(codes, keys.codes(stateful.restore(KeyCodes(), self._tables, codes)))
            self._edit(rows, lambda each: each.set_column(each.column_names.index(name), name, keys.keys(each[name])))

    def _retype(self, paths: str, columns: Iterable[Column]) -> None:
        wanted = _types(columns)
        self._edit(paths, lambda rows: retyped(rows, wanted))

    def _edit(self, paths: str, edit: Callable[[pa.Table], pa.Table]) -> None:
        """`paths` is a regular expression."""
        for path, rows in self._tables.items():
            if re.fullmatch(paths, path) and rows.column_names != ["#scalar"]:
                self._tables[path] = edit(rows)

    def _value(self, path: str) -> Any:
        return stateful.restore(None, self._tables, path)

    def _take(self, path: str) -> Tables:
        return {
            each.removeprefix(path): self._tables.pop(each) for each in [*self._tables] if each.startswith(f"{path}/")
        }

    def _put(self, path: str, value: object) -> None:
        self._tables |= stateful.save(value, path)


def _types(columns: Iterable[Column]) -> dict[str, SqlType]:
    return {column.name: column.type for column in columns}


def _pairs(described: list[str]) -> list[tuple[str, SqlType]]:
    """A layout has a name or a fold, and then a type."""
    found = (_TYPED.fullmatch(each) for each in described)
    return [(match[1], types.from_duck(match[2])) for match in found if match]


def _described(described: list[str]) -> dict[str, SqlType]:
    return dict(_pairs(described))


def _changes(described: list[str], grouping: Grouping) -> tuple[KeyChange, GroupingChange]:
    pairs = _pairs(described)
    keys = KeyChange([kind for name, kind in pairs if name.startswith(KEY)], [each.type for each in grouping.keys])
    return keys, GroupingChange([(Fold[name], kind) for name, kind in pairs if not name.startswith(KEY)], grouping)


def _partition_change(names: Sequence[str], old: dict[str, SqlType], new: Iterable[Column]) -> KeyChange:
    """Only cqseq is not among the columns."""
    names = list(dict.fromkeys(names))
    return KeyChange(*([known.get(name, types.BIGINT) for name in names] for known in (old, _types(new))))


def _with_places(stream: Stream, rows: pa.Table) -> pa.Table:
    return rows.append_column(PLACE, pa.array(places_of(rows, stream)))


def _with_new_keys(kept: pa.Table, key_sql: str) -> pa.Table:
    """A rereader's rows have all that their keys are made of."""
    if not len(kept):
        return kept
    keyed = project(calculator(), key_sql, kept.drop_columns(KEY))
    return kept.take(keyed.kept).set_column(kept.column_names.index(KEY), KEY, keyed.rows.column(0))


def _results(rows: pa.Table, plan: QueryPlan) -> pa.Table:
    """The query's columns follow the tick's number."""
    for index, column in enumerate(plan.columns, 1):
        if column.type.element.is_exact or column.type.element.is_float:
            rows = rows.set_column(index, rows.field(index).name, converted(rows.column(index), column.type))
    return rows
