"""From a bound syntax tree to its logical plan, which shares its expressions and is valid until the tree changes."""

from collections.abc import Iterable

from sqlglot import exp

from tailrace.plan.logical.joins import Apply, Join, JoinKind
from tailrace.plan.logical.node import Node, column
from tailrace.plan.logical.operators import Aggregate, Distinct, Filter, GroupBy, Over, Project, Recompute, TopN, Union
from tailrace.plan.logical.sources import Scan, Window
from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.uses import Use, use_of


def logical_plan(tree: exp.Expr) -> Node:
    return _Builder(tree).query(tree)


def scan_of(table: exp.Expr, rank: int = 0) -> Scan:
    use = use_of(table)
    labels, inline = tuple(label for label, _ in use.columns), use.inline.planned if use.inline else None
    return Scan(use.relation, table.alias, labels, rank, use.is_followed, inline, live=use.is_live)


class _Builder:
    def __init__(self, tree: exp.Expr) -> None:
        self._tree = tree
        self._ranks = {id(table): rank for rank, table in enumerate(clauses.live_in_order(tree) + clauses.stored(tree))}
        self._live_ctes = {cte.alias for cte in tree.find_all(exp.CTE) if clauses.live_tables(cte)}
        self._built: set[int] = set()

    def query(self, query: exp.Expr, alias: str = "", labels: tuple[str, ...] = ()) -> Node:
        """Its columns are called `labels` if that is given, as in the later branches of a set operation."""
        query = clauses.inner_query(query) or query
        self._built.add(id(query))
        labels = labels or tuple(clauses.labels_of(query))
        columns = tuple(column(alias, label) for label in labels)
        if isinstance(query, exp.SetOperation):
            left, right = (self.query(side, alias, labels) for side in (query.this, query.expression))
            node: Node = Union(left, right)
            if not isinstance(query, exp.Union):
                node = Recompute(query.key.upper(), (left, right), combines_rows=True)
            node = self._with_subqueries(node, trees.own_nodes(query))
        else:
            node = self._select(query, alias, labels)
        distinct = query.args.get("distinct")
        if isinstance(distinct, exp.Distinct) and (on := distinct.args.get("on")):
            picked_by = tuple(_by_number(key, columns) for key in on.expressions)
            node = Distinct(node, picked_by, picks=True, varies=_varies([on]))
        elif distinct:
            node = Distinct(node, columns)
        order, limit, offset = (query.args.get(key) for key in ("order", "limit", "offset"))
        if not (order or limit or offset):
            return node
        keys = [key.copy() for key in clauses.order_keys(query)]
        for key in keys:
            key.set("this", _by_number(key.this, columns).copy())
        counts = (clause.expression if clause else None for clause in (limit, offset))
        return TopN(node, tuple(keys), *counts, varies=_varies([order, limit, offset]))

    def _select(self, select: exp.Expr, alias: str, labels: tuple[str, ...]) -> Project:
        own, values = list(trees.own_nodes(select)), tuple(each.unalias() for each in select.expressions)
        where, having, qualify = (trees.conjuncts(select.args.get(key)) for key in ("where", "having", "qualify"))
        node = _filtered(self._with_subqueries(self._from(select, where), own), where)
        calls = tuple(trees.whole_call(each) for each in own if trees.is_aggregate(each))
        if (group := select.args.get("group")) or having or calls:
            written = group.iter_expressions() if group else ()
            keys = tuple(_by_number(key, values) for key in written)
            node = _filtered(Aggregate(node, calls, _grouping(group), keys, varies=_varies([group])), having)
        if overs := tuple(filter(trees.is_over, own)):
            node = _filtered(Over(node, overs), qualify)
        # A column of the result that is a bound and no more says only where the window is.
        computed = (each for each in values if not (select is self._tree and clauses.is_bound(each)))
        return Project(node, values, alias, labels, varies=_varies(computed))

    def _from(self, select: exp.Expr, where: list[exp.Expr]) -> Node:
        """A comma binds less tightly than JOIN does."""
        if not (clause := select.args.get("from_")):
            return Recompute("one row")
        groups = [self._item(clause.this, where)]
        for join in select.args.get("joins") or []:
            if clauses.is_comma(join):
                groups.append(self._item(join.this, where))
            else:
                groups[-1] = self._join(groups[-1], join, where, is_nested=False)
        node = groups[0]
        for group in groups[1:]:
            node = Join(node, group, JoinKind.COMMA, (), _equal_columns(where))
        return node

    def _join(self, left: Node, join: exp.Join, where: list[exp.Expr], is_nested: bool) -> Join:
        on, kind = trees.conjuncts(join.args.get("on")), JoinKind[join.side or "INNER"]
        equal = _equal_columns(on + where if kind is JoinKind.INNER else on)
        return Join(left, self._item(join.this, where), kind, tuple(on), equal, is_nested, varies=_varies(on))

    def _item(self, item: exp.Expr, where: list[exp.Expr]) -> Node:
        node = self._item(item.this, where) if isinstance(item, exp.Subquery) and not item.alias else self._source(item)
        for join in item.args.get("joins") or []:
            node = self._join(node, join, where, is_nested=True)
        return node

    def _source(self, item: exp.Expr) -> Node:
        if use := Use.of(item):
            scan = scan_of(item, self._ranks[id(item)])
            return Window(scan, use.window, use.filter, use.along) if use.is_live else scan
        if query := clauses.inner_query(item):
            node = self.query(query, item.alias)
            return Recompute("a lateral subquery", (node,)) if isinstance(item, exp.Lateral) else node
        if isinstance(item, exp.Values):
            return Recompute("VALUES", varies=_varies(item.expressions))
        if clauses.is_function(item):
            return Recompute(f"the function {trees.function_name(item.this)}", varies=_varies([item.this]))
        return Recompute(f"the WITH query {item.name}", live=item.name in self._live_ctes)

    def _with_subqueries(self, node: Node, own: Iterable[exp.Expr]) -> Node:
        """Add those of a query's own subqueries that are not in `node` already."""
        queries = [each for each in own if isinstance(each, exp.Select | exp.SetOperation)]
        rest = tuple(self.query(each) for each in queries if id(each) not in self._built)
        return Apply(node, rest) if rest else node


