"""A snapshot file: a ZIP of one JSON header and any number of Arrow tables. ZIP's checksums reveal damage.

A large part of state is not in it. That has a file of its own, under a key of its own, which stays from one snapshot to
the next for as long as they name it.
"""

import json
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.catalog.folder import FORMAT_VERSION
from tailrace.ipc.framing import table_from_bytes
from tailrace.model.errors import SqlError, SqlState
from tailrace.runtime.storage.part_files import Entry, FiledPart, contents_from_bytes, contents_to_bytes
from tailrace.runtime.storage.spill_files import SUFFIX
from tailrace.state import format_1
from tailrace.state.format_1 import Tables
from tailrace.state.parts import Part, pager
from tailrace.state.spill import NoRoomError

_HEADER = "header.json"
RUNS_PART = "runs"


class SnapshotKey(NamedTuple):
    """`part` is "windows", "previous" or "stream", or for a view, RUNS_PART and a number."""

    node: str
    part: str

    def of_file(self, entry: Entry) -> "SnapshotKey":
        """Return the key of a file that the snapshot with this key names."""
        return SnapshotKey(self.node, f"{self.part}+{entry.id}")

    @property
    def owner(self) -> "SnapshotKey":
        """For such a file's key, that of its snapshot. For any other, itself."""
        return SnapshotKey(self.node, self.part.partition("+")[0])


@dataclass(frozen=True)
class Snapshot:
    """`layout` describes the tables. They are loaded only into an operator that would give the same description."""

    layout: str
    tables: dict[str, pa.Table | Part]
    facts: dict[str, Any] = field(default_factory=dict)
    is_outdated: bool = False

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.tables.values())

    @property
    def unwritten_bytes(self) -> int:
        return sum(each.nbytes for each in self.tables.values() if not (isinstance(each, Part) and each.file))


def refusal(path: Path, fault: str, owner: str) -> SqlError:
    message = f'snapshot "{path}" of {owner} {fault}, and no archive has the rows to rebuild it'
    hint = "Restore the data folder from a backup, or delete that file to go on without the rows that it held."
    return SqlError(SqlState.DATA_LOST, message, hint=hint)


class UnusableSnapshotError(Exception):
    """The text completes a sentence about the file."""


class OutdatedSnapshotError(UnusableSnapshotError):
    """The file is sound, but this release's plan of its query cannot take over what it holds."""


def file_name(key: SnapshotKey) -> str:
    """For the key of a file that a snapshot names."""
    return f"{key.node}-{key.part}{SUFFIX}"


def write_snapshot(path: Path, snapshot: Snapshot) -> list[FiledPart]:
    """Return the files that it names. The caller gives those their lasting names."""
    parts = {name: each for name, each in snapshot.tables.items() if isinstance(each, Part)}
    filed: dict[str, FiledPart] = {}
    for name, part in parts.items():
        # On a disk that is nearly full, the snapshot itself may still use the reserve.
        with suppress(NoRoomError):
            if part.nbytes >= pager.small_bytes:
                pager.write(part)
        if isinstance(part.file, FiledPart):
            filed[name] = part.file
    header = {
        "format": FORMAT_VERSION,
        "layout": snapshot.layout,
        "tables": list(snapshot.tables),
        "parts": {name: filed[name].entry if name in filed else None for name in parts},
        "facts": snapshot.facts,
    }
    with path.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_HEADER, json.dumps(header))
            for index, (name, each) in enumerate(snapshot.tables.items()):
                if name not in filed:
                    with archive.open(f"{index}.arrow", "w", force_zip64=True) as member:
                        member.writelines(contents_to_bytes(each.peek() if name in parts else (each,)))
        file.flush()
        os.fsync(file.fileno())
    return list(filed.values())


def read_snapshot(
    path: Path,
    layout: str,
    upgrade: Callable[[Snapshot], Tables] | None = None,
    open_part: Callable[[Entry], Part] | None = None,
) -> Snapshot:
    """`upgrade` returns the tables of a snapshot of format 1 as they would be with this `layout`."""
    try:
        with zipfile.ZipFile(path) as archive:
            header, tables = json.loads(archive.read(_HEADER)), {}
            parts = header.get("parts", {})
            for index, name in enumerate(header["tables"]):
                if open_part and (entry := parts.get(name)):
                    tables[name] = open_part(Entry(*entry))
                else:
                    data = archive.read(f"{index}.arrow")
                    tables[name] = Part(*contents_from_bytes(data)) if name in parts else table_from_bytes(data)
    except FileNotFoundError as error:
        fault = f'is damaged ("{Path(error.filename).name}" is missing)' if path.exists() else "is missing"
        raise UnusableSnapshotError(fault) from None
    except MemoryError:
        raise
    except Exception as error:
        # Damaged bytes make zipfile raise errors of many kinds.
        raise UnusableSnapshotError(f"is damaged ({error})") from error
    if upgrade and "format" not in header:
        old = Snapshot(format_1.layout_of(header["layout"]), format_1.converted(tables))
        return Snapshot(layout, upgrade(old), header["facts"], is_outdated=True)
    if header["layout"] != layout:
        raise UnusableSnapshotError("was made for another plan of its query")
    return Snapshot(layout, tables, header["facts"])
