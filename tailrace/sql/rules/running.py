"""OVER along a stream that has no window: each row sees itself and the rows before it.

Each frame is an eager window whose groups are the partitions. The runtime appends to each row its group's partial
aggregates, and the OVER becomes an expression over those.

    lag(x, 2) OVER (PARTITION BY k)  ->  CASE WHEN count = 3 THEN first(x) END, over the last 3 rows of each k

What has no such partials is left to `rereading`.
"""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from tailrace.model.definitions import CQSEQ
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import Span, parse_span
from tailrace.plan.partials import Fold
from tailrace.plan.plans import Running
from tailrace.plan.windows import Extent, LastRows, Range, Unbounded, Window
from tailrace.sql.bound import by_value, clauses, failing, nesting, printing, trees
from tailrace.sql.bound.lineage import ColumnLineage
from tailrace.sql.bound.notes import Mark, known_duck_type, known_types
from tailrace.sql.bound.query import BoundQuery, Planning, as_table
from tailrace.sql.bound.scope import Output
from tailrace.sql.bound.uses import change_use, use_of
from tailrace.sql.rules import rereading
from tailrace.sql.rules.partials import Partials, UnsuitableError, without_filter
from tailrace.sql.rules.simplifying import flatten

_WINDOW_HINT = "Give the stream a window, and OVER then runs within each tick."
_PICKS = {"first_value": Fold.FIRST, "first": Fold.FIRST, "last_value": Fold.LAST, "last": Fold.LAST}
_APPENDED = ("#over", "#reread")


def run_over_along_streams(query: BoundQuery, planning: Planning) -> None:
    """Have the runtime append to each row what an OVER along its stream needs.

    SELECT sum(v) OVER (PARTITION BY k) FROM s  ->  SELECT total FROM (s, with each row's total for its k)
    """
    for select in reversed(list(query.tree.find_all(exp.Select))):
        if _runs_along_stream(select):
            flatten(select)
            _check_overs(select)
            if not _reads_stream_alone(select):
                _derive_input(select, query, planning)
            _make_running(select)


def _runs_along_stream(select: exp.Expr) -> bool:
    items = [item for item, _ in clauses.from_items(select)]
    tables = [table for item in items for table in clauses.live_tables(item)]
    folds = any(clauses.folds_rows(query) for item in items for query in clauses.live_queries(item))
    is_windowless = bool(tables) and not any(use_of(table).has_written_window for table in tables)
    return is_windowless and bool(_overs(select)) and not (folds or trees.is_grouped(select))


def _check_overs(select: exp.Expr) -> None:
    """Each OVER must take the rows in stream order, and look only back. Only a RANGE of cqseq keeps its ORDER BY."""
    lineage = ColumnLineage(select)
    for over in _overs(select):
        position, spec = trees.position_of(over), over.args.get("spec")
        ahead = spec and "FOLLOWING" in (spec.text("start_side").upper(), spec.text("end_side").upper())
        call = trees.core_of(over)
        offset = call.args.get("offset") if isinstance(call, exp.Lag) else None
        while isinstance(offset, exp.Cast):
            offset = offset.this
        ahead = ahead or (isinstance(offset, exp.Neg) and offset.this.is_int and int(offset.this.name) > 0)
        if ahead or trees.function_name(call) in ("lead", "ntile", "percent_rank", "cume_dist"):
            message = "OVER along a stream cannot see the rows that are still to come"
            raise SqlError(SqlState.WINDOWING_ERROR, message, hint=_WINDOW_HINT, position=position)
        keys = clauses.order_keys(over)
        origins = [origin for key in keys for origin in lineage.follow(key.this)]
        in_order = all(lineage.is_stream_time(each) or each.name == CQSEQ.name for each in origins)
        if not in_order or any(key.args.get("desc") for key in keys):
            message = "OVER along a stream can be ordered only by its CQTIME or cqseq, ascending"
            raise SqlError(SqlState.WINDOWING_ERROR, message, hint=_WINDOW_HINT, position=position)
        by_time = bool(keys) and all(map(lineage.is_stream_time, origins))
        if by_time:
            Mark.BY_TIME.put_on(over)
        replace(known_types(over), given=printing.type_of(over)).put_on(over)
        by_range = spec and spec.text("kind").upper() == "RANGE" and not by_time
        if not (spec and by_range and any(isinstance(spec.args.get(side), exp.Expr) for side in ("start", "end"))):
            over.set("order", None)


def _reads_stream_alone(select: exp.Expr) -> bool:
    items = [item for item, _ in clauses.from_items(select)]
    parts = [*_overs(select), *filter(None, [select.args.get("where")])]
    if len(items) != 1 or not isinstance(table := items[0], exp.Table) or not clauses.is_live(table):
        return False
    if any(map(_varies, parts)):
        return False
    # Frames that are read again hold the stream's own columns, and not what an OVER in a subquery has appended.
    appended = any(column.name.startswith(_APPENDED) for part in parts for column in part.find_all(exp.Column))
    return not appended or all(_has_partials(over, table, select) for over in _overs(select))


