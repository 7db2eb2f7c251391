"""Which types fit all of a column's values."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.proposal import numbers
from tailrace.cli.proposal.numbers import DECIMAL_MARKS, NumberFacts, any_like, shapes_of
from tailrace.cli.proposal.time_readings import TimeReading, any_has_zone
from tailrace.formats.text.decoded import Mask, mask
from tailrace.formats.values.parse import parse_values
from tailrace.formats.values.spellings import without_missing
from tailrace.formats.values.time_formats import AUTO
from tailrace.model import types
from tailrace.model.times import DAY, Int64s
from tailrace.model.types import SqlType

DATED = "dated"
"""The guess that a column's `reading` fits. The other guesses are decimal marks and types."""
Guess = str | SqlType
_SPELLED = {
    types.BOOLEAN: r"(?i)^(true|false|t|f)$",
    types.INET: r"^(\d+(\.\d+){3}|[[:xdigit:].]*:[[:xdigit:].]*:[[:xdigit:]:.]*)(/\d+)?$",
    types.TIME: r"^\d\d?:\d\d",
    types.JSONB: r"^[\[{]",
}
"""The types' readers are lenient, so a value must also look like this."""
_BLANKS = " \t\r\n\u00a0"
_FEW = 64


@dataclass(frozen=True)
class Misfit:
    line: int
    value: str


def cleaned(text: pa.StringArray, markers: Sequence[str]) -> pa.StringArray:
    """Prepare the values of a column that is not text."""
    return without_missing(pc.utf8_trim(text, _BLANKS), markers)


