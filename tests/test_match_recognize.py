"""MATCH_RECOGNIZE agrees with a matcher that backtracks, and that is asked again after every row."""

import random
from dataclasses import dataclass

import pytest

from tests.pattern_feeds import COLUMNS, at, play, random_feed
from tests.test_against_brute_force import seeds


@dataclass
class Match:
    """The rows of a key, and the variables of those from `start` on."""

    rows: list
    start: int
    labels: tuple
    within: int

    def of(self, names="ABC"):
        return [self.rows[self.start + i] for i, label in enumerate(self.labels) if label in names]

    def pick(self, names, index, back=0):
        places = [self.start + i for i, label in enumerate(self.labels) if label in names]
        return (
            self.rows[places[index] - back].v if -len(places) <= index < len(places) and places[index] >= back else None
        )

    def ahead(self, names, index, rows_ahead):
        """It sees no row beyond WITHIN."""
        places = [self.start + i + rows_ahead for i, label in enumerate(self.labels) if label in names]
        later = self.rows[places[index] :] if -len(places) <= index < len(places) else []
        return later[0].v if later and later[0].second <= self.rows[self.start].second + self.within else None

    def values(self, names):
        return [row.v for row in self.of(names) if row.v is not None]

    @property
    def v(self):
        return self.pick("ABC", -1)


def below(left, right):
    return left is not None and right is not None and left < right


FIXED = [
    ("true", lambda m: True),
    ("v > 1", lambda m: below(1, m.v)),
    ("v < 4", lambda m: below(m.v, 4)),
    ("v % 2 = 0", lambda m: m.v in (0, 2, 4)),
    ("v < PREV(v)", lambda m: below(m.v, m.pick("ABC", -1, 1))),
    ("coalesce(v >= PREV(v, 2), true)", lambda m: not below(m.v, m.pick("ABC", -1, 2))),
]
VARYING = [
    ("v > A.v - 1", lambda m: below(m.pick("A", -1), None if m.v is None else m.v + 1)),
    ("coalesce(v >= FIRST(v), true)", lambda m: not below(m.v, m.pick("ABC", 0))),
    ("FIRST(U.v, 1) IS DISTINCT FROM 2", lambda m: m.pick("AB", 1) != 2),
    ("coalesce(v <= LAST(B.v, 1), true)", lambda m: not below(m.pick("B", -2), m.v)),
    ("PREV(LAST(A.v)) IS DISTINCT FROM 3", lambda m: m.pick("A", -1, 1) != 3),
    ("count(*) < 30 AND count(B.*) < 25", lambda m: len(m.labels) < 30 and len(m.of("B")) < 25),
    ("coalesce(sum(U.v), 0) < 40", lambda m: sum(m.values("AB")) < 40),
    ("avg(v::float) > 1.5", lambda m: sum(m.values("ABC")) > 1.5 * len(m.values("ABC"))),
    ("max(v) - min(v) < 4", lambda m: bool(m.values("ABC")) and max(m.values("ABC")) - min(m.values("ABC")) < 4),
]
AHEAD = [
    ("v < NEXT(v)", lambda m: below(m.v, m.ahead("ABC", -1, 1))),
    ("coalesce(v >= NEXT(v), true)", lambda m: not below(m.v, m.ahead("ABC", -1, 1))),
    ("NEXT(v + 1, 2) IS DISTINCT FROM 3", lambda m: m.ahead("ABC", -1, 2) != 2),
    ("NEXT(FIRST(A.v), 2) IS DISTINCT FROM 1", lambda m: m.ahead("A", 0, 2) != 1),
    ("CLASSIFIER() = 'B' OR v > 1", lambda m: m.labels[-1] == "B" or below(1, m.v)),
]
MEASURES = {
    "NEXT(v)": lambda m, whole: m.ahead("ABC", -1, 1),
    "NEXT(FINAL LAST(B.v), 2)": lambda m, whole: whole.ahead("B", -1, 2),
    "FIRST(n)": lambda m, whole: m.of()[0].n if m.labels else None,
    "CLASSIFIER()": lambda m, whole: m.labels[-1] if m.labels else None,
    "B.v": lambda m, whole: m.pick("B", -1),
    "FINAL LAST(U.v, 1)": lambda m, whole: whole.pick("AB", -2),
    "PREV(FIRST(A.v))": lambda m, whole: m.pick("A", 0, 1),
    "count(*)": lambda m, whole: len(m.labels),
    "FINAL sum(U.v)": lambda m, whole: sum(whole.values("AB")) if whole.values("AB") else None,
    "string_agg(CLASSIFIER(), '')": lambda m, whole: "".join(m.labels) or None,
}
QUANTIFIERS = {
    "": (1, 1),
    "*": (0, None),
    "+": (1, None),
    "?": (0, 1),
    "{2}": (2, 2),
    "{1,3}": (1, 3),
    "{2,}": (2, None),
}