def _derive_input(select: exp.Select, query: BoundQuery, planning: Planning) -> None:
    """Move a select's FROM and WHERE into an inline derived stream, for OVER to run along.

    SELECT lag(a) OVER () FROM s JOIN t ...  ->  SELECT lag(a) OVER () FROM (SELECT a FROM s JOIN t ...) < NOW >
    """
    aliases, alias = {item.alias for item, _ in clauses.from_items(select)}, planning.aliases.new("input")
    inner = exp.Select(**{key: select.args.pop(key, None) for key in ("from_", "joins", "where")})
    varying = _varying_operands(select)
    nodes = select.walk(prune=lambda node: any(node is each for each in varying))
    used = [node for node in nodes if isinstance(node, exp.Column) and node.table in aliases] + varying
    read = list(dict.fromkeys(column.copy() for column in used)) or [exp.Literal.number(1)]
    outputs = [Output(f"c{index}", f"c{index}", kind) for index, kind in enumerate(printing.types_of(read))]
    inner.set("expressions", [trees.aliased(value, each.label) for value, each in zip(read, outputs, strict=True)])
    for column, index in [(column, read.index(column)) for column in used]:
        column.replace(trees.column(alias, outputs[index].label, outputs[index].duck_type))
    ctes = [cte.copy() for above in (select, *clauses.queries_above(select)) for cte in above.ctes]
    inner.set("with_", exp.With(expressions=ctes) if ctes else None)
    planned = planning.make_stream(replace(query, tree=inner, outputs=outputs, emit=None), alias)
    select.set("from_", exp.From(this=as_table(planned, alias)))


def _varying_operands(select: exp.Expr) -> list[exp.Expr]:
    """Return what its OVERs need of each row, but the row alone does not settle."""
    operands = [[*rereading.operands(over), *(over.args.get("partition_by") or [])] for over in _overs(select)]
    return [operand for each in operands for operand in each if _varies(operand)]


def _varies(node: exp.Expr) -> bool:
    return bool(node.find(exp.Select, exp.Placeholder)) or trees.has_volatile(node)


def _make_running(select: exp.Expr) -> None:
    """Replace each OVER, and note on the stream's table what the runtime must append for it."""
    [(table, _)] = clauses.from_items(select)
    assert isinstance(table, exp.Table)
    # What the frames read is no longer named in the tree afterwards.
    along, read = use_of(table).along, {column.name for column in select.find_all(exp.Column)}
    written = (*along.calls, *(over.copy() for over in _overs(select)))
    change_use(table, along=replace(along, calls=written, read=along.read | read))
    shared: _Shared = {}
    where = select.args.get("where")
    for over in nesting.in_order(_overs(select), select):
        if _has_partials(over, table, select):
            over.replace(trees.cast(_Over(over, table, where, shared).value(), printing.type_of(over)))
        else:
            rereading.reread(over, table, where)


def _has_partials(over: exp.Expr, table: exp.Table, select: exp.Expr) -> bool:
    """It tries on a copy, so that an unsuitable call leaves nothing in the stages that others share."""
    try:
        _Over(over, table.copy(), select.args.get("where"), {}).value()
    except UnsuitableError:
        return False
    return True


def _overs(select: exp.Expr) -> list[exp.Expr]:
    """The one in QUALIFY stands for WITH TIES, which is a LIMIT, and so stays within a tick."""
    overs = (node for node in trees.own_nodes(select) if isinstance(node, exp.Window))
    return [over for over in overs if not isinstance(over.find_ancestor(exp.Qualify, exp.Select), exp.Qualify)]


_Shared = dict[tuple[Extent, tuple[exp.Expr, ...]], tuple[int, Partials]]
"""By frame and keys: the number of the stage that the calls over them share, and its partials so far."""


