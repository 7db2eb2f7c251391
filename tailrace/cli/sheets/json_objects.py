"""JSON Lines, an array of objects, or such an array inside an object, as a sheet."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.inputs import Input
from tailrace.cli.sheets.preamble import Kind, kind_of
from tailrace.cli.sheets.sheet import MOST_COLUMNS, NoRowsError, Sheet, column_names, decoded, texts
from tailrace.cli.sheets.words import is_named_as_time
from tailrace.formats.json.cutter import JsonCutter
from tailrace.formats.json.members import members_of_values
from tailrace.formats.json.values import as_csv_text
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Event
from tailrace.formats.text.headers import plain_name
from tailrace.formats.text.records import PORT_CONTROLS, Records
from tailrace.formats.values.parse import computed, parse_values
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import StartupError
from tailrace.model.feeds import TextLayout

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
_STEPS = np.isin(np.arange(256), list(b"{[")).astype(np.int8) - np.isin(np.arange(256), list(b"}]"))
_SAMPLED_OBJECTS, _DEEPEST, _MOST_NESTED = 100, 4, 20
Path = tuple[str, ...]


def json_sheet(source: Input, layout: TextLayout, row: str | None, expected: list[str] | None) -> Sheet:
    """`row` is the key of the array that has the rows. A lone object is searched for one, unless it is a row itself.

    It may be if it has one of the `expected` keys. Those may also be missing from a live pipe's first rows.
    """
    head, notes = source.head(layout, is_cut=False), []
    arrays = _arrays_in(head, source.size is not None)
    if not row and any(key.lower() in (expected or ()) for key in arrays):
        arrays = {}
    if row and row not in arrays:
        raise StartupError(f'--row names "{row}", but the JSON does not start with an object that has such an array')
    if arrays and not row:
        row = max(arrays, key=lambda key: arrays[key][1])
        notes.append(f'The rows are the objects in "{row}". --row names another key.')
    start = arrays[row][0] if row else 0

    def chunks(to_the_end: bool) -> Iterator[bytes]:
        given = source.chunks(layout, to_the_end)
        return _array_at(given, start) if row else given

    keys = _keys(chunks(False))
    if source.size is None:
        keys += [name for name in expected or () if name.lower() not in map(str.lower, keys)]
    fields = dict(zip(keys, column_names(keys, str.lower), strict=True))
    shift = head.count(b"\n", 0, start)
    first = (
        each for each in decoded(chunks(False), fields, layout) if isinstance(each, Decoded) and each.rows.num_rows
    )
    paths = [path for batch in islice(first, 1) for path in _nested_times(batch.rows)]
    names = column_names([*fields.values(), *(plain_name("_".join(path)) for path in paths)], str)
    nested = dict(zip(names[len(fields) :], paths, strict=True))

    def read(to_the_end: bool, short_rows: bool) -> Iterator[Event]:
        for event in decoded(chunks(to_the_end), fields, layout, shift):
            if isinstance(event, Decoded):
                for name, path in nested.items():
                    event = replace(event, rows=event.rows.append_column(name, _values_at(event.rows, path)))
            yield event

    return Sheet(names, read, optional=frozenset(nested), notes=notes, flags={"row": row} if row else {})


def _keys(chunks: Iterable[bytes]) -> list[str]:
    """Return the keys of all objects. Those that differ in case are one, unless objects have both."""
    cutter, counts, object_count = JsonCutter(PORT_CONTROLS), Counter[str](), 0

    def pieces() -> Iterator[object]:
        for chunk in chunks:
            yield from cutter.feed([chunk])
        yield from cutter.finish(clean=True)

    has_text = False
    for piece in pieces():
        has_text = True
        if isinstance(piece, Records) and len(counts) <= MOST_COLUMNS:
            lines = (
                pc.replace_substring_regex(piece.lines, rb"[\x00\x80-\xff]", b"?")
                if _is_damaged(piece)
                else piece.lines
            )
            keys = computed("CASE WHEN json_valid($1) THEN json_keys($1) END", lines.cast(pa.string()))
            object_count += len(keys) - keys.null_count
            counted = keys.flatten().value_counts()
            counts.update(dict(zip(counted.field(0).to_pylist(), counted.field(1).to_pylist(), strict=True)))
    by_case: dict[str, list[str]] = {}
    for key in counts:
        by_case.setdefault(key.lower(), []).append(key)
    merged = {
        key for same in by_case.values() if sum(counts[each] for each in same) <= object_count for key in same[1:]
    }
    if not (kept := [key for key in counts if key and key not in merged]):
        raise StartupError("no JSON object with any keys was found") if has_text else NoRowsError()
    return kept


def _is_damaged(records: Records) -> bool:
    with suppress(pa.ArrowInvalid):
        return records.lines.cast(pa.string()) is None
    return True


def _nested_times(rows: pa.Table) -> list[Path]:
    """Return the paths inside the first rows' objects at which times may stand."""

    def leaves(value: object, path: Path) -> Iterator[Path]:
        if isinstance(value, dict) and len(path) < _DEEPEST:
            for key, member in value.items():
                yield from leaves(member, (*path, key))
        elif isinstance(value, str) and len(path) > 1:
            is_named = is_named_as_time(plain_name(path[-1])) and kind_of(value) == Kind.NUMBER
            yield from [path] if is_named or kind_of(value) == Kind.TIME else []

    found: dict[Path, None] = {}
    for name, cells in rows[:_SAMPLED_OBJECTS].to_pydict().items():
        for cell in filter(lambda each: each and each.startswith("{"), cells):
            with suppress(ValueError, RecursionError):
                found |= dict.fromkeys(leaves(json.loads(cell, parse_int=str, parse_float=str), (name,)))
    return list(found)[:_MOST_NESTED]


