"""Random queries whose answer does not depend on the order of rows. Each has the integer columns x, y and z."""

import itertools

_COLUMNS = ("x", "y", "z")


class Queries:
    """`leaves` are queries with those columns."""

    def __init__(self, draw, leaves):
        self._draw, self._leaves = draw, leaves
        self._aliases = (f"q{number}" for number in itertools.count())

    def query(self, depth):
        """At least one path has this many operators."""
        if depth <= 0:
            return self._draw.choice(self._leaves)
        forms = [self._filter, self._join, self._join, self._subquery, self._subquery, self._aggregate, self._aggregate]
        forms += [self._distinct, self._set_operation, self._top, self._over, self._lateral]
        return self._draw.choice(forms)(*self._item(depth - 1), depth - 1)

    def _item(self, depth):
        alias = next(self._aliases)
        return f"({self.query(depth)}) {alias}", alias

    def _other(self, depth):
        return self._item(self._draw.randint(0, min(depth, 1)))

    def _column(self, *aliases):
        return f"{self._draw.choice(aliases)}.{self._draw.choice(_COLUMNS)}"

    def _value(self, *aliases):
        a, b = self._column(*aliases), self._column(*aliases)
        return self._draw.choice([a, a, a, f"({a} + {b}) % 4", f"coalesce({a}, 0)", f"nullif({a}, {b})"])

    def _condition(self, *aliases):
        a, b, number = self._column(*aliases), self._value(*aliases), self._draw.randint(0, 3)
        return self._draw.choice([f"{a} <> {number}", f"{a} <= {b}", f"({a} IS NULL OR {b} > 1)", f"{a} IS NOT NULL"])

    def _match(self, one, other):
        operator = self._draw.choice(["=", "=", "=", "=", "IS NOT DISTINCT FROM", "<"])
        more = self._draw.choice(["", "", f" AND {self._condition(one, other)}", f" AND {self._condition(other)}"])
        return f"{self._value(one)} {operator} {self._value(other)}{more}"

    def _select(self, *values):
        """Values stay small, so that nothing overflows and joins find partners."""
        return "SELECT " + ", ".join(
            f"(({value}) % 5)::integer AS {name}" for value, name in zip(values, _COLUMNS, strict=True)
        )

    def _any_values(self, *aliases):
        return "SELECT " + ", ".join(f"{self._value(*aliases)} AS {name}" for name in _COLUMNS)

    def _call(self, alias):
        value, only = self._value(alias), self._draw.choice(["", "", f" FILTER (WHERE {self._condition(alias)})"])
        call = self._draw.choice(
            ["count(*)", "count({})", "sum({})", "min({})", "max({})", "count(DISTINCT {})"] * 2
            + [
                "sum(DISTINCT {})",
                "floor(6 * avg({}){})",
                "floor(sum({} * 0.5::float8){})",
                "bit_xor({})",
                "percentile_disc(0.5) WITHIN GROUP (ORDER BY {})",
            ]
        )
        return call.format(value, only) + only * (call.count("{}") < 2)

    def _filter(self, item, alias, depth):
        return f"{self._any_values(alias)} FROM {item} WHERE {self._condition(alias)}"

    def _join(self, item, alias, depth):
        (other, name), kind = self._other(depth), self._draw.choice(["", "", "LEFT", "LEFT", "RIGHT", "FULL"])
        where = self._draw.choice(["", "", f" WHERE {self._condition(alias, name)}"])
        return f"{self._any_values(alias, name)} FROM {item} {kind} JOIN {other} ON {self._match(alias, name)}{where}"

    def _subquery(self, item, alias, depth):
        other, name = self._other(depth)
        rows = f"FROM {other} WHERE {self._draw.choice([self._match(alias, name), self._condition(name)])}"
        value, values = self._value(alias), f"(SELECT {self._value(name)} {rows})"
        test = self._draw.choice(
            [
                f"EXISTS {values}",
                f"NOT EXISTS {values}",
                f"{value} IN {values}",
                f"{value} NOT IN {values}",
                f"{value} {self._draw.choice(['<', '>=', '<>', '='])} {self._draw.choice(['ANY', 'ALL'])} {values}",
                f"{value} {self._draw.choice(['<', '>=', '='])} (SELECT {self._call(name)} {rows})",
            ]
        )
        if self._draw.random() < 0.3:
            return f"{self._select(self._value(alias), f'({test})::integer', self._value(alias))} FROM {item}"
        return f"{self._any_values(alias)} FROM {item} WHERE {test}"

    def _aggregate(self, item, alias, depth):
        a, b = (f"{alias}.{name}" for name in self._draw.sample(_COLUMNS, 2))
        keys, by = self._draw.choice(
            [
                ([], ""),
                ([a], f"GROUP BY {a}"),
                ([a], f"GROUP BY {a}"),
                ([a, b], f"GROUP BY {a}, {b}"),
                ([a, b], f"GROUP BY ROLLUP ({a}, {b})"),
                ([a, f"grouping({b})"], f"GROUP BY GROUPING SETS (({a}), ({b}))"),
            ]
        )
        having = self._draw.choice(["", "", f" HAVING {self._call(alias)} > 1"])
        return f"{self._select(*keys, *(self._call(alias) for _ in _COLUMNS[len(keys) :]))} FROM {item} {by}{having}"

    def _distinct(self, item, alias, depth):
        if self._draw.random() < 0.5:
            return f"{self._any_values(alias).replace('SELECT', 'SELECT DISTINCT')} FROM {item}"
        return f"SELECT DISTINCT ON (x) * FROM {item} ORDER BY x, {self._order()}"

    def _set_operation(self, item, alias, depth):
        operation = self._draw.choice(["UNION", "INTERSECT", "EXCEPT"]) + self._draw.choice(["", " ALL"])
        return f"SELECT x, y, 1 AS z FROM {item} {operation} SELECT x, z, 1 FROM {self._other(depth)[0]}"

    def _order(self):
        ways = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"]
        return ", ".join(name + self._draw.choice(ways) for name in self._draw.sample(_COLUMNS, 3))

    def _top(self, item, alias, depth):
        count = self._draw.randint(1, 4)
        if self._draw.random() < 0.5:
            return f"SELECT * FROM {item} ORDER BY {self._order()} LIMIT {count} OFFSET {self._draw.choice([0, 0, 2])}"
        numbered = f"SELECT *, row_number() OVER (PARTITION BY x ORDER BY {self._order()}) AS n FROM {item}"
        return f"SELECT x, y, n::integer AS z FROM ({numbered}) {alias} WHERE n <= {count}"

    def _over(self, item, alias, depth):
        by = self._draw.choice(["", "PARTITION BY x", "PARTITION BY z"])
        call = self._draw.choice(["rank()", "sum(y)", "lag(z)", "count(*)", "max(x)"])
        return f"{self._select('x', 'y', f'{call} OVER ({by} ORDER BY {self._order()})')} FROM {item}"

    def _lateral(self, item, alias, depth):
        (other, name), own = self._other(depth), next(self._aliases)
        rows = f"SELECT * FROM {other} WHERE {self._match(alias, name)} ORDER BY {self._order()} LIMIT 2"
        kind = self._draw.choice(["", "LEFT"])
        return f"{self._any_values(alias, own)} FROM {item} {kind} JOIN LATERAL ({rows}) {own} ON true"