def _by_number(key: exp.Expr, columns: tuple[exp.Expr, ...]) -> exp.Expr:
    """A key of ORDER BY, GROUP BY or DISTINCT ON may be the number of a column."""
    return columns[int(key.name) - 1] if isinstance(key, exp.Literal) and key.is_int else key


def _equal_columns(conditions: list[exp.Expr]) -> tuple[tuple[exp.Column, exp.Column], ...]:
    """An equality that converts a side does not count, since several of its values may equal one of the other's."""
    pairs = []
    for condition in (each.unnest() for each in conditions):
        one, other = condition.args.get("this"), condition.args.get("expression")
        if isinstance(condition, exp.EQ) and isinstance(one, exp.Column) and isinstance(other, exp.Column):
            kinds = {trees.given_type(one), trees.given_type(other)}
            if len(kinds) == 1 or kinds <= trees.INTEGERS:
                pairs += [(one, other), (other, one)]
    return tuple(pairs)


def _filtered(node: Node, conditions: list[exp.Expr]) -> Node:
    return Filter(node, tuple(conditions), varies=_varies(conditions)) if conditions else node


def _grouping(group: exp.Expr | None) -> GroupBy:
    if group is None:
        return GroupBy.NOTHING
    if group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        return GroupBy.SUBTOTALS
    return GroupBy.LISTS if group.find(exp.Tuple) or not group.expressions else GroupBy.KEYS


def _varies(expressions: Iterable[exp.Expr | None]) -> bool:
    return any(each.find(exp.Placeholder) or trees.has_volatile(each) for each in expressions if each)
