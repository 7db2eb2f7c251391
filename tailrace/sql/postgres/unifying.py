"""One type for the operands of a comparison, the branches of a CASE, or a column of a UNION."""

from collections.abc import Callable, Sequence

from sqlglot import exp

from tailrace.duck.comparing import key_sql
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.types import MAX_PRECISION, SqlType
from tailrace.sql.bound import by_value, clauses, kinds, trees
from tailrace.sql.postgres import casts


def unify(nodes: Sequence[exp.Expr], what: str) -> list[exp.Expr]:
    """Convert them where they stand, and return what stands there now. `what` is "operator" for a comparison."""
    return _unify_numbers(_type_constants(nodes, what), what == "operator")


def compare(nodes: Sequence[exp.Expr]) -> None:
    """Make the operands of a comparison compare by value. A query stands for its one column."""
    if isinstance(kinds.bare(nodes[0]), exp.Tuple):
        _compare_rows(nodes)
        return
    for operand in unify([value for node in nodes for value in _compared_values(node)], "operator"):
        if (found := kinds.declared(operand)) and found.name == "json":
            raise SqlError(SqlState.UNDEFINED_FUNCTION, "json values cannot be compared", hint="Cast them to jsonb.")
        by_value.replace_by_key(operand)


def _compare_rows(nodes: Sequence[exp.Expr]) -> None:
    """Rows that are written out are taken apart later, unless NULLs count as values or a query gives the others."""
    row, others = kinds.bare(nodes[0]), [kinds.bare(each) for each in nodes[1:]]
    queries = [query for each in others if (query := _as_set(each))]
    is_null_safe = isinstance(nodes[0].parent, exp.NullSafeEQ | exp.NullSafeNEQ)
    rows = [each for each in others if isinstance(each, exp.Tuple) and len(each.expressions) == len(row.expressions)]
    for index in range(len(row.expressions) if queries or is_null_safe else 0):
        columns = [value for query in queries for value in column_of(query, index)]
        compare([row.expressions[index], *(each.expressions[index] for each in rows), *columns])


def extreme_by_value(node: exp.Greatest | exp.Least) -> exp.Expr:
    """Of two that are equal, the first is taken. DuckDB's own would turn -0 into 0, and put 1 day after 25 hours."""
    result, *others = values = kinds.alternatives(node)
    keyed = [each for each in values if by_value.has_key(each)]
    given = _widest(list(filter(None, map(kinds.type_of, keyed or values))))
    if given is None or not (keyed or given == types.INTERVAL or given.is_float):
        return node
    first, second = (key_sql(each, given.duck) for each in ("$1", "$2"))
    is_beyond = f"{second} {'>' if isinstance(node, exp.Greatest) else '<'} {first}"
    template = f"CASE WHEN $1 IS NULL OR {is_beyond} THEN $2 ELSE $1 END"
    for other in others:
        result = kinds.template(
            template,
            given,
            *(each if by_value.has_key(each) else casts.converted(each, given) for each in (result, other)),
        )
    return result


def column_of(query: exp.Expr, index: int) -> list[exp.Expr]:
    """Return its value in each branch of a bound query."""
    selects = clauses.branches(query.unnest())
    return [select.expressions[index].this for select in selects if index < len(select.expressions)]


def _compared_values(node: exp.Expr) -> list[exp.Expr]:
    """A quoted constant that a query selects is text."""
    if (query := _as_set(node)) is None:
        return [node]
    return [
        _typed(each, types.TEXT) if each.is_string and kinds.is_untyped(each) else each for each in column_of(query, 0)
    ]


def _as_set(node: exp.Expr) -> exp.Expr | None:
    """Return the query of an IN, ANY or ALL."""
    query = node.this if isinstance(node, exp.Any | exp.All) else node
    is_value = isinstance(node, exp.Subquery) and node.arg_key != "query"
    return query if isinstance(query, exp.Query) and not is_value else None


def _type_constants(nodes: Sequence[exp.Expr], what: str) -> list[exp.Expr]:
    others = [node for node in nodes if not kinds.is_untyped(node)]
    known = [found for node in others if (found := kinds.evident_type(node))]
    if clash := next((each for each in known if not _are_comparable(known[0], each)), None):
        state = SqlState.UNDEFINED_FUNCTION if what == "operator" else SqlState.DATATYPE_MISMATCH
        message = f"{what} types {known[0]} and {clash} cannot be matched"
        raise SqlError(state, message, position=trees.position_of(others[0]))
    if not others or not any(map(casts.needs_type, nodes)):
        return list(nodes)
    given = known if len(known) == len(others) else list(filter(None, map(kinds.type_of, others)))
    target = _widest(given)
    return [_typed(node, target) if target and casts.needs_type(node, target) else node for node in nodes]


def _widest(given: list[SqlType]) -> SqlType | None:
    return next((a for a in given if all(casts.widens(b, a) for b in given)), next(iter(given), None))


def _typed(constant: exp.Expr, target: SqlType) -> exp.Expr:
    return _in_place(constant, lambda: casts.as_written(constant, target.unlimited))


def _in_place(node: exp.Expr, make: Callable[[], exp.Expr]) -> exp.Expr:
    place = node.replace(exp.Null())
    place.replace(made := make())
    return made


def _are_comparable(a: SqlType, b: SqlType) -> bool:
    return (
        casts.widens(a, b)
        or casts.widens(b, a)
        or a.duck == b.duck == "JSON"
        or {a.name, b.name} <= {"date", "timestamp"}
        or (a.duck.endswith("]") and b.duck == a.duck and not (a.array and b.array))
    )


def _unify_numbers(nodes: list[exp.Expr], only_compared: bool) -> list[exp.Expr]:
    """DuckDB would round to make two decimals one type, and would give all values the larger scale."""
    if not any((found := kinds.evident_type(node)) and found.name == "numeric" for node in nodes):
        return nodes
    typed = [(node, found) for node in nodes if (found := kinds.evident_type(node) or kinds.type_of(node))]
    if (target := _common_number(typed, only_compared)) is None:
        return nodes
    numbers = {id(node) for node, _ in typed}
    return [casts.widen(node, target) if id(node) in numbers or target == types.NUMERIC else node for node in nodes]


def _common_number(typed: list[tuple[exp.Expr, SqlType]], only_compared: bool) -> SqlType | None:
    """Return None if they may stay as they are."""
    given = [found for _, found in typed]
    elements, is_array = [each.element for each in given], given[0].array
    if not all(each.array == is_array and (each.element.is_exact or each.element.is_float) for each in given):
        return None
    if any(each.is_float for each in elements):
        target = types.DOUBLE if only_compared or types.DOUBLE in elements else types.REAL
    elif is_array:
        return None if len({each.duck for each in given}) == 1 and given[0].length else types.NUMERIC.as_array
    elif types.NUMERIC in given:
        target = types.NUMERIC
    else:
        wholes, scales = zip(*(kinds.digits(node) for node, _ in typed), strict=True)
        if (precision := max(wholes) + max(scales)) > MAX_PRECISION or not (only_compared or len(set(scales)) == 1):
            return types.NUMERIC
        return None if only_compared else SqlType("numeric", precision, max(scales))
    return target.as_array if is_array else target
