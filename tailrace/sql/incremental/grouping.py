"""GROUP BY and DISTINCT. Grouping sets are a union of plain groupings."""

from collections.abc import Callable, Sequence
from itertools import chain, combinations, product

from sqlglot import exp

from tailrace.model.errors import not_built
from tailrace.sql.bound import kinds, trees
from tailrace.sql.incremental import values
from tailrace.sql.incremental.blocks import Block, Result, free_names
from tailrace.sql.incremental.calls import Calls
from tailrace.sql.incremental.relations import Aggregate, Join, JoinKey, Project, Regroup, Relation, Union

_MOST_SETS = 256
Compute = Callable[[Calls], list[exp.Expr]]
"""Asks for aggregates, and returns values over them."""
Merge = Callable[[Calls, exp.Expr], exp.Expr]
"""Returns an aggregate's value, where the rows are partial aggregates already."""


def grouped(
    block: Block, keys: Sequence[exp.Expr], compute: Compute = lambda _: [], sets: Sequence[set[int]] | None = None
) -> Result:
    """Return the keys, then the computed values, and with grouping `sets`, for each key whether it is left out."""
    own_sets, rows = sets or [set(range(len(keys)))], block.rows()
    calls = Calls(has_blanks=set() in own_sets)
    outer = [calls.argument(each) for each in block.keys]
    compared = [calls.argument(values.equality_key(key)) for key in keys]
    # Of 1.0 and 1.00, a group shows one that a row of it has.
    shown = [
        by if values.equality_key(key) is key else calls.any_of(key) for key, by in zip(keys, compared, strict=True)
    ]
    results = compute(calls)
    arguments: Relation = Project(rows, [(column, value) for value, column in calls.arguments.items()])
    left_out = [values.new_column("INTEGER", "grouping") for _ in keys] if sets else []
    branches: list[Relation] = []
    for kept in own_sets:
        by = list(dict.fromkeys([*outer, *(compared[place] for place in sorted(kept))]))
        groups = _groups(arguments if kept else _with_blanks(arguments, block, outer), by, calls)
        if not sets:
            if shown != compared:
                groups.keys.append(values.names_in(*outer, *shown))
            return Result(block.domain.over(groups, outer), [*shown, *results], has_one_row=not keys)
        own = [each for each in groups.columns.values() if each not in by or each in outer]
        given = [(each, each) for each in own]
        given += [(_apart(shown, n), shown[n] if n in kept else values.null_like(shown[n])) for n in range(len(keys))]
        flags = [(column, exp.Literal.number(int(place not in kept))) for place, column in enumerate(left_out)]
        branches.append(Project(groups, given + flags))
    union = Union(*((1, each) for each in branches))
    return Result(block.domain.over(union, outer), [*(_apart(shown, n) for n in range(len(keys))), *results, *left_out])


def _apart(shown: list[exp.Expr], place: int) -> exp.Expr:
    """A key's column may also be an aggregate's, or another key's, which a subtotal must not make NULL."""
    (column := shown[place].copy()).set("this", trees.name(f"{column.name} {place}"))
    return column


def _with_blanks(arguments: Relation, block: Block, outer: list[exp.Expr]) -> Relation:
    """An aggregate with no keys has a row even for no input. So add a row that no aggregate counts."""
    rows, keys = block.domain.instance()
    given = {column.name: key for column, key in zip(outer, keys, strict=True)}
    blanks = [(each, given.get(name) or values.null_like(each)) for name, each in arguments.columns.items()]
    return Union((1, arguments), (1, Project(rows, blanks)))


def _groups(rows: Relation, by: list[exp.Expr], calls: Calls) -> Relation:
    """Each kind of aggregate has an operator of its own. All have a row for each group, and are joined by that."""
    keys, parts = [(each, each) for each in by], list[Relation]()
    if calls.plain or not (calls.distinct or calls.recomputed):
        parts.append(Aggregate(rows, keys, calls.plain))
    for column, own in calls.distinct.items():
        parts.append(Aggregate(Aggregate(rows, keys + [(column, column)] * (column not in by), {}), keys, own))
    if calls.recomputed:
        parts.append(Regroup(rows, by, [(column, call) for call, column in calls.recomputed.items()], folds=True))
    groups = parts[0]
    for part in parts[1:]:
        new = list(map(values.column_for, by))
        others = [(each, each) for each in part.columns.values() if each not in by]
        on = [JoinKey(ours, theirs, nulls_match=True) for ours, theirs in zip(by, new, strict=True)]
        groups = Join(groups, Project(part, [*zip(new, by, strict=True), *others]), on)
        groups = Project(groups, [(each, each) for each in groups.columns.values() if each not in new])
    return groups