class Profile:
    """A guess is given up at its first misfit, unless the column's type `is_settled` and only its spelling is asked."""

    def __init__(
        self, guesses: Sequence[Guess], markers: Sequence[str], reading: TimeReading | None, is_settled: bool
    ) -> None:
        self.reading = reading
        self.alive = list(guesses)
        self.count = 0
        self.fitting = Counter[Guess]()
        self.misfits: dict[Guess, Misfit] = {}
        """For the guesses that came close."""
        self.numbers = {mark: NumberFacts(mark) for mark in DECIMAL_MARKS}
        self.markers_seen: set[str] = set()
        self.currencies: set[str] = set()
        self.marked: str | None = None
        """A number with a point or a comma."""
        self.has_unmarked = self.has_empty = self.has_zones = self.has_clocks = self.has_truths = False
        self.has_brackets = False
        self.has_hundreds = self.has_last_zero = False
        """Are there numbers such as 987, and such as 1.230? It is asked only while both decimal marks fit."""
        self.is_plain = True
        """Its numbers can be sent as they stand."""
        self.markers = markers
        self.is_settled = is_settled

    def add(self, given: pa.StringArray, lines: Int64s, date_order: str | None) -> None:
        self.has_empty |= given.null_count > 0
        if not self.alive:
            self.count += len(given) - given.null_count
            return
        text = cleaned(given, self.markers)
        if text.null_count > given.null_count:
            self.markers_seen |= {
                each.strip() for each in given.filter(text.is_null()).unique().drop_null().to_pylist()
            }
            self.has_empty |= "" in self.markers_seen
        self.is_plain &= text.equals(given)
        text, lines = text.drop_null(), lines[mask(text.is_valid())]
        if not len(text):
            return
        if any(isinstance(each, str) and each in DECIMAL_MARKS for each in self.alive):
            self._add_numbers(text, lines)
        for guess in [each for each in self.alive if each == DATED or (each in _SPELLED and not self.is_settled)]:
            fits = self._test(guess, date_order)
            # Most guesses are wrong for all values, and a few of those show it.
            if self.count or self.is_settled or fits(text[:_FEW]).any():
                self._judge(guess, fits(text), text, lines)
            else:
                self.alive.remove(guess)
        self.count += len(text)

    def _add_numbers(self, given: pa.StringArray, lines: Int64s) -> None:
        text, shapes = given, shapes_of(given)
        if numbers.has_ornaments(shapes):
            signs = pc.extract_regex(shapes.dictionary, f"(?P<sign>{numbers.CURRENCY})").drop_null().field(0)
            self.currencies |= {*signs.unique().to_pylist()}
            self.has_brackets |= any_like(shapes.dictionary, r"^\(")
            shapes = shapes_of(text := numbers.without_ornaments(given))
        self.is_plain &= text is given and not any_like(shapes.dictionary, r"[^\d.eE+-]")
        is_marked = pc.match_substring_regex(shapes.dictionary, r"\d[.,]\d")
        self.has_unmarked |= is_marked.false_count > 0
        if is_marked.true_count and self.marked is None:
            self.marked = given.filter(is_marked.take(shapes.indices))[0].as_py()
        for mark in [each for each in DECIMAL_MARKS if each in self.alive]:
            fits = numbers.are_numbers(shapes, mark)
            self._judge(mark, fits, given, lines)
            if fits.all():
                self.numbers[mark].add(text, shapes)
            elif not self.count and 2 * pc.match_substring_regex(
                text[:_FEW], r"^-?\d[\d.,]* ?[^\d\s:/-]{1,5}$"
            ).true_count > len(text[:_FEW]):
                # These are numbers with their unit.
                self.misfits.setdefault(mark, Misfit(int(lines[fits.argmin()]), given[int(fits.argmin())].as_py()))
        if self.marked and all(mark in self.alive for mark in DECIMAL_MARKS):
            self.has_hundreds = self.has_hundreds or any_like(text, r"^-?[1-9]\d\d$")
            self.has_last_zero = self.has_last_zero or any_like(text, r"[.,]\d\d0$")

    def _test(self, guess: Guess, date_order: str | None) -> Callable[[pa.StringArray], Mask]:
        def are_dated(text: pa.StringArray) -> Mask:
            assert self.reading
            times = self.reading.read(pa.table({self.reading.fields[0]: text}), date_order)
            self.has_zones |= self.reading.has_zones or (self.reading.format == AUTO and any_has_zone(text))
            self.has_clocks = self.has_clocks or bool(np.any(np.asarray(times.drop_null().view(pa.int64())) % DAY))
            self.has_clocks = self.has_clocks or any_like(text[:_FEW], ":")
            return mask(times.is_valid())

        def are_typed(text: pa.StringArray) -> Mask:
            assert isinstance(guess, SqlType)
            self.has_truths = self.has_truths or (guess == types.BOOLEAN and any_like(text, "(?i)^(true|false)$"))
            spelled = pc.if_else(pc.match_substring_regex(text, _SPELLED[guess]), text, None)
            return (
                mask(parse_values(spelled, guess).is_valid())
                if spelled.null_count < len(text)
                else np.zeros(len(text), bool)
            )

        return are_dated if guess == DATED else are_typed

    def _judge(self, guess: Guess, fits: Mask, text: pa.StringArray, lines: Int64s) -> None:
        self.fitting[guess] += int(fits.sum())
        if not (fits.all() or self.is_settled):
            self.alive.remove(guess)
            if 2 * self.fitting[guess] >= self.count + len(text):
                self.misfits[guess] = Misfit(int(lines[fits.argmin()]), text[int(fits.argmin())].as_py())

    @property
    def marks(self) -> list[str]:
        """The decimal marks under which its values, or else most of them, are numbers."""
        marks = [each for each in DECIMAL_MARKS if each in self.alive and (self.count or self.is_settled)]
        return [each for each in marks if self.fitting[each] == max(self.fitting[other] for other in marks)]

    @property
    def time_type(self) -> SqlType:
        return types.TIMESTAMPTZ if self.has_zones else types.TIMESTAMP if self.has_clocks else types.DATE

    @property
    def spelled_type(self) -> SqlType | None:
        """Its type, if that is neither a number nor a date. Without a whole word, T and F may be codes."""
        fitting = [each for each in _SPELLED if each in self.alive and self.count]
        return next((each for each in fitting if each != types.BOOLEAN or self.has_truths), None)
