"""From a row pattern to states: one for each place where a variable stands, with its successors in order of preference.

A+ B   ->   0: [1]    1 (A): [1, 2]    2 (B): accepts
"""

from collections.abc import Iterable

from tailrace.model.errors import SqlError, SqlState
from tailrace.plan.row_patterns import EMPTY, State, first_start
from tailrace.sql.parse.row_pattern import Choice, Excluded, Repeat, Sequence, Start, Term

MAX_STATES = 1000
_ACCEPT = -1


def states_of(pattern: Term, variables: list[str]) -> tuple[State, ...]:
    """Where ^ makes a difference, a last state stands in for state 0 before a partition's first row."""
    builder = _Builder(variables, at_start=False)
    builder.successors[0] = builder.build(pattern, [_ACCEPT], excluded=False)
    # Both number their states alike. Once a row is taken, ^ no longer holds, so only the ways to start can differ.
    if (anchored := _Builder(variables, at_start=True).build(pattern, [_ACCEPT], False)) != builder.successors[0]:
        builder.places.append((EMPTY, False))
        builder.successors.append(anchored)
    states = []
    for (variable, excluded), successors in zip(builder.places, builder.successors, strict=True):
        # What it likes less than ending the match would never be tried.
        preferred = successors[: successors.index(_ACCEPT)] if _ACCEPT in successors else successors
        states.append(State(variable, tuple(preferred), _ACCEPT in successors, excluded))
    return tuple(states)


def earliest_places(states: tuple[State, ...]) -> dict[int, int]:
    """Return, for each variable that can match, the fewest rows of a match that come before one of its own."""
    places: dict[int, int] = {}
    reached = latest = {0, first_start(states)}
    depth = 0
    while latest := {each for state in latest for each in states[state].successors} - reached:
        places = {states[state].variable: depth for state in latest} | places
        reached, depth = reached | latest, depth + 1
    return places


class _Builder:
    """It builds from the end, so that each part knows what may come after it."""

    def __init__(self, variables: list[str], at_start: bool) -> None:
        self._variables = variables
        self._at_start = at_start
        self._rounds = 0
        self.places = [(EMPTY, False)]
        self.successors: list[list[int]] = [[]]

    def build(self, term: Term, after: list[int], excluded: bool) -> list[int]:
        """Return the ways to start the term. Where it takes no row, those are the ways `after` it."""
        if max(len(self.places), self._rounds // 4) > MAX_STATES:
            message = f"with its quantifiers written out, PATTERN has over {MAX_STATES} variables"
            raise SqlError(SqlState.TOO_COMPLEX, message, hint="Write A+, and bound count(A.*) in DEFINE.")
        match term:
            case Start():
                return after if self._at_start else []
            case Excluded():
                return self.build(term.term, after, excluded=True)
            case Choice():
                return _each_once(way for each in term.terms for way in self.build(each, after, excluded))
            case Sequence():
                for each in reversed(term.terms):
                    after = self.build(each, after, excluded)
                return after
            case Repeat():
                rest = after if term.most is not None else self._optional_round(term, after, None, excluded)
                for _ in range((term.most or term.least) - term.least):
                    rest = self._optional_round(term, after, rest, excluded)
                for _ in range(term.least):
                    self._rounds += 1
                    rest = self.build(term.term, rest, excluded)
                return rest
        self.places.append((self._variables.index(term), excluded))
        self.successors.append(after)
        return [len(self.places) - 1]

    def _optional_round(self, term: Repeat, after: list[int], rest: list[int] | None, excluded: bool) -> list[int]:
        """After it comes the `rest`, or failing that, the same round again. A round that takes no row is the last."""
        self._rounds += 1
        end, first_new = _ACCEPT - self._rounds, len(self.places)
        body = _replaced(self.build(term.term, [end], excluded), end, after)
        ways = _each_once(body + after if term.greedy else after + body)
        for state in range(first_new, len(self.places)):
            self.successors[state] = _replaced(self.successors[state], end, ways if rest is None else rest)
        return ways


def _replaced(ways: list[int], old: int, new: list[int]) -> list[int]:
    return _each_once(each for way in ways for each in (new if way == old else [way]))


def _each_once(ways: Iterable[int]) -> list[int]:
    return list(dict.fromkeys(ways))
