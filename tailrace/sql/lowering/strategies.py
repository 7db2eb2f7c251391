"""Choosing how a continuous query is evaluated, and describing its inputs for that."""

from dataclasses import dataclass, field, replace

from sqlglot import exp

from tailrace.duck.quoting import identifier, typed_rows
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, ActiveTable, Column, Stream, SystemTable
from tailrace.model.times import Span
from tailrace.plan.partials import Grouping
from tailrace.plan.plans import (
    GONE,
    INDEX,
    KEY,
    ROWS,
    Bound,
    BufferSpec,
    Emit,
    Input,
    PaneSpec,
    Probe,
    StateSpec,
    Strategy,
)
from tailrace.plan.predicates import ALIAS, Conjunct
from tailrace.plan.windows import NOW, LastRows, Now, Range, Unbounded, Window
from tailrace.sql.bound import shape, trees
from tailrace.sql.bound.uses import Along, Use, use_of
from tailrace.sql.lowering.probes import ProbePlanner
from tailrace.sql.lowering.tick_sql import Form
from tailrace.sql.rules.predicates import as_shared, take_conjuncts
from tailrace.sql.rules.splitting import split_into_groups, split_into_panes

_LATEST_BY_KEY = Window(LastRows(1), partition=(KEY,))


@dataclass
class Choice:
    """`tree` is the query as the strategy evaluates it. Its live tables carry their input's number as meta["input"]."""

    strategy: Strategy
    tree: exp.Expr
    inputs: list[Input]
    form: Form = Form.LATERAL
    state: StateSpec | None = None
    probes: list[Probe] = field(default_factory=list)
    conjuncts: tuple[Conjunct, ...] = ()
    shares_windows: bool = False

    def columns_of(self, index: int) -> list[Column]:
        """Return the columns that the runtime supplies for an input."""
        spec = self.inputs[index]
        if isinstance(self.state, PaneSpec):
            return list(self.state.columns)
        if spec.grouping:
            return [*spec.grouping.keys, *(column for column, _ in spec.grouping.partials)]
        if isinstance(spec.relation, ActiveTable):
            return [*spec.columns, Column(GONE, types.BOOLEAN)]
        return [*spec.read, CQSEQ, *spec.appended]


def choose(tree: exp.Expr, emit: Emit, replaces: bool, has_limit: bool, zone: str) -> Choice:
    """Take the first strategy that fits. The last fits all."""
    live = sorted(shape.live_tables(tree), key=lambda table: use_of(table).position or 0)
    others = [table for table in tree.find_all(exp.Table) if Use.of(table) and not shape.is_live(table)]
    followed = [table for table in others if use_of(table).is_followed]
    # Only a query with windows of its own is handed the tcq_ tables.
    is_apart = bool(followed) or any(isinstance(use_of(table).relation, SystemTable) for table in others)
    if not is_apart and (shared := _shared(tree, live, emit is Emit.RSTREAM and not replaces, zone)):
        return shared

    tables = live + [table for table in followed if getattr(use_of(table).relation, "replace", False)]
    for index, table in enumerate(tables):
        table.meta["input"] = index
    window = use_of(live[0]).window
    shares = not (is_apart or has_limit) and _can_share_windows(tree, live)
    for table in live * shares:
        table.meta["keeps_all"] = True
    if not replaces and (probing := _probing(tree, tables, emit, lateral=len(followed) > len(tables) - len(live))):
        return replace(probing, shares_windows=shares)
    if len(tables) == 1:
        by_change = not (others or varies(tree)) and (emit is not Emit.RSTREAM or replaces)
        if replaces and (has_limit or tree.find(exp.Placeholder, exp.Explode, exp.GenerateSeries)):
            by_change = False
        if by_change and (split := split_into_groups(tree, window, whole=True)) and shape.is_linear(split[0]):
            return Choice(Strategy.GROUPS, split[0], [_input(tree, live, grouping=split[1])], Form.UNTIMED)
        if split := split_into_groups(tree, window, whole=False):
            return Choice(Strategy.WHOLE, split[0], [_input(tree, live, grouping=split[1])])
    return Choice(Strategy.WHOLE, tree, [_input(tree, [table]) for table in tables], shares_windows=shares)


