"""FROM. An outer join is the inner join, plus all rows of a side padded with NULLs, less those that have a partner."""

from collections.abc import Sequence

from sqlglot import exp

from tailrace.model.errors import not_built
from tailrace.sql.bound import clauses, printing, trees
from tailrace.sql.bound.uses import Use
from tailrace.sql.incremental import checks, joining, subqueries, values
from tailrace.sql.incremental.blocks import Block, Domain, Result, free_names, same
from tailrace.sql.incremental.reducing import Reduced
from tailrace.sql.incremental.relations import (
    Filter,
    Join,
    JoinKey,
    Project,
    Relation,
    Union,
    distinct,
    has_one_partner,
)


def add_from(block: Block, select: exp.Expr, where: list[exp.Expr]) -> None:
    """The conditions of `where` that are worth testing before an outer or lateral join are taken out of it."""
    if not (clause := select.args.get("from_")):
        return
    chains: list[tuple[exp.Expr, list[exp.Join]]] = [(clause.this, [])]
    for join in select.args.get("joins") or []:
        if clauses.is_comma(join):
            chains.append((join.this, []))
        else:
            chains[-1][1].append(join)
    for first, joins in chains:
        _add_chain(block, first, joins, where)


def require_all(block: Block, conditions: Sequence[exp.Expr]) -> None:
    """Subqueries come last, so that they are asked about as few rows as can be."""
    for condition in sorted(conditions, key=lambda each: each.find(exp.Query) is not None):
        subqueries.require(condition, block)


def _add_chain(block: Block, first: exp.Expr, joins: list[exp.Join], where: list[exp.Expr]) -> None:
    if nested := first.args.get("joins"):
        (first := first.copy()).set("joins", None)
        joins = [*nested, *joins]
    if not any(join.side for join in joins):
        _add_item(block, first, where)
        for join in joins:
            _add_chain(block, join.this, [], where)
            require_all(block, _on(join))
        return

    def plan(domain: Domain) -> Result:
        own = domain.start()
        # A condition of WHERE must see the rows that a later join pads.
        pushed = [] if any(join.side in ("RIGHT", "FULL") for join in joins) else where
        _add_item(own, first, pushed)
        for join in joins:
            if join.side:
                _take_ready(own, pushed)
                _outer_join(own, join)
            else:
                _add_chain(own, join.this, [], pushed)
                require_all(own, _on(join))
        return Result(own, [])

    block.names = block.apply([first, *joins], plan).block.names | block.names


def _add_item(block: Block, item: exp.Expr, where: list[exp.Expr]) -> None:
    planner = block.domain.planner
    if Use.of(item):
        rows, columns = (
            (reduced.rows, reduced.columns) if (reduced := Reduced.of(item)) else planner.sources.table(item)
        )
        block.inputs.append(rows)
        block.expose(item.alias, columns.items())
    elif isinstance(item, exp.Subquery) and not item.alias:
        _add_chain(block, item.this, [], where)
    elif query := clauses.inner_query(item):
        if free_names(query):
            _take_ready(block, where)
        result = block.apply([query], lambda domain: planner.query(query, domain))
        if own_checks := checks.of_correlated(item, block):
            block.conditions.append(checks.after(own_checks, exp.true()))
        block.expose(item.alias, zip(clauses.labels_of(item), result.values, strict=True))
    elif free_names(item):
        _take_ready(block, where)
        _add_sets(block, item)
    else:
        _add_sets(own := Domain(planner).start(), item)
        block.add(own)
        block.names |= own.names


def _add_sets(block: Block, item: exp.Expr) -> None:
    """A function in FROM, and VALUES, are lists that are unnested side by side."""
    labels = item.alias_column_names
    if isinstance(item, exp.Values):
        duck_types = printing.describe(exp.Select(expressions=[exp.Star()], from_=exp.From(this=item.copy())))
        lists: list[exp.Expr] = [
            exp.Array(expressions=[trees.cast(block.value(each), kind) for each in clauses.listed_values(item, label)])
            for label, kind in zip(labels, duck_types, strict=True)
        ]
    elif clauses.is_function(item):
        items = block.value(item.this.expressions[0] if trees.function_name(item.this) == "unnest" else item.this)
        lists = [items, trees.template("range(1, len($1) + 1)", items.copy())][: len(labels)]
    else:
        raise not_built("in a live view, a recursive query", "An active table can run one at each tick.")
    block.expose(item.alias, zip(labels, block.extend([exp.Explode(this=each) for each in lists]), strict=True))