def _values_at(rows: pa.Table, path: Path) -> pa.StringArray:
    values = parse_values(texts(rows, path[0]), types.JSONB).cast(pa.string())
    for key in path[1:]:
        values = members_of_values(values, [key])[key]
    return as_csv_text(values, Column("value", types.TEXT))


def _arrays_in(head: bytes, is_file: bool) -> dict[str, tuple[int, int]]:
    """If the text is one object, return for its arrays of objects where each starts, and its size in the text."""
    found: dict[str, tuple[int, int]] = {}
    key, depth, inside = "", 0, None
    for token in _TOKEN.finditer(head) if head.lstrip().startswith(b"{") else ():
        if token[0] in b"{[":
            depth += 1
            if inside is None and token[0] == b"[" and re.compile(rb"\s*\{").match(head, token.end()):
                inside, found[key] = (key, depth), (token.start(), len(head) - token.start())
        elif token[0] in b"}]":
            if inside and inside[1] == depth:
                start = found[inside[0]][0]
                found[inside[0]], inside = (start, token.end() - start), None
            if not (depth := depth - 1):
                return found if is_file and not head[token.end() :].strip() else {}
        elif inside is None:
            key = token[0][1:-1].decode(errors="replace")
    return found


def _array_at(chunks: Iterable[bytes], start: int) -> Iterator[bytes]:
    """Yield the text from the bracket at `start` to the one that closes it."""
    depth, in_string, backslashes = 0, False, b""
    for chunk in chunks:
        chunk, start = chunk[start:], max(0, start - len(chunk))
        plain = (backslashes + chunk).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        view = np.frombuffer(plain, np.uint8)[len(backslashes) :]
        if not len(view):
            continue
        is_quoted = np.logical_xor.accumulate(view == ord('"')) ^ in_string
        depths = depth + np.cumsum(np.where(is_quoted, 0, _STEPS[view]), dtype=np.int32)
        if not depths.all():
            yield chunk[: int((depths == 0).argmax()) + 1]
            return
        depth, in_string, backslashes = int(depths[-1]), bool(is_quoted[-1]), b"\\" * plain.endswith(b"\\")
        yield chunk
