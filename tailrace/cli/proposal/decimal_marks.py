"""Whether 1.234 is a little over one or over a thousand. Any number of the input may settle it."""

from collections.abc import Mapping

from tailrace.cli.proposal.profiles import Profile
from tailrace.cli.sheets.sheet import shown
from tailrace.model.errors import StartupError


def find_decimal_marks(
    profiles: Mapping[str, Profile], delimiter: str | None, usual: str | None, notes: list[str]
) -> dict[str, str]:
    """Return the mark of each column of numbers. The `usual` one settles a doubt that the other columns leave."""
    shown_marks = {each.marks[0] for each in profiles.values() if len(each.marks) == 1 and each.marked}
    found = {}
    for name, profile in profiles.items():
        marks, example = profile.marks, profile.marked
        if marks == [","] and delimiter == "," and "." in shown_marks:
            # Beside numbers with points, "1,2" is a list.
            continue
        if len(marks) == 1 or example is None:
            found[name] = marks[0]
        elif len(shown_marks) == 1 or usual:
            found[name] = min(shown_marks) if len(shown_marks) == 1 else usual or "."
        elif delimiter == "," and ("." in example or profile.has_unmarked):
            # Where the comma is the decimal mark, programs put semicolons between fields.
            found[name] = "."
            meaning = "a decimal point" if "." in example else "a separator of thousands"
            notes.append(f'In column "{name}", {shown(example)} is taken to have {meaning}. If not, give --decimal ,')
        else:
            mark, other = ".," if "." in example else ",."
            advice = f"give --decimal {mark} if that has decimals, or --decimal {other} if it has thousands"
            raise StartupError(f'column "{name}" has numbers such as {shown(example)}; {advice}')
    return found
