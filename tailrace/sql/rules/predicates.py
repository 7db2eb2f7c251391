"""Taking the conditions on a stream's own rows out of a query, so that queries that differ in them share the rest."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.duck.quoting import identifier, typed_rows
from tailrace.model.definitions import CQSEQ, Column
from tailrace.model.errors import SqlError
from tailrace.plan import predicates as sets
from tailrace.plan.logical.sources import Scan
from tailrace.plan.plans import INDEX, ROWS
from tailrace.plan.predicates import ALIAS, LOWEST, NULLS, Box, Conjunct, Cuts, Predicate, Term, Value
from tailrace.sql.bound import failing, printing, trees

_ZONED = "TIMESTAMP WITH TIME ZONE"
_EXACT = (*trees.INTEGERS, "DECIMAL")
# For each type of term: the types of the constants that DuckDB converts to it, or compares with it exactly.
_CONSTANTS = {
    **dict.fromkeys(_EXACT, _EXACT),
    **{name: (name,) for name in ("FLOAT", "VARCHAR", "BOOLEAN", "DATE", "TIME")},
    "DOUBLE": (*_EXACT, "FLOAT", "DOUBLE"),
    "TIMESTAMP": ("DATE", "TIMESTAMP"),
    _ZONED: ("DATE", "TIMESTAMP", _ZONED),
}
_MIRRORED: dict[type, type] = {exp.LT: exp.GT, exp.LTE: exp.GTE, exp.GT: exp.LT, exp.GTE: exp.LTE}
_COMPARISONS = (exp.EQ, exp.NEQ, *_MIRRORED)
_LISTS_OF_KEYS = (exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
_NOT_OF_ONE_ROW = (exp.Select, exp.Placeholder, exp.Explode, exp.Window, *_LISTS_OF_KEYS)
_MAX_COMPUTED_CONSTANTS = 500
_KNOWN: Cuts = (LOWEST, NULLS)


class _NoBoxesError(Exception):
    """It is more than comparisons with constants, or too many of them."""


def is_own(node: exp.Expr, alias: str) -> bool:
    """Can this be computed from one row of the table with this alias alone?"""
    return not node.find(*_NOT_OF_ONE_ROW) and all(column.table == alias for column in node.find_all(exp.Column))


def as_shared(node: exp.Expr, alias: str) -> str:
    """Return the SQL of an expression of one row of the table with this alias, for a shared operator."""
    node = node.copy()
    for column in node.find_all(exp.Column):
        if column.table == alias:
            column.set("table", trees.name(ALIAS))
    return printing.to_sql(node)


def for_each_row(values: Iterable[str], columns: Iterable[Column], *more: str, where: str | None = None) -> str:
    """Return a query for INDEX and the `values` of each row in ROWS, which has these columns and `more`."""
    rows = f"({typed_rows(columns, ROWS, INDEX, *more)}) AS {identifier(ALIAS)}"
    return f"SELECT {', '.join([identifier(INDEX), *values])} FROM {rows}" + (f" WHERE {where}" if where else "")


def as_predicate(conditions: Sequence[exp.Expr], scan: Scan, zone: str) -> Predicate:
    """Return conditions on the scan's own rows in the form that the predicate index takes."""
    boxer = _Boxer(scan, conditions, zone)
    conjuncts = (Conjunct(boxer.term(failing.guarded(each)), boxer.boxes(each)) for each in conditions)
    return Predicate(tuple(dict.fromkeys(conjuncts)))