def group(select: exp.Expr, block: Block, parts: Sequence[exp.Expr], merge: Merge | None) -> Result:
    """Plan the GROUP BY of a SELECT. In the block that it returns, these `parts` of that can be translated."""
    written = grouping_sets(select)
    keys = list(dict.fromkeys(chain(*written)))
    sets = None if len(written) == 1 else [set(map(keys.index, each)) for each in written]
    subtotals = [node for node in _own_nodes(parts) if trees.function_name(node) == "grouping"]
    wholes = aggregates_in(select, parts)
    for whole in wholes:
        if (read := free_names(whole)) and all(name in block.domain.names for name in read):
            raise not_built("in a live view, an aggregate of the outer query inside a subquery")
    own_keys, own_calls = (
        list(map(block.value, keys)),
        wholes if merge else [with_arguments(each, block) for each in wholes],
    )
    result = grouped(block, own_keys, lambda calls: [(merge or Calls.result)(calls, each) for each in own_calls], sets)
    block, left_out = result.block, result.values[len(keys) + len(wholes) :]
    # The sort keys that settle an aggregate's ties have types only once they are translated.
    for node, typed, value in zip([*keys, *wholes], [*keys, *own_calls], result.values, strict=False):
        block.computed[node] = like(typed, value)
        if isinstance(node, exp.Column):
            block.names[node.table, node.name] = block.computed[node]
    for node in subtotals:
        bits = [left_out[keys.index(kinds.bare(each))] for each in node.expressions] if sets else []
        terms = [each.copy() * exp.Literal.number(1 << place) for place, each in enumerate(reversed(bits))]
        block.computed[node] = values.standing_alone(sum(terms, exp.Literal.number(0)))
    return result


def aggregates_in(select: exp.Expr, parts: Sequence[exp.Expr]) -> list[exp.Expr]:
    """Return each once, with any FILTER and WITHIN GROUP."""
    calls = (node for node in _own_nodes(parts) if trees.is_aggregate(node) and trees.function_name(node) != "grouping")
    return list(dict.fromkeys(each for each in map(trees.whole_call, calls) if not _is_inside_call(each, select)))


def _own_nodes(parts: Sequence[exp.Expr]) -> list[exp.Expr]:
    return [node for part in parts for node in part.walk(prune=lambda each: isinstance(each, exp.Query))]


def with_arguments(call: exp.Expr, block: Block) -> exp.Expr:
    """Translate an aggregate, or a call with OVER. Chance in its arguments is drawn once for each row."""

    def drawn(node: exp.Expr) -> exp.Expr | None:
        return block.extend([node])[0] if values.draws(node) else None

    return values.rewritten(block.translated(call), drawn)


def like(node: exp.Expr, value: exp.Expr) -> exp.Expr:
    """Return a value with the types that the binder gave the node for which it stands."""
    if isinstance(node, exp.Literal | exp.Null):
        return value
    value = values.standing_alone(values.as_type(value, values.type_of(node)))
    return kinds.declare(value.copy(), kinds.declared(node) or kinds.declared(value))


def _is_inside_call(node: exp.Expr, select: exp.Expr) -> bool:
    """The function of a WITHIN GROUP, or one inside a template for an aggregate, is a part of that."""
    while (parent := node.parent) is not None and parent is not select:
        if trees.is_aggregate(node := parent):
            return True
    return False


def grouping_sets(select: exp.Expr) -> list[list[exp.Expr]]:
    def sets_of(node: exp.Expr) -> list[list[exp.Expr]]:
        node = kinds.bare(node)
        if isinstance(node, exp.Literal) and node.is_int:
            return [[kinds.bare(select.expressions[int(node.name) - 1].this)]]
        if not isinstance(node, exp.Group | exp.Tuple | exp.GroupingSets | exp.Rollup | exp.Cube):
            return [[node]]
        parts = [sets_of(each) for each in node.iter_expressions()]
        if isinstance(node, exp.GroupingSets):
            return list(chain(*parts))
        if isinstance(node, exp.Cube) and 2 ** len(parts) > _MOST_SETS:
            raise not_built(f"in a live view, more than {_MOST_SETS} grouping sets")
        items, sizes = [each[0] for each in parts], range(len(parts), -1, -1)
        if isinstance(node, exp.Rollup):
            return [list(chain(*items[:size])) for size in sizes]
        if isinstance(node, exp.Cube):
            return [list(chain(*chosen)) for size in sizes for chosen in combinations(items, size)]
        return [list(chain(*chosen)) for chosen in product(*parts)]

    return sets_of(clause) if (clause := select.args.get("group")) else [[]]
