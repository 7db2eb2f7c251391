"""Aggregating a stream before it is joined, so that the join keeps its groups and not all of its rows.

SELECT site, max(v) FROM s JOIN sites USING (device) GROUP BY site
  ->  SELECT site, max(m) FROM (SELECT device, max(v) AS m FROM s GROUP BY device) s JOIN sites USING (device) ...
"""

from dataclasses import dataclass

from sqlglot import exp

from tailrace.model.definitions import CQSEQ
from tailrace.plan import circuit
from tailrace.sql.bound import clauses, kinds, trees
from tailrace.sql.bound.notes import Note, known_types
from tailrace.sql.bound.uses import Use
from tailrace.sql.incremental import grouping, joining, values
from tailrace.sql.incremental.blocks import Domain, Planner, free_names
from tailrace.sql.incremental.calls import Calls
from tailrace.sql.incremental.relations import Aggregate, Call, Project, Relation


@dataclass(frozen=True)
class Reduced(Note):
    """What stands for a table in FROM."""

    rows: Relation
    columns: dict[str, exp.Expr]


def reduced(select: exp.Expr, planner: Planner) -> tuple[exp.Expr, grouping.Merge | None]:
    """Return the query to plan in its place, and how that gets its aggregates."""
    items = clauses.from_items(select)
    if len(items) < 2 or not trees.is_grouped(select) or values.is_unrepeatable(select):
        return select, None
    for place, (item, is_padded) in enumerate(items):
        if Use.of(item) and not is_padded and planner.sources.table(item)[0].is_stream:
            copy = select.copy()
            if merge := _reduce(copy, clauses.from_items(copy)[place][0], planner):
                return copy, merge
    return select, None


def _reduce(select: exp.Expr, table: exp.Expr, planner: Planner) -> grouping.Merge | None:
    def is_own(node: exp.Expr) -> bool:
        reads_more = node.find(exp.Query, exp.Placeholder, exp.CurrentTimestamp)
        return not reads_more and all(alias == table.alias for alias, _ in free_names(node))

    for pick in [each for each in trees.own_nodes(select) if isinstance(each, exp.First | exp.Last)]:
        if isinstance(order := pick.this, exp.Order) and is_own(order.this):
            # Rows that tie up to its cqseq are one row of it, and have one value.
            place = trees.column(table.alias, CQSEQ.name, CQSEQ.type.duck)
            count = next((n + 1 for n, key in enumerate(order.expressions) if key.this == place), None)
            order.set("expressions", order.expressions[:count])
    wholes = grouping.aggregates_in(select, list(select.iter_expressions()))
    if not all(map(is_own, wholes)):
        return None
    block, calls = Domain(planner).start(), Calls(has_blanks=False)
    rows, columns = planner.sources.table(table)
    block.inputs.append(rows)
    block.expose(table.alias, columns.items())
    results = {whole.copy(): calls.result(block.translated(whole)) for whole in wholes}
    if calls.recomputed or any(call.kind is circuit.Scatter for call in calls.plain):
        return None
    where = joining.conjuncts(clause.this) if (clause := select.args.get("where")) else []
    for condition in filter(is_own, where):
        block.require(condition)
    trees.set_where(select, [each.copy() for each in where if not is_own(each)])

    # The keys are its own keys of GROUP BY, and each other column of it that is read outside an aggregate.
    own = {key.copy() for keys in grouping.grouping_sets(select) for key in keys if is_own(key) and free_names(key)}
    keys: dict[exp.Expr, exp.Expr] = {}

    def is_whole(node: exp.Expr) -> bool:
        return node in results or node in own or (isinstance(node, exp.Column) and node.table == table.alias)

    for node in [each for each in select.walk(prune=is_whole) if is_whole(each) and each not in results]:
        if node not in keys:
            keys[node.copy()] = calls.argument(block.translated(node))
        label = keys[node].name
        node.replace(kinds.declare(trees.column(table.alias, label, values.type_of(node)), known_types(node).declared))
    partials = _partials(calls)
    by = list(dict.fromkeys([*keys.values(), *calls.distinct]))
    arguments = Project(block.rows(), [(column, value) for value, column in calls.arguments.items()])
    groups = Aggregate(arguments, [(each, each) for each in by], partials)
    Reduced(groups, dict(groups.columns)).put_on(table)

    def merge(outer: Calls, whole: exp.Expr) -> exp.Expr:
        merged = {column.name: outer.merged(call, column, partials) for call, column in calls.plain.items()}
        for argument, own_calls in calls.distinct.items():
            merged |= {c.name: outer.total(call.kind, outer.argument(argument), True) for call, c in own_calls.items()}
        return values.renamed(results[whole], merged)

    return merge


def _partials(calls: Calls) -> dict[Call, exp.Expr]:
    """To merge a Pick takes all that it sorts by, and whether any row counted."""
    partials = dict(calls.plain)
    for call in calls.plain:
        if call.kind is circuit.Pick:
            for argument in call.arguments:
                partials.setdefault(call.picking(argument), values.column_for(argument))
    return partials