def copied_columns(choice: Choice, results: tuple[Column, ...]) -> tuple[str, ...]:
    """Return the names of the stream's columns that are the results just as they stand, if that is the whole query."""
    tree, own = choice.tree, {column.name: column.type for column in choice.columns_of(0)}
    clauses = {name for name, value in tree.args.items() if value}
    if choice.strategy is not Strategy.SHARED or choice.form is not Form.DIRECT or clauses != {"expressions", "from_"}:
        return ()
    selected = [each.unalias() for each in tree.expressions]
    if not shape.is_live(tree.args["from_"].this) or not all(isinstance(each, exp.Column) for each in selected):
        return ()
    names = tuple(each.name for each in selected)
    return names if [own.get(name) for name in names] == [column.type for column in results] else ()


def _shared(tree: exp.Expr, live: list[exp.Table], only_emits: bool, zone: str) -> Choice | None:
    """If it `only_emits`, a tick whose relation is empty has no effect."""
    stream, window = use_of(live[0]).stream, use_of(live[0]).window
    if any((u.stream, u.window) != (stream, window) or u.filter or u.along != Along() for u in map(use_of, live)):
        return None
    if window != NOW and not window.plain:
        return None
    for table in live:
        table.meta["input"] = 0
    is_direct = window == NOW and _is_direct(tree, live[0])
    is_routed = len(live) == 1 and (window != NOW or (is_direct and only_emits))
    conjuncts = take_conjuncts(live[0], zone) if is_routed else ()
    inputs = [_input(tree, live)]
    if window == NOW:
        return Choice(Strategy.SHARED, tree, inputs, Form.DIRECT if is_direct else Form.LATERAL, conjuncts=conjuncts)
    if split := split_into_panes(tree):
        return Choice(Strategy.SHARED, split[0], inputs, state=split[1], conjuncts=conjuncts)
    return Choice(Strategy.SHARED, tree, inputs, state=BufferSpec(_in_view(live)), conjuncts=conjuncts)


def _in_view(tables: list[exp.Table]) -> tuple[Column, ...]:
    """Return what any query might read of a stream. It is the same when it is planned again after ALTER STREAM."""
    names = {label for table in tables for label, _ in use_of(table).columns}
    return tuple(column for column in use_of(tables[0]).stream.columns if column.name in names)


def _can_share_windows(tree: exp.Expr, live: list[exp.Table]) -> bool:
    """Do all tick together, and would each hold, had it started later or been shorter, just its newest rows?"""
    windows: list[Window] = [use_of(table).window for table in live]
    if len(live) < 2 or len({(use_of(t).window.advance, use_of(t).stream.stamped_at_end) for t in live}) > 1:
        return False
    reads_start = any(bound.name != Bound.END.value for bound in tree.find_all(exp.Placeholder))
    if any(use_of(table).along != Along() for table in live) or (
        reads_start and not isinstance(windows[0].extent, Now | Range)
    ):
        return False
    spans = [each for window in windows for each in (window.advance, getattr(window.extent, "span", None)) if each]
    return all(isinstance(each, Span) and not each.is_calendar for each in spans) and all(
        isinstance(each.extent, Now | Range | LastRows | Unbounded)
        and each == Window(each.extent, each.advance, each.partition)
        for each in windows
    )


