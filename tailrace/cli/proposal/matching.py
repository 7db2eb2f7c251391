"""Which of a sheet's columns fills which of a stream or table that exists."""

from collections.abc import Iterator
from dataclasses import replace

from tailrace.cli.sheets.sheet import Sheet, column_names, listed
from tailrace.cli.target import Target
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Event
from tailrace.formats.text.headers import named_columns
from tailrace.model.definitions import Column
from tailrace.model.errors import StartupError


def named_as_in(sheet: Sheet, target: Target) -> Sheet:
    """Give the sheet's columns the target's own names. CSV goes by position if one of the two has no names."""
    found = named_columns(sheet.names, [Column(name, kind) for name, kind in target.columns.items()])
    if sheet.delimiter and not (sheet.has_names and any(found)):
        names = _by_position(sheet, target)
    elif any(found) or sheet.optional:
        names = [column.name if column else name for name, column in zip(sheet.names, found, strict=True)]
    else:
        raise StartupError(f"no field has the name of a column; the fields are {listed(sheet.names, 50)}")
    new = dict(zip(sheet.names, names, strict=True))

    def read(to_the_end: bool, short_rows: bool) -> Iterator[Event]:
        for event in sheet.read(to_the_end, short_rows):
            yield replace(event, rows=event.rows.rename_columns(names)) if isinstance(event, Decoded) else event

    declared = {new[name]: kind for name, kind in sheet.declared.items()}
    optional, unnamed = (frozenset(new[name] for name in each) for each in (sheet.optional, sheet.unnamed))
    return replace(sheet, names=names, read=read, declared=declared, optional=optional, unnamed=unnamed)


def _by_position(sheet: Sheet, target: Target) -> list[str]:
    """An event time that --create made of other fields is not a field itself."""
    is_made = (target.flags or {}).get("time_column", target.time_column) != target.time_column
    names = [name for name in target.columns if not (is_made and name == target.time_column)]
    if sheet.has_names and target.flags is not None and names != column_names([""] * len(names)):
        raise StartupError(f"no name in the header is a column's; the columns are {listed(names, 50)}")
    if len(sheet.names) < len(names):
        raise StartupError(f"the rows have {len(sheet.names)} fields, but there are {len(names)} columns")
    return names + column_names([*names, *[""] * (len(sheet.names) - len(names))], str)[len(names) :]
