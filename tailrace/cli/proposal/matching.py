"""Which of a sheet's columns fills which of a stream or table that exists."""

from tailrace.cli.sheets.sheet import Sheet
from tailrace.cli.target import Target
from tailrace.formats.text.headers import named_columns
from tailrace.model.definitions import Column
from tailrace.model.errors import StartupError


def matched_columns(sheet: Sheet, target: Target | None) -> dict[str, str]:
    """Return the name under which each is sent. A stranger in CSV keeps its own, for the server to judge the header."""
    if target is None:
        return {name: name for name in sheet.names}
    columns = [Column(name, kind) for name, kind in target.columns.items()]
    named = zip(sheet.names, named_columns(sheet.names, columns), strict=True)
    found = {name: column.name for name, column in named if column}
    if sheet.delimiter and not (sheet.has_names and found):
        return _by_position(sheet, target)
    if not found:
        raise StartupError(f"no field is a column; the fields are {', '.join(sheet.names[:50])}")
    return {name: found.get(name, name) for name in sheet.names if name in found or sheet.delimiter}


def _by_position(sheet: Sheet, target: Target) -> dict[str, str]:
    """A time that --create made of several fields is not among the fields."""
    is_made = "," in (target.flags or {}).get("time_column", "")
    names = [name for name in target.columns if not (is_made and name == target.time_column)]
    if (
        sheet.has_names
        and not all(name == f"c{place}" for place, name in enumerate(names, 1))
        and target.flags is not None
    ):
        raise StartupError(f"no name in the header is a column's; the columns are {', '.join(names[:50])}")
    if len(sheet.names) < len(names):
        raise StartupError(f"the rows have {len(sheet.names)} fields and no header, but there are {len(names)} columns")
    return dict(zip(sheet.names, [*names, *sheet.names[len(names) :]], strict=True))
