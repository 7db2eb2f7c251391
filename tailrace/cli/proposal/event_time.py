"""Choosing the event time: the candidate that varies as times do."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.cli.proposal.time_readings import TimeReading
from tailrace.cli.sheets.sheet import quoted_names
from tailrace.cli.sheets.words import is_named_as_time, is_side_time
from tailrace.formats.values.time_formats import COMPACT, EPOCHS
from tailrace.model.errors import StartupError
from tailrace.model.times import FOREVER, MINUTE, Int64s

NO_TIME = "none"
"""The value of --time-column that has rows stamped as they arrive."""
_IN_ORDER = 0.8


@dataclass
class Survey:
    """A candidate's times in all rows. `disorder` is the most by which a row is behind an earlier one."""

    reading: TimeReading
    count: int = 0
    future: int = 0
    unread: int = 0
    oldest: int = FOREVER
    newest: int = -FOREVER
    disorder: int = 0
    rises: int = 0
    falls: int = 0
    unit_steps: int = 0
    """Those by which an epoch's digits would count up or down by one, as ids do."""
    has_seconds: bool = False
    _last: int | None = None

    def add(self, given: pa.TimestampArray, horizon: int) -> None:
        known: Int64s = np.asarray(given.drop_null().view(pa.int64()))
        # The server refuses rows from the future, so they move no clock.
        times = known[known <= horizon]
        self.count, self.future = self.count + len(times), self.future + len(known) - len(times)
        self.unread += given.null_count
        if not len(times):
            return
        steps = np.diff(times, prepend=times[0] if self._last is None else self._last)
        self.rises, self.falls = self.rises + int((steps > 0).sum()), self.falls + int((steps < 0).sum())
        self.unit_steps += int((abs(steps) * 1000 == EPOCHS.get(self.reading.format, -1)).sum())
        self.has_seconds = self.has_seconds or bool((times % MINUTE).any())
        newest = np.maximum(np.maximum.accumulate(times), self.newest)
        self.disorder = max(self.disorder, int((newest - times).max()))
        self.oldest, self.newest, self._last = min(self.oldest, int(times.min())), int(newest[-1]), int(times[-1])

    @property
    def changes(self) -> int:
        return self.rises + self.falls

    @property
    def order(self) -> float:
        """The share of its changes that go the same way, be that newest first."""
        return max(self.rises, self.falls) / self.changes if self.changes else 1.0


def choose(surveys: list[Survey], row_count: int, unnamed: frozenset[str]) -> Survey | None:
    """Return None if the rows have no time. Raise if it takes the user to tell."""
    filled = [each for each in surveys if 2 * (each.count + each.future) >= row_count]
    sure = [each for each in filled if not each.reading.is_doubtful]
    if not any(each.changes for each in sure):
        doubtful = [each for each in filled if each.reading.is_doubtful and (each.changes or not sure)]
        if convincing := [each for each in doubtful if _is_convincing(each, unnamed, sure)]:
            return _best(convincing)
        unclear = [each for each in doubtful if each.order >= _IN_ORDER or each.reading.names[0] in unnamed]
        if unclear := [each for each in unclear if each.reading.format != "%Y" and not sure]:
            raise _doubt(unclear[0], "has numbers that may be times, or else ids or amounts")
    if sure:
        return _best(sure)
    if sparse := [each for each in surveys if not each.reading.is_doubtful]:
        most = max(sparse, key=lambda each: each.count)
        raise _doubt(most, f"has times in only {most.count:,} of {row_count:,} rows, and the others would be refused")
    return None


def _is_convincing(survey: Survey, unnamed: frozenset[str], constants: list[Survey]) -> bool:
    """Are digits that no name explains times? The `constants` are surely times, but the same in all rows."""
    reading, is_long = survey.reading, survey.changes > 3
    is_rare = reading.format in ("epoch_ms", "epoch_us", COMPACT, "%Y", "%Y%m")
    is_sibling = is_named_as_time(reading.names[0]) and any(each.reading.format == reading.format for each in constants)
    if not (is_rare or is_sibling or (reading.names[0] in unnamed and reading.format in EPOCHS)):
        return False
    if 2 * survey.unit_steps >= survey.changes:
        # Ids count up by one, but so do the seconds of a logger, whose file has no other time.
        return is_long and reading.format == "epoch" and not constants
    is_round = is_long and reading.format in EPOCHS and not survey.has_seconds
    return is_round or survey.order >= _IN_ORDER


def _best(surveys: list[Survey]) -> Survey:
    """Each step keeps the candidates that are about as good as the best in one respect. Then the first column wins."""

    def keep(measure: Callable[[Survey], float], share: float = 1.0) -> None:
        best = max(map(measure, surveys))
        surveys[:] = [each for each in surveys if measure(each) >= share * best]

    keep(lambda each: each.changes > 0)
    keep(lambda each: each.count, 0.75)
    # A date that has a time of day beside it is only half of a time.
    halves = {each.reading.fields for each in surveys if each.reading.clock}
    keep(lambda each: bool(each.reading.clock) or each.reading.fields not in halves)
    keep(lambda each: not any(map(is_side_time, each.reading.names)))
    # A time of loading changes a few times, and so is in order by chance.
    keep(lambda each: min(each.changes, 10), 0.5)
    keep(lambda each: each.count, 0.99)
    keep(lambda each: each.order, 0.85)
    keep(lambda each: not each.reading.is_date)
    keep(lambda each: each.changes, 0.5)
    keep(lambda each: each.count)
    return surveys[0]


def _doubt(survey: Survey, what: str) -> StartupError:
    names = survey.reading.names
    advice = f"give --time-column {','.join(names)}, or --time-column {NO_TIME} to stamp rows as they arrive"
    return StartupError(f"column {quoted_names(names)} {what}; {advice}")