def _probing(tree: exp.Expr, tables: list[exp.Table], emit: Emit, lateral: bool) -> Choice | None:
    """A probe is right if each row of output has a new row in it, and comes out when that enters."""
    if emit is Emit.DSTREAM or any(use_of(table).window.ticks_by_key for table in tables):
        return None
    items = list(shape.from_items(tree))
    if len(tables) == 1:
        required = tables if shape.is_linear(tree) else []
    elif all(any(table is item for item, _ in items) for table in tables) and not _has_odd_join(tree):
        required = [
            item for item, padded in items if not padded and isinstance(item, exp.Table) and shape.is_live(item)
        ]
    else:
        return None
    row_wise, now = shape.is_row_wise(tree), [table for table in required if use_of(table).window.is_now]
    if now:
        group = tree.args.get("group")
        ticks_without_rows = trees.is_grouped(tree) and (
            not group or group.find(exp.Rollup, exp.Cube, exp.GroupingSets)
        )
        if ticks_without_rows or (emit is Emit.ISTREAM and not row_wise):
            return None
        drivers = now[:1]
    elif emit is Emit.ISTREAM and row_wise and len(required) == len(tables) and not (lateral or tree.args.get("order")):
        if varies(tree):
            return None
        drivers = tables
    else:
        return None

    planner, numbers = ProbePlanner(tree, tables), [table.meta["input"] for table in drivers]
    probes = [planner.probe(number, numbers) for number in numbers]
    inputs = [_input(tree, [table], planner.hashes[table.meta["input"]]) for table in tables]
    direct = row_wise and not lateral and _bounds_see(tree, drivers[0])
    if len(required) < len(tables):
        direct = direct and items[0][0] is drivers[0] and not any(map(shape.is_comma, tree.args.get("joins") or []))
    return Choice(Strategy.PROBE, tree, inputs, Form.DIRECT if direct else Form.LATERAL, probes=probes)


def _has_odd_join(select: exp.Expr) -> bool:
    joins = [node for node in trees.own_nodes(select) if isinstance(node, exp.Join)]
    return any(join.parent is not select or join.side in ("RIGHT", "FULL") for join in joins)


def _is_direct(tree: exp.Expr, table: exp.Table) -> bool:
    return shape.is_linear(tree) and _bounds_see(tree, table)


def _bounds_see(tree: exp.Expr, table: exp.Table) -> bool:
    """In a direct form the bounds are columns of this table, which must then be in view."""
    bounds = tree.find_all(exp.Placeholder)
    return all(bound.parent_select is table.parent_select and not bound.find_ancestor(exp.Join) for bound in bounds)


def varies(tree: exp.Expr) -> bool:
    """Can the same rows give another result at another tick, but for columns that are a bound of the window?"""
    for node in tree.walk():
        is_column = isinstance(node.parent, exp.Alias) and node.parent.parent is tree
        if trees.is_volatile(node) or (isinstance(node, exp.Placeholder) and not is_column):
            return True
    return False


def _input(
    tree: exp.Expr, tables: list[exp.Table], hashes: list[str] | None = None, grouping: Grouping | None = None
) -> Input:
    """The tables are all the same relation and window."""
    table, hashes = tables[0], hashes or []
    use = use_of(table)
    relation = use.relation
    assert isinstance(relation, Stream | ActiveTable)
    window, condition = use.window if use.is_live else _LATEST_BY_KEY, use.filter
    aliases = {each.alias for each in tables}
    read = {c.name for part in filter(None, (tree, condition)) for c in part.find_all(exp.Column) if c.table in aliases}
    read |= {*window.partition, *use.along.read}
    if tree.find(exp.Placeholder):
        read.add(getattr(relation, "time_column", ""))
    columns = shown = tuple(column for column in relation.columns if column.name in read)
    if table.meta.get("keeps_all"):
        columns = _in_view([table])

    running, rereads, select_sql = use.along.running, use.along.rereads, None
    if condition or window.needs_keys or hashes:
        alias, known = identifier(ALIAS), dict(use_of(table).columns)
        key = identifier(KEY)
        if not isinstance(relation, ActiveTable):
            key = trees.key_bytes({f"{alias}.{identifier(name)}": known[name] for name in window.partition})
        more = [KEY] if isinstance(relation, ActiveTable) else [CQSEQ.name]
        more += [column.name for each in running for column, _ in each.grouping.partials]
        selected = ", ".join([identifier(INDEX), *[key] * window.needs_keys, *hashes])
        typed = [*columns, *(each.value for each in rereads)]
        select_sql = f"SELECT {selected} FROM ({typed_rows(typed, ROWS, INDEX, *more)}) AS {alias}"
        select_sql += f" WHERE {as_shared(condition, table.alias)}" if condition else ""
    return Input(relation, window, columns, shown, running, select_sql, bool(condition), len(hashes), grouping, rereads)