def random_term(rng, names, depth):
    """Return the text and the tree of a pattern that has all of these names."""
    if len(names) == 1:
        text, term = names, names
    else:
        cut, joint = rng.randrange(1, len(names)), rng.choice([" ", " ", "|"])
        (left, first), (right, second) = (random_term(rng, part, depth + 1) for part in (names[:cut], names[cut:]))
        text, term = f"({left}{joint}{right})", (joint, first, second)
    if not (quantifier := rng.choice(list(QUANTIFIERS)) if rng.random() < (0.7 if len(names) == 1 else 0.25) else ""):
        return text, term
    greedy = rng.random() < 0.75
    return text + quantifier + "?" * (not greedy), ("repeat", term, *QUANTIFIERS[quantifier], greedy)


class TooSlowError(Exception):
    pass


class Trial:
    def __init__(self, rng, source):
        pattern, self.term = random_term(rng, "".join(rng.sample("ABC", 3)) + rng.choice(["", "A"]), 0)
        self.defined = {
            name: rng.choice(FIXED + VARYING * (rng.random() < 0.4) + AHEAD * (rng.random() < 0.3)) for name in "ABC"
        }
        self.within, self.is_partitioned = rng.choice([None, 3, 8, 40]), rng.random() < 0.6
        self.span = self.within or 10**9
        self.skip = rng.choice(["PAST LAST ROW", "PAST LAST ROW", "TO NEXT ROW", "TO FIRST B", "TO LAST U"])
        self.rows = rng.choice(["ONE ROW PER MATCH", "ALL ROWS PER MATCH", "ALL ROWS PER MATCH WITH UNMATCHED ROWS"])
        self.measures = rng.sample(list(MEASURES), 3)
        self.select = f"""
            SELECT {"n, " * ("ALL" in self.rows)} number, m0, m1, m2, window_end() FROM {source} MATCH_RECOGNIZE (
                {"PARTITION BY k" * self.is_partitioned} ORDER BY ts
                MEASURES MATCH_NUMBER() AS number, {", ".join(f"{m} AS m{i}" for i, m in enumerate(self.measures))}
                {self.rows} AFTER MATCH SKIP {self.skip}
                PATTERN ({pattern}) {f"WITHIN '{self.within} s'" * bool(self.within)} SUBSET U = (A, B)
                DEFINE {", ".join(f"{name} AS {text}" for name, (text, _) in self.defined.items())})
        """
        texts = [*self.measures, *(text for text, _ in self.defined.values())]
        self.lookahead = max((2 if ", 2)" in text else 1 for text in texts if "NEXT" in text), default=0)

    def expected(self, rows, end):
        """Return None if backtracking takes too long."""
        self.steps, found = 0, []
        try:
            for key in {row.k for row in rows} if self.is_partitioned else [None]:
                found += self._of_key([row for row in rows if row.k == key or not self.is_partitioned], end)
        except (TooSlowError, RecursionError):
            return None
        return [(*row, at(moment[0])) for moment, _, output in sorted(found, key=lambda f: f[:2]) for row in output]

    def _of_key(self, rows, end):
        start, number, moment, covered = 0, 0, (0, 0, 0), 0
        while start < len(rows):
            self.rows_seen, self.start, self.furthest = rows, start, start
            labels = next(self._ways(self.term, ()), None)
            deadline = rows[start].second + self.span
            if (awaited := self.furthest + self.lookahead) < len(rows) and rows[awaited].second <= deadline:
                moment = max(moment, (rows[awaited].second, 0, rows[awaited].n))
            elif deadline < end:
                moment = max(moment, (deadline, 1, 0))
            else:
                return
            match, skip = Match(rows, start, labels or (), self.span), 1
            if labels and self.skip != "TO NEXT ROW":
                marked = [i for i, label in enumerate(labels) if label in ("B" if "FIRST" in self.skip else "AB")] or [
                    0
                ]
                skip = {"PAST LAST ROW": len(labels), "TO FIRST B": marked[0], "TO LAST U": marked[-1]}[self.skip]
            if labels is not None and skip:
                number, covered = number + 1, max(covered, start + len(labels))
                yield moment, rows[start].n, self._output(match, number)
            elif labels is None and "UNMATCHED" in self.rows and start >= covered:
                yield moment, rows[start].n, [(rows[start].n, None, None, None, None)]
            start += skip or 1

    def _output(self, match, number):
        if "ONE" in self.rows:
            return [(number, *(MEASURES[each](match, match) for each in self.measures))]
        parts = [
            Match(match.rows, match.start, match.labels[: i + 1], self.span) for i in range(len(match.labels) or 1)
        ]
        return [
            (match.rows[match.start + i].n, number, *(MEASURES[each](part, match) for each in self.measures))
            for i, part in enumerate(parts)
        ]

    def _ways(self, term, labels):
        """Yield the ways to go on through a term, in order of preference."""
        self.steps += 1
        if self.steps > 40_000:
            raise TooSlowError
        rows, position = self.rows_seen, self.start + len(labels)
        match term:
            case str():
                self.furthest = max(self.furthest, position)
                in_time = position < len(rows) and rows[position].second <= rows[self.start].second + self.span
                if in_time and self.defined[term][1](Match(rows, self.start, (*labels, term), self.span)):
                    yield (*labels, term)
            case " ", first, second:
                for longer in self._ways(first, labels):
                    yield from self._ways(second, longer)
            case "|", first, second:
                yield from self._ways(first, labels)
                yield from self._ways(second, labels)
            case "repeat", body, least, most, greedy:
                yield from [labels] * (not least and not greedy)
                for longer in self._ways(body, labels) if most != 0 else ():
                    if longer == labels and not least:
                        yield longer
                    else:
                        yield from self._ways(("repeat", body, max(least - 1, 0), most and most - 1, greedy), longer)
                yield from [labels] * (not least and greedy)


