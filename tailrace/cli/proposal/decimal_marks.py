"""Whether 1.234 is a little over one or over a thousand. Any number of the input may settle it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tailrace.cli.proposal.profiles import Profile
from tailrace.cli.sheets.sheet import shown
from tailrace.model.errors import StartupError


@dataclass
class DecimalMarks:
    by_column: dict[str, str] = field(default_factory=dict)
    usual: str | None = None
    """That of all columns of CSV that have any."""
    notes: list[str] = field(default_factory=list)


def find_decimal_marks(profiles: Mapping[str, Profile], delimiter: str | None, earlier: str | None) -> DecimalMarks:
    """The mark of an `earlier` file settles a doubt that this one's other columns leave."""
    numeric = {name: each for name, each in profiles.items() if each.marks and not each.spelled_type}
    proven = {each.marks[0] for each in numeric.values() if len(each.marks) == 1 and each.marked}
    likely, found = min(proven) if len(proven) == 1 else earlier, DecimalMarks()
    for name, profile in numeric.items():
        marks, example = profile.marks, profile.marked
        if marks == [","] and delimiter == "," and "." in proven and not profile.is_settled:
            found.notes.append(f'Column "{name}" is text, as it has {shown(example or "")} beside decimal points.')
        elif len(marks) == 1:
            found.by_column[name] = marks[0]
        elif likely or example is None:
            found.by_column[name] = likely or "."
        elif delimiter == "," and ("." in example or profile.has_unmarked):
            # Where the comma is the decimal mark, programs put semicolons between fields.
            found.by_column[name] = "."
            meaning = "a decimal point" if "." in example else "a separator of thousands"
            found.notes.append(f'In column "{name}", {shown(example)} has {meaning}. If not, give --decimal ,')
        else:
            mark, other = (".", ",") if "." in example else (",", ".")
            if profile.has_hundreds and profile.has_last_zero:
                # A program that writes no decimals in 987 would write 1.23 for 1.230.
                found.by_column[name] = other
                found.notes.append(f'In column "{name}", {shown(example)} has thousands. If not, give --decimal {mark}')
                continue
            advice = f"give --decimal {mark} if that has decimals, or --decimal {other} if it has thousands"
            raise StartupError(f'column "{name}" has numbers such as {shown(example)}; {advice}')
    used = {mark for name, mark in found.by_column.items() if numeric[name].marked}
    found.usual = min(used) if len(used) == 1 and delimiter else None
    return found
