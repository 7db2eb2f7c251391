"""The connection for which a function is called. DuckDB does not say, so each call passes on a variable of its own."""

import itertools
from weakref import WeakValueDictionary

VARIABLE = "caller"
# Nothing can interrupt a generated column, a check or a default of a feed, and other feeds wait for it.
UNWATCHED_SECONDS = 10.0

_numbers = itertools.count(1)
_callers = WeakValueDictionary[int, "Caller"]()


class Caller:
    """One that `is_watched` can be interrupted by someone, so its calls may take any time."""

    def __init__(self, is_watched: bool) -> None:
        self.number = next(_numbers)
        self.is_watched = is_watched
        _callers[self.number] = self
        self.begin_query()

    def begin_query(self) -> None:
        self.is_interrupted = False
        self.has_lost_call = False
        """The interrupt has ended a call, so the query's result is wrong even if TRY has hidden the error."""
        self.given_up: str | None = None
        """Why an unwatched call failed. The query's other calls then fail at once, as TRY would repeat each row."""


def caller_of(number: int | None) -> Caller:
    return _callers.get(number or 0) or Caller(is_watched=False)