class _Boxer:
    def __init__(self, scan: Scan, conditions: Sequence[exp.Expr], zone: str) -> None:
        self._alias = scan.alias
        self._columns = (*scan.relation.columns, CQSEQ)
        self._values: dict[int, Value | None] = {}
        """By the id of a constant's node: its value as that of the term that it is compared with."""
        with suppress(SqlError):
            self._find_values([each for condition in conditions for each in _compared(condition)], zone)

    def term(self, node: exp.Expr) -> Term:
        names, bare = {column.name for column in node.find_all(exp.Column)}, node.unnest()
        reads = tuple(column for column in self._columns if column.name in names)
        return Term(as_shared(node, self._alias), reads, bare.name if isinstance(bare, exp.Column) else None)

    def boxes(self, condition: exp.Expr) -> tuple[Box, ...] | None:
        try:
            return tuple(self._split(condition, True)[0])
        except _NoBoxesError:
            return None

    def _split(self, node: exp.Expr, wanted: bool) -> tuple[list[Box], list[Box]]:
        """Return the rows for which a condition has the `wanted` value, and all others, for which it may be NULL."""
        node = node.unnest()
        if isinstance(node, exp.Not):
            return self._split(node.this, not wanted)
        if not isinstance(node, exp.And | exp.Or):
            side, cuts = self._comparison(node, wanted)
            term, others = self.term(side.unnest()), sets.complement(cuts)
            return [((term, cuts),)] if cuts else [], [((term, others),)] if others else []
        # An OR is the AND of what it does not want. Single values go first, as they leave little for the rest.
        way = 1 if isinstance(node, exp.And) == wanted else -1
        parts = [self._split(each, wanted)[::way] for each in node.flatten(unnest=False)]
        parts.sort(key=lambda part: not all(sets.is_sparse(cuts) for box in part[0] for _, cuts in box))
        inside, outside = parts[0]
        for passing, rest in parts[1:]:
            inside, outside = sets.both(inside, passing), sets.joined(outside + sets.both(inside, rest))
            if len(inside) + len(outside) > sets.MAX_BOXES:
                raise _NoBoxesError
        return (inside, outside) if way > 0 else (outside, inside)

    def _comparison(self, node: exp.Expr, wanted: bool) -> tuple[exp.Expr, Cuts]:
        """Return a term, and its values for which the comparison is true, or else false."""
        if node.args.get("negate") or node.args.get("symmetric"):
            raise _NoBoxesError
        if isinstance(node, exp.Column):
            return node, sets.points([int(wanted)])
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null) and id(node.expression) in self._values:
            return node.this, sets.complement(_KNOWN) if wanted else _KNOWN
        if (parts := _sides(node)) is None or any(id(each) not in self._values for each in parts[1]):
            raise _NoBoxesError
        side, constants = parts
        values = [value for each in constants if (value := self._values[id(each)]) is not None]
        if len(values) < len(constants):
            if isinstance(node, exp.Between):
                raise _NoBoxesError
            return side, sets.points(values) if wanted else ()
        cuts = _true_for(type(node) if side is node.this else _MIRRORED.get(type(node), type(node)), values)
        return side, cuts if wanted else sets.intersection(sets.complement(cuts), _KNOWN)

    def _find_values(self, compared: list[tuple[exp.Expr, list[exp.Expr]]], zone: str) -> None:
        """A constant that the term's type cannot hold exactly gets no value."""
        unknown = []
        for (_, constants), duck_type in zip(compared, printing.types_of([side for side, _ in compared]), strict=True):
            for node in constants if _kind(duck_type) in _CONSTANTS else ():
                is_text = isinstance(node, exp.Literal) and node.is_string
                if isinstance(node, exp.Null) or (is_text and duck_type == "VARCHAR"):
                    self._values[id(node)] = node.name if is_text else None
                elif isinstance(node, exp.Literal) and node.is_int and duck_type in trees.INTEGERS:
                    self._note(node, int(node.name))
                else:
                    unknown.append((node, printing.to_sql(node), duck_type))
        if not 0 < len(unknown) <= _MAX_COMPUTED_CONSTANTS:
            return
        selected = [
            f"TRY_CAST({sql} AS {kind}), typeof({sql}), TRY_CAST({sql} AS {kind}) IS NOT DISTINCT FROM ({sql})"
            for _, sql, kind in unknown
        ]
        found = calculator(zone).query(f"SELECT {', '.join(selected)}").columns
        for (node, _, kind), value, own, same in zip(unknown, found[::3], found[1::3], found[2::3], strict=True):
            if same[0].as_py() and _kind(own[0].as_py()) in _CONSTANTS[_kind(kind)]:
                is_plain = kind == "VARCHAR" or value.null_count
                self._note(node, value[0].as_py() if is_plain else sets.ordinals(value)[0].item())

    def _note(self, node: exp.Expr, value: Value | None) -> None:
        limit = math.inf if isinstance(value, float) else sets.MAX_NUMBER - 1
        if value is None or isinstance(value, str) or abs(value) < limit:
            self._values[id(node)] = value


def _compared(condition: exp.Expr) -> Iterator[tuple[exp.Expr, list[exp.Expr]]]:
    """Yield each term that is compared with constants, and those."""
    for node in condition.walk(prune=lambda each: not isinstance(each, exp.And | exp.Or | exp.Not | exp.Paren)):
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null) and node.this.find(exp.Column):
            yield node.this, [node.expression]
        elif parts := _sides(node):
            yield parts


def _sides(node: exp.Expr) -> tuple[exp.Expr, list[exp.Expr]] | None:
    if isinstance(node, _COMPARISONS):
        side, other = (node.this, node.expression)[:: 1 if node.this.find(exp.Column) else -1]
        constants = [other]
    elif isinstance(node, exp.Between):
        side, constants = node.this, [node.args["low"], node.args["high"]]
    elif isinstance(node, exp.In) and node.expressions:
        side, constants = node.this, node.expressions
    else:
        return None
    is_odd = node.find(exp.Collate, exp.Any, exp.All) or any(each.find(exp.Column) for each in constants)
    return None if is_odd or not side.find(exp.Column) else (side, constants)


def _true_for(comparison: type, values: list[Value]) -> Cuts:
    if comparison in (exp.EQ, exp.In):
        return sets.points(values)
    low, high = sets.below(values[0]), sets.above(values[-1])
    if comparison is exp.Between:
        return (low, high) if low < high else ()
    by_kind: dict[type, Cuts] = {
        exp.NEQ: (LOWEST, low, high, NULLS),
        exp.LT: (LOWEST, low),
        exp.LTE: (LOWEST, high),
        exp.GT: (high, NULLS),
        exp.GTE: (low, NULLS),
    }
    return by_kind[comparison]


def _kind(duck_type: str) -> str:
    return "DECIMAL" if duck_type.startswith("DECIMAL(") and duck_type.endswith(")") else duck_type
