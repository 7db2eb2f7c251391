"""Planning a join that looks up each new row's partners, instead of joining whole windows at each tick."""

from collections.abc import Container
from dataclasses import dataclass

from sqlglot import exp

from tailrace.plan.plans import Lookup, Probe
from tailrace.sql.bound import shape, trees
from tailrace.sql.rules.predicates import as_shared

_INTEGERS = ("SMALLINT", "INTEGER", "BIGINT")


@dataclass(frozen=True)
class _Equality:
    """`sides` has, by input, the SQL that must be equal. `for_outer` is the input whose outer join has it in its ON."""

    sides: dict[int, str]
    for_outer: int | None


class ProbePlanner:
    """The tables, which carry their input's number, must be items of the select's FROM."""

    def __init__(self, select: exp.Expr, tables: list[exp.Table]) -> None:
        self._inputs = {table.alias: table.meta["input"] for table in tables}
        self._optional = {
            item.meta["input"] for item, padded in shape.from_items(select) if padded and "input" in item.meta
        }
        self._equalities: list[_Equality] = []
        self.hashes: dict[int, list[str]] = {index: [] for index in self._inputs.values()}
        """For each input, the SQL of its hash columns."""
        if where := select.args.get("where"):
            self._note(where.this, None)
        for join in select.args.get("joins") or []:
            if (on := join.args.get("on")) and (not join.side or "input" in join.this.meta):
                self._note(on, join.this.meta["input"] if join.side else None)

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
            lookups.append(
                Lookup(source, own, target, other, target not in self._optional, target in drivers and target < driver)
            )
            reached.append(target)
        return Probe(driver, tuple(lookups))

    def _between(self, source: int, target: int) -> list[_Equality]:
        outer = target if target in self._optional else None
        return [each for each in self._equalities if each.sides.keys() == {source, target} and each.for_outer == outer]

    def _hash(self, index: int, values: list[str]) -> int:
        has_null = " OR ".join(f"{value} IS NULL" for value in values)
        sql = (
            f"CAST(CASE WHEN {has_null} THEN -1 ELSE hash({', '.join(values)}) >> 1 END AS BIGINT)"
            if values
            else "0::BIGINT"
        )
        if sql not in self.hashes[index]:
            self.hashes[index].append(sql)
        return self.hashes[index].index(sql)

    def _note(self, condition: exp.Expr, for_outer: int | None) -> None:
        for conjunct in trees.conjuncts(condition):
            if found := comparable_sides(conjunct, self._inputs):
                self._equalities.append(
                    _Equality({self._inputs[name]: sql for name, sql in found[0].items()}, for_outer)
                )


def comparable_sides(condition: exp.Expr, tables: Container[str]) -> tuple[dict[str, str], str] | None:
    """For an equality between two of these tables that a key can stand for, return each one's SQL, and their type."""
    equality = condition.unnest()
    if not isinstance(equality, exp.EQ) or trees.can_fail(equality):
        return None
    sides = [equality.this, equality.expression]
    aliases = [{column.table for column in side.find_all(exp.Column)} for side in sides]
    if not all(len(each) == 1 and min(each) in tables for each in aliases) or aliases[0] == aliases[1]:
        return None
    # Equal values hash alike only if they have one type.
    left, right = trees.types_of(sides)
    if left != right and not (left in _INTEGERS and right in _INTEGERS):
        return None
    common, names = left if left == right else "BIGINT", map(min, aliases)
    return {name: f"CAST({as_shared(side, name)} AS {common})" for side, name in zip(sides, names, strict=True)}, common
