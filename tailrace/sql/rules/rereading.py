"""Any OVER along a stream, as DuckDB's own OVER on the rows that the runtime keeps of its frames.

DuckDB would also show a row its later peers, if they came in the same batch. So the frame as written only finds each
row's first and last, and the call gets a frame of ROWS between those, cut off at the row itself.
"""

from dataclasses import replace

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.duck.quoting import identifier, raising, typed_rows
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import DAY, LONGEST
from tailrace.plan.plans import KEY, ROWS
from tailrace.plan.predicates import ALIAS
from tailrace.plan.rereads import INSTANT, IS_NEW, TURN, Reread
from tailrace.sql.bound import failing, printing, trees
from tailrace.sql.bound.notes import Mark
from tailrace.sql.bound.uses import change_use, use_of
from tailrace.sql.postgres.synopses import Synopsis
from tailrace.sql.rules.ordering import settle_aggregate
from tailrace.sql.rules.predicates import as_shared, for_each_row

_KEY, _NEW, _TURN, _ALIAS = map(identifier, (KEY, IS_NEW, TURN, ALIAS))
_PLACE, _FIRST, _LAST, _HOLDS_ROW = map(identifier, ("#place", "#first", "#last", "#holds row"))
_TIME = f"make_timestamp({identifier(INSTANT)})"
_BY_PEERS = ("rank", "dense_rank")
_LOOKS_AHEAD = raising(SqlState.WINDOWING_ERROR, "along a stream, the offset of lag cannot be negative")


def operands(over: exp.Expr) -> list[exp.Expr]:
    """Return what an OVER computes of each row, but for its partition."""
    found, node = list[exp.Expr](), over
    while node is not trees.core_of(over):
        node = node.this
        found += [each for each in node.iter_expressions() if node is trees.core_of(over) or each is not node.this]

    def values(node: exp.Expr) -> list[exp.Expr]:
        if isinstance(node, exp.Where | exp.Distinct | exp.Order | exp.Ordered | exp.IgnoreNulls):
            return [value for each in node.iter_expressions() for value in values(each)]
        return [] if isinstance(node, exp.Star) else [node]

    return [value for each in found for value in values(each)]


def reread(over: exp.Expr, table: exp.Table, where: exp.Expr | None) -> None:
    """Replace the OVER by a column, and note on the stream's table how the runtime computes that."""
    call, alias, frame = trees.core_of(over), table.alias, _Frame(over)
    if isinstance(call, exp.Lag) and (offset := call.args.get("offset")):
        call.set("offset", trees.template(f"CASE WHEN $1 < 0 THEN {_LOOKS_AHEAD} ELSE $1 END", offset))
    # A synopsis, or string_agg's list of pairs, is as large as its frame, so only its answer is handed on.
    whole = over.parent.parent if Synopsis.of(call) and over.parent and over.parent.parent else over
    whole = over.parent if Mark.LIST_TO_JOIN.is_on(call) and over.parent else whole
    read = {column.name for part in filter(None, (over, where)) for column in part.find_all(exp.Column)}
    columns = tuple(column for column in use_of(table).stream.columns if column.name in read)
    over.set("spec", None)
    kind, use = printing.type_of(whole), use_of(table)
    value = Column(f"#reread{len(use.along.rereads)}", types.from_duck(kind))

    keys = {as_shared(key, alias): printing.type_of(key) for key in over.args.get("partition_by") or []}
    checked = [as_shared(each, alias) for each in operands(over) if failing.can_fail(each)]
    condition = as_shared(where.this, alias) if where else None
    key_sql = for_each_row([trees.key_of(keys.items()), *checked], columns, CQSEQ.name, where=condition)

    whole.replace(trees.cast(trees.column(alias, value.name, value.type.duck), kind))
    holder = exp.Paren(this=whole)
    settle_aggregate(call, exp.column(TURN, alias, quoted=True))
    frame_sql = trees.raw(f"({frame.of_call(trees.function_name(call))})")
    over.replace(exp.Window(this=over.this, alias=frame_sql, over="OVER"))
    rows = typed_rows(columns, ROWS, CQSEQ.name, KEY, INSTANT, IS_NEW, TURN)
    placed = f"SELECT *, row_number() OVER (PARTITION BY {_KEY} ORDER BY {_TURN}) AS {_PLACE} FROM ({rows})"
    framed = f"SELECT *, {frame.edges()} FROM ({placed}) AS {_ALIAS}"
    framed = _copied_for_each_row(framed, columns) if frame.has_gap else framed
    value_sql = (
        f"SELECT CAST({as_shared(holder, alias)} AS {value.type.duck})"
        f" FROM ({framed}) AS {_ALIAS} QUALIFY {_NEW} ORDER BY {_TURN}"
    )
    keep, reach = frame.kept() if not isinstance(call, exp.Lag) else (None, None)
    keep_sql = keep and f"SELECT {keep} FROM {identifier(ROWS)} AS {_ALIAS} ORDER BY {_TURN}"
    rereads = (*use.along.rereads, Reread(columns, value, key_sql, value_sql, keep_sql, reach, frame.has_gap))
    change_use(table, along=replace(use.along, rereads=rereads), columns=(*use.columns, (value.name, value.type.duck)))


