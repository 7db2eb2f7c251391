"""The lowering rule for a join that looks up each new row's partners, instead of joining whole windows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sqlglot import exp

from tailrace.plan.logical.blocks import Block
from tailrace.plan.logical.joins import JoinKind
from tailrace.plan.logical.operators import TopN
from tailrace.plan.logical.sources import Scan, Window
from tailrace.plan.plans import Emit, Lookup, Probe, Probing
from tailrace.sql.bound import failing, printing, trees
from tailrace.sql.lowering.lowered import Form, LogicalQuery, Lowered, input_for
from tailrace.sql.lowering.own_windows import can_share_windows
from tailrace.sql.lowering.tick_sql import sees_bounds
from tailrace.sql.rules.predicates import as_shared


@dataclass(frozen=True)
class Equality:
    """`sides` has, by the numbers of two inputs, the SQL that must be equal. Both are of this DuckDB type.

    `columns` has the names of the sides that are a column and no more.
    """

    sides: dict[int, str]
    duck_type: str
    columns: dict[int, str]


def equal_columns(equalities: Iterable[Equality], one: int, other: int) -> tuple[tuple[str, str], ...]:
    return tuple((each.columns[one], each.columns[other]) for each in equalities if len(each.columns) == 2)


def by_probes(query: LogicalQuery) -> Lowered | None:
    """Join(Window, Window)  ->  each row that enters one, with the rows of the other that have its key"""
    if not (drivers := _drivers(query)) or (block := query.block) is None:
        return None
    planner, numbers = _ProbePlanner(query, block), [query.inputs.index(each) for each in drivers]
    probes, shares = tuple(planner.probe(number, numbers) for number in numbers), can_share_windows(query)
    inputs = tuple(
        input_for([node], query.syntax, planner.hashes[number], is_shared=shares)
        for number, node in enumerate(query.inputs)
    )
    is_direct = query.root.is_row_wise and not _reads_as_of_tick(query)
    is_direct = is_direct and sees_bounds(query.syntax, drivers[0].input.alias)
    if not all(node in _required(query) for node in query.inputs):
        # The ON of an outer join must be able to name the driver's tick.
        has_comma = any(join.kind is JoinKind.COMMA for join in block.joins)
        is_direct = is_direct and block.items[0] is drivers[0] and not has_comma
    form, syntax = Form.DIRECT if is_direct else Form.LATERAL, query.syntax.copy()
    return Lowered(Probing(probes, shares), syntax, inputs, query.input_numbers, form)


def _drivers(query: LogicalQuery) -> list[Window]:
    """Return the windows whose new rows probe. That is right if each row of output comes out as one of them enters."""
    if query.replaces or query.emit is Emit.DSTREAM or any(each.window.ticks_by_key for each in query.windows):
        return []
    root, required = query.root, _required(query)
    if now := [each for each in required if each.window.is_now]:
        aggregate = query.block.aggregate if query.block else None
        ticks_without_rows = aggregate is not None and aggregate.may_have_empty_group
        return [] if ticks_without_rows or (query.emit is Emit.ISTREAM and not root.is_row_wise) else now[:1]
    is_steady = not (query.varies or _reads_as_of_tick(query) or isinstance(root, TopN))
    if query.emit is Emit.ISTREAM and root.is_row_wise and is_steady and len(required) == len(query.inputs):
        return query.windows
    return []


def _required(query: LogicalQuery) -> list[Window]:
    """Return the windows that have a row in every row of the result, if lookups can reach all other inputs."""
    if len(query.inputs) == 1:
        return query.windows if query.root.is_linear else []
    block = query.block
    if block is None or not all(node in block.items for node in query.inputs):
        return []
    if any(join.is_nested or join.kind.pads_left for join in block.joins):
        return []
    return [item for item in block.items if isinstance(item, Window) and item not in block.padded]


def _reads_as_of_tick(query: LogicalQuery) -> bool:
    """Does its SQL read a followed archive or APPEND table, whose rows differ from tick to tick?"""
    return any(scan.is_followed and scan not in query.inputs for scan in query.stored)


class _ProbePlanner:
    def __init__(self, query: LogicalQuery, block: Block) -> None:
        self._inputs = query.input_numbers
        self._optional = {number for number, node in enumerate(query.inputs) if node in block.padded}
        self._equalities: dict[int | None, list[Equality]] = {}
        """By the input whose outer join has them in its ON, or by None if they hold for all rows."""
        self.hashes: dict[int, list[str]] = {index: [] for index in range(len(query.inputs))}
        """For each input, the SQL of its hash columns."""
        self._note(block.where.conditions if block.where else (), None)
        for join in block.joins:
            if not join.kind.pads_right:
                self._note(join.on, None)
            elif isinstance(join.right, Window | Scan) and join.right in query.inputs:
                self._note(join.on, query.inputs.index(join.right))

    def probe(self, driver: int, drivers: list[int]) -> Probe:
        """Go on by an equality wherever there is one. An input that has none is looked up by a constant."""
        reached, lookups = [driver], []
        while unreached := [index for index in self.hashes if index not in reached]:
            sources = [index for index in reached if index not in self._optional]
            steps = [(source, target) for target in unreached for source in sources]
            source, target = min(steps, key=lambda step: (step[1] in self._optional, not self._between(*step)))
            equalities = self._between(source, target)
            source = source if equalities else driver
            own, other = (self._hash(index, [each.sides[index] for each in equalities]) for index in (source, target))
            too_new = target in drivers and target < driver
            equal = equal_columns(equalities, source, target)
            lookups.append(Lookup(source, own, target, other, target not in self._optional, too_new, equal))
            reached.append(target)
        return Probe(driver, tuple(lookups))

    def _between(self, source: int, target: int) -> list[Equality]:
        outer = target if target in self._optional else None
        return [each for each in self._equalities.get(outer, []) if each.sides.keys() == {source, target}]

    def _hash(self, index: int, values: list[str]) -> int:
        has_null = " OR ".join(f"{value} IS NULL" for value in values)
        hashed = f"CAST(CASE WHEN {has_null} THEN -1 ELSE hash({', '.join(values)}) >> 1 END AS BIGINT)"
        sql = hashed if values else "0::BIGINT"
        if sql not in self.hashes[index]:
            self.hashes[index].append(sql)
        return self.hashes[index].index(sql)

    def _note(self, conditions: tuple[exp.Expr, ...], for_outer: int | None) -> None:
        for conjunct in conditions:
            if equality := equality_of(conjunct, self._inputs):
                self._equalities.setdefault(for_outer, []).append(equality)


def equality_of(condition: exp.Expr, numbers: Mapping[str, int]) -> Equality | None:
    """Return it if it equates two of the inputs, which are numbered by alias, so that a key can stand for it."""
    equality = condition.unnest()
    if not isinstance(equality, exp.EQ) or failing.can_fail(equality):
        return None
    sides = [equality.this, equality.expression]
    aliases = [{column.table for column in side.find_all(exp.Column)} for side in sides]
    if not all(len(each) == 1 and min(each) in numbers for each in aliases) or aliases[0] == aliases[1]:
        return None
    # Equal values hash alike only if they have one type.
    left, right = printing.types_of(sides)
    if left != right and not (left in trees.INTEGERS and right in trees.INTEGERS):
        return None
    common, by_alias = left if left == right else "BIGINT", list(zip(map(min, aliases), sides, strict=True))
    compared = {numbers[alias]: f"CAST({as_shared(side, alias)} AS {common})" for alias, side in by_alias}
    columns = {numbers[alias]: side.name for alias, side in by_alias if isinstance(side, exp.Column)}
    return Equality(compared, common, columns)