class _Over:
    def __init__(self, over: exp.Expr, table: exp.Table, where: exp.Expr | None, shared: _Shared) -> None:
        self._shared = shared
        self._over, self._by_time = over, Mark.BY_TIME.is_on(over)
        self._table = table
        self._where = where

    def value(self) -> exp.Expr:
        call, condition = without_filter(self._over.this)
        name = trees.function_name(call)
        if name == "lag":
            return self._lag(call.this, _whole_number(call.args.get("offset"), 1), call.args.get("default"))
        if name == "row_number" or (name == "rank" and not self._by_time):
            return self._stage(Unbounded(), Partials.count)
        if name == "dense_rank" and self._by_time:
            peers = self._stage(Range(Span()), Partials.count)
            starts_a_time = exp.Case(ifs=[exp.If(this=peers.eq(1), true=exp.true())])
            return self._stage(Unbounded(), lambda p: p.count(starts_a_time), reads=starts_a_time)
        if name == "rank":
            before_peers = self._stage(Unbounded(), Partials.count) - self._stage(Range(Span()), Partials.count)
            return before_peers + 1
        extent, delay = self._frame()
        if name in _PICKS and condition is None and not isinstance(call.this, exp.Order):
            value = self._stage(extent, lambda p: p.pick(_PICKS[name], _as_stored(call.this)))
        else:
            value = self._stage(extent, lambda p: p.aggregate(self._over.this))
        # A frame that ends some rows back is the frame that that row had.
        return self._lag(value, delay, exp.Literal.number(0) if name == "count" else None)

    def _frame(self) -> tuple[Extent, int]:
        if not (spec := self._over.args.get("spec")):
            return Unbounded(), 0
        start, end, kind = spec.args.get("start"), spec.args.get("end"), spec.text("kind").upper()
        delay = 0 if end is None or _is_word(end, "CURRENT ROW") else _whole_number(end)
        if spec.args.get("exclude") or kind not in ("ROWS", "RANGE") or (delay and kind != "ROWS"):
            raise UnsuitableError
        if _is_word(start, "UNBOUNDED"):
            return Unbounded(), delay
        at_this_row = _is_word(start, "CURRENT ROW")
        if kind == "ROWS" and (count := (0 if at_this_row else _whole_number(start)) - delay + 1) > 0:
            return LastRows(count), delay
        if kind == "ROWS" or not self._by_time:
            raise UnsuitableError
        return Range(Span() if at_this_row else _interval(start)), 0

    def _lag(self, value: exp.Expr, offset: int, default: exp.Expr | None) -> exp.Expr:
        if offset == 0:
            return value

        def oldest(partials: Partials) -> exp.Expr:
            is_full = exp.GT(this=partials.count(), expression=exp.Literal.number(offset))
            return exp.Case(ifs=[exp.If(this=is_full, true=partials.pick(Fold.FIRST, _as_stored(value)))])

        picked = self._stage(LastRows(offset + 1), oldest, reads=value)
        picked.set("default", _as_stored(default).copy() if default else None)
        return picked

    def _stage(self, extent: Extent, of: Callable[[Partials], exp.Expr], reads: exp.Expr | None = None) -> exp.Expr:
        """A call has a stage of its own if it `reads` what another has appended, or if a row could fail it."""
        use = use_of(self._table)
        stages = list(use.along.running)
        keys = tuple(_as_stored(_as_key(key)) for key in self._over.args.get("partition_by") or [])
        follows = reads is not None and any(column.name.startswith("#over") for column in reads.find_all(exp.Column))
        call, condition = without_filter(self._over.this)
        given = [*call.iter_expressions(), *filter(None, [condition])]
        number, partials = len(stages), Partials(self._table, whole=True, prefix=f"over{len(stages)}")
        if not (follows or any(map(failing.can_fail, given))):
            number, partials = self._shared.setdefault((extent, keys), (number, partials))
        for key in keys:
            partials.key(key)
        if self._where and not partials.filters:
            partials.add_filter(self._where.this)
        value = of(partials)
        frame = Window(extent, partition=tuple(key.name for key in partials.keys.values()))
        deciding = (column for part in filter(None, (*keys, self._where)) for column in part.find_all(exp.Column))
        follows_over = any(column.name.startswith(_APPENDED) for column in deciding)
        stages[number : number + 1] = [Running(frame, partials.grouping(), follows_over)]
        added = {column.name: column.type.duck for column in partials.columns}
        columns = tuple((dict(use.columns) | added).items())
        change_use(self._table, along=replace(use.along, running=tuple(stages)), columns=columns)
        return value


def _as_stored(value: exp.Expr) -> exp.Expr:
    """Arrow carries these types as text. The OVER's own cast restores them."""
    return trees.cast(value.copy(), "VARCHAR") if printing.type_of(value) in ("UUID", "JSON") else value


def _as_key(value: exp.Expr) -> exp.Expr:
    """As text, equal jsonb values may differ."""
    return by_value.key(value.copy()) if known_duck_type(value).startswith("JSON") else value


def _is_word(bound: object, expected: str) -> bool:
    return isinstance(bound, str) and bound.upper() == expected


def _whole_number(node: object, default: int | None = None) -> int:
    while isinstance(node, exp.Cast):
        node = node.this
    if isinstance(node, exp.Literal) and node.name.isdecimal() and len(node.name) < 12:
        return int(node.name)
    if node is None and default is not None:
        return default
    raise UnsuitableError


def _interval(node: object) -> Span:
    unit = node.text("unit") if isinstance(node, exp.Interval) else ""
    while isinstance(node, exp.Cast | exp.Interval):
        node = node.this
    if not isinstance(node, exp.Literal) or (span := parse_span(f"{node.name} {unit}").in_utc()).nominal < 0:
        raise UnsuitableError
    return span