def _copied_for_each_row(framed: str, columns: tuple[Column, ...]) -> str:
    """EXCLUDE TIES leaves a gap before the row. So each new row gets a partition, of its earlier rows and itself."""
    values = "".join(f"member.{identifier(column.name)}, " for column in columns)
    places = f"list_append(range({_FIRST}, {_LAST} + 1), {_PLACE})"
    owners = f"SELECT {_TURN}, {_KEY}, {_HOLDS_ROW}, unnest({places}) AS place FROM framed WHERE {_NEW}"
    return (
        f"WITH framed AS MATERIALIZED ({framed}) SELECT {values}member.cqseq, member.{_TURN},"
        f" own.{_TURN} AS {_KEY},"
        f" member.{_TURN} = own.{_TURN} AS {_NEW},"
        f" row_number() OVER (PARTITION BY own.{_TURN} ORDER BY own.place) AS {_PLACE},"
        f" 1 AS {_FIRST},"
        f" count(*) OVER (PARTITION BY own.{_TURN}) - CAST(NOT own.{_HOLDS_ROW} AS INTEGER) AS {_LAST}"
        f" FROM ({owners}) AS own JOIN framed AS member ON member.{_KEY} = own.{_KEY} AND member.{_PLACE} = own.place"
    )


class _Frame:
    def __init__(self, over: exp.Expr) -> None:
        name = trees.function_name(trees.core_of(over))
        spec = None if name in (*_BY_PEERS, "row_number") else over.args.get("spec")
        spec = spec or exp.WindowSpec(kind="ROWS", start="UNBOUNDED")
        self._kind, self._excluded = spec.text("kind").upper(), spec.text("exclude").upper()
        self._by_time = Mark.BY_TIME.is_on(over)
        self._order = _TIME if self._by_time else _TURN
        if order := over.args.get("order"):
            self._order = as_shared(key := order.expressions[0].this, next(key.find_all(exp.Column)).table)
        self._start, self._end = spec.args["start"], spec.args.get("end") or "CURRENT ROW"
        self._back = self._distance(self._start)
        self._distance(self._end)
        self.has_gap = self._excluded == "TIES" and self._by_time and name != "lag"

    def edges(self) -> str:
        """Return the columns with the places of each frame's first row and last."""
        order = _TURN if self._kind == "ROWS" else self._order
        between = f"{self._kind} BETWEEN {_bound(self._start)} AND {_bound(self._end)}"
        written = f"OVER (PARTITION BY {_KEY} ORDER BY {order} {between})"
        latest = f"{_PLACE} - 1" if self._excluded == "CURRENT ROW" else _PLACE
        if self._excluded == "GROUP" or self.has_gap:
            latest = f"rank() OVER (PARTITION BY {_KEY} ORDER BY {self._order}) - 1"
        edges = f"min({_PLACE}) {written} AS {_FIRST}, least(max({_PLACE}) {written}, {latest}) AS {_LAST}"
        holds_row = f"coalesce(max({_PLACE}) {written} >= {_PLACE}, false) AS {_HOLDS_ROW}"
        return f"{edges}, {holds_row}" if self.has_gap else edges

    def of_call(self, function: str) -> str:
        """The rows that were kept have had their values, so their frames are empty."""
        if function in _BY_PEERS:
            return f"PARTITION BY {_KEY} ORDER BY {self._order}"
        start, end = (
            f"CASE WHEN {_NEW} AND {_FIRST} <= {_LAST} THEN {_PLACE} - {edge} ELSE {empty} END PRECEDING"
            for edge, empty in ((_FIRST, 0), (_LAST, 1))
        )
        return f"PARTITION BY {_KEY} ORDER BY {_TURN} ROWS BETWEEN {start} AND {end}"

    def kept(self) -> tuple[str | None, int | None]:
        """Return a condition for each key's newest row and those that a later frame may hold, and their reach."""
        if (back := self._back) is None:
            return None, None
        if self._kind == "RANGE" and self._by_time:
            # A month counts as 30 days here, and may be longer.
            reach, instant = min(LONGEST, back + back // 8 + DAY if back >= 28 * DAY else back), identifier(INSTANT)
            return f"max({instant}) OVER (PARTITION BY {_KEY}) - {instant} <= {reach}", reach
        if self._kind == "RANGE":
            return f"max({self._order}) OVER (PARTITION BY {_KEY}) - {self._order} <= {back}", None
        if self._kind == "GROUPS":
            return f"dense_rank() OVER (PARTITION BY {_KEY} ORDER BY {self._order} DESC) - 1 <= {back}", None
        return f"row_number() OVER (PARTITION BY {_KEY} ORDER BY {_TURN} DESC) <= {max(back, 1)}", None

    def _distance(self, bound: str | exp.Expr) -> int | None:
        """Return how far back a bound is, in rows, groups or microseconds, unless it is UNBOUNDED."""
        if isinstance(bound, str):
            return None if bound.upper() == "UNBOUNDED" else 0
        position = trees.position_of(bound)
        if bound.find(exp.Column, exp.Select, exp.Placeholder) or trees.has_volatile(bound):
            message = "along a stream, the offset of a frame must be a constant"
            raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message, position=position)
        sql = printing.to_sql(bound)
        sql = f"epoch(CAST({sql} AS INTERVAL)) * 1e6" if self._kind == "RANGE" and self._by_time else sql
        distance: int | None = calculator().query(f"SELECT CAST(ceil({sql}) AS BIGINT)")[0][0].as_py()
        if distance is None or distance < 0:
            message = "the offset of a frame must not be negative or null"
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, position=position)
        return distance


def _bound(bound: str | exp.Expr) -> str:
    if isinstance(bound, str):
        return "UNBOUNDED PRECEDING" if bound.upper() == "UNBOUNDED" else "CURRENT ROW"
    return f"({printing.to_sql(bound)}) PRECEDING"
