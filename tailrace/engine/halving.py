"""Finding the few items that make a call fail, so that they cost only themselves."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from tailrace.model.errors import SqlError, SqlState

T = TypeVar("T")


class Culprit(NamedTuple):
    item: int
    error: SqlError


def by_halves(attempt: Callable[[int, int], T], start: int, end: int) -> Iterator[T | Culprit]:
    """Yield `attempt(start, end)`. If that fails, do the same for each half in turn, down to single items.

    >>> def total(start, end):
    ...     if start <= 5 < end:
    ...         raise SqlError("22012", "division by zero")
    ...     return sum(range(start, end))
    >>> [each.item if isinstance(each, Culprit) else [each] for each in by_halves(total, 0, 8)]
    [[6], [4], 5, [13]]
    """
    try:
        result = attempt(start, end)
    except SqlError as error:
        if end == start:
            raise
        # Each further attempt might cost as many seconds as the one that was given up.
        if end - start == 1 or error.state is SqlState.ROUTINE_GIVEN_UP:
            for item in range(start, end):
                yield Culprit(item, error)
            return
    else:
        yield result
        return
    middle = (start + end) // 2
    yield from by_halves(attempt, start, middle)
    yield from by_halves(attempt, middle, end)


def parts_and_errors(attempt: Callable[[int, int], T], count: int) -> tuple[list[T], dict[int, SqlError]]:
    """Return the results for the runs of items that succeed, and the error of each item that does not."""
    results = list(by_halves(attempt, 0, count))
    errors = {each.item: each.error for each in results if isinstance(each, Culprit)}
    return [each for each in results if not isinstance(each, Culprit)], errors