def trials_for(rng, source, rows, end, count):
    trials = (Trial(rng, source) for _ in range(10 * count))
    answered = ((trial, answer) for trial in trials if (answer := trial.expected(rows, end)))
    return [next(answered) for _ in range(count)]


@pytest.mark.parametrize("seed", seeds(0, 8))
def test_matches_agree_with_backtracking(shared_server, sql, schema, seed):
    rng = random.Random(seed)
    rows = random_feed(rng, 200, sticky=0.93) if seed % 2 else random_feed(rng, 90)
    trials = trials_for(rng, f"{schema}.s", rows, end := rows[-1].second + rng.choice([1, 5, 50]), 12)
    sql.execute(f"CREATE STREAM {schema}.s ({COLUMNS})")
    for number, (trial, _) in enumerate(trials):
        sql.execute(f"DECLARE c{number} CURSOR FOR {trial.select}")
    play(rng, shared_server, schema, rows, "s", end)
    for number, (trial, expected) in enumerate(trials):
        assert sql.execute(f"FETCH ALL FROM c{number} WITH (TIMEOUT 0)").fetchall() == expected, trial.select


@pytest.mark.parametrize("seed", seeds(0, 2))
def test_matches_survive_a_crash_and_are_found_again_in_the_archive(snapshotting_server, seed):
    rng, server = random.Random(seed), snapshotting_server
    rows = random_feed(rng, 150, sticky=0.5)
    trials = trials_for(rng, "s < NOW >", rows, end := rows[-1].second + 5, 6)
    with server.connect() as sql:
        sql.execute(f"CREATE STREAM s ({COLUMNS}) TYPE ARCHIVED")
        for number, (trial, _) in enumerate(trials):
            sql.execute(f"CREATE ACTIVE TABLE t{number} APPEND AS {trial.select}")
    play(rng, server, "public", rows, "s", end, lambda: (server.kill(), server.start()))
    with server.connect() as sql:
        for number, (trial, expected) in enumerate(trials):
            assert sql.execute(f"SELECT * FROM t{number}").fetchall() == expected, trial.select
            start = at(rng.randrange(end))
            sql.execute(
                f"CREATE ACTIVE TABLE r{number} APPEND AS " + trial.select.replace("NOW", f"NOW START AT '{start}'")
            )
            assert sql.execute(f"SELECT * FROM r{number}").fetchall() == [row for row in expected if row[-1] >= start]
    assert "rebuilt" not in server.log.read_text()