def _on(join: exp.Join) -> list[exp.Expr]:
    return joining.conjuncts(on) if (on := join.args.get("on")) else []


def _take_ready(block: Block, where: list[exp.Expr]) -> None:
    for condition in list(where):
        if not condition.find(exp.Query) and all(name in block.names for name in free_names(condition)):
            where.remove(condition)
            block.require(condition)


def _outer_join(block: Block, join: exp.Join) -> None:
    pads_left, pads_right = join.side in ("RIGHT", "FULL"), join.side in ("LEFT", "FULL")
    domain = block.domain if pads_left else block.domain_of(join.this)
    _add_chain(other := domain.start(), join.this, [], [])
    left, right = block.rows(), other.rows()
    own_names = {name: value for name, value in other.names.items() if name not in block.names}
    paired = same(block.keys if pads_left else domain.columns, other.keys)
    both = Block(block.domain, [left, right], block.keys, block.names | own_names, list(paired))
    require_all(both, on := _on(join))
    is_plain = both.inputs == [left, right]
    conditions, inner = list(both.conditions), both.rows()
    read = values.columns_in([*paired, *(both.names[name] for name in free_names(*on))])

    has_left, has_right = values.new_column("BOOLEAN", "joined"), values.new_column("BOOLEAN", "joined")
    columns = [*left.columns.values(), *right.columns.values()]

    def padded(rows: Relation, sides: Sequence[Relation]) -> Relation:
        given = {name: each for side in sides for name, each in side.columns.items()}
        if left not in sides:
            given |= {ours.name: theirs for ours, theirs in zip(block.keys, other.keys, strict=True)}
        flags = [(has_left, exp.Boolean(this=left in sides)), (has_right, exp.Boolean(this=right in sides))]
        return Project(rows, [*((each, given.get(each.name) or values.null_like(each)) for each in columns), *flags])

    terms = [(1, padded(inner, [left, right]))]
    for side, partners in [(left, right)] * pads_right + [(right, left)] * pads_left:
        matched = _matched_by_key(side, partners, conditions) if is_plain else None
        if matched is None:
            asked = distinct(inner, own := [each for each in read if side.has(each)])
            matched = Join(side, asked, [JoinKey(*pair, True) for pair in zip(own, asked.by, strict=True)])
        own_checks = checks.of_side(side, conditions) if is_plain else []
        own_checks += [] if pads_left else checks.of_correlated(join.this, block)
        terms += [(1, padded(checks.passing(side, own_checks), [side])), (-1, padded(matched, [side]))]
    # A row of a LEFT JOIN that has at most one partner comes out exactly once.
    block.inputs = [Union(*terms, keys=[] if pads_left else [key for key in left.keys if key in inner.keys])]
    if pads_left:
        inside = {name: value for name, value in block.names.items() if name not in block.domain.names}
        block.names |= {name: _unless_padded(has_left, value) for name, value in inside.items()}
    block.names |= {
        name: _unless_padded(has_right, value) if pads_right else value for name, value in own_names.items()
    }


def _matched_by_key(side: Relation, partners: Relation, conditions: list[exp.Expr]) -> Relation | None:
    """Return a side's rows that have a partner, if keys alone say which. It shares the inner join's index."""
    own = list(filter(partners.has, conditions))
    keys = [joining.join_key(each, side, partners) for each in conditions if not partners.has(each)]
    if None in keys:
        return None
    on, partners = list(filter(None, keys)), Filter(partners, own) if own else partners
    if has_one_partner(partners, [key.right for key in on]):
        return Join(side, partners, on)
    present = distinct(partners, [key.right for key in on])
    return Join(side, present, [key._replace(right=column) for key, column in zip(on, present.by, strict=True)])


def _unless_padded(is_there: exp.Expr, value: exp.Expr) -> exp.Expr:
    return value if isinstance(value, exp.Column) else values.when(is_there, value)
