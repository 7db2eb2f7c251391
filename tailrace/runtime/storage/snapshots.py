"""A snapshot file: a ZIP of one JSON header and any number of Arrow tables. ZIP's checksums reveal damage."""

import json
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.catalog.folder import FORMAT_VERSION
from tailrace.ipc.framing import table_from_bytes, table_to_bytes
from tailrace.model.errors import SqlError, SqlState
from tailrace.state import format_1
from tailrace.state.format_1 import Tables

_HEADER = "header.json"
RUNS_PART = "runs"


class SnapshotKey(NamedTuple):
    """`part` is "windows", "previous" or "stream", or for a view, RUNS_PART and a number."""

    node: str
    part: str


@dataclass(frozen=True)
class Snapshot:
    """`layout` describes the tables. They are loaded only into an operator that would give the same description."""

    layout: str
    tables: dict[str, pa.Table]
    facts: dict[str, Any] = field(default_factory=dict)
    is_outdated: bool = False

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.tables.values())


def refusal(path: Path, fault: str, owner: str) -> SqlError:
    message = f'snapshot "{path}" of {owner} {fault}, and no archive has the rows to rebuild it'
    hint = "Restore the data folder from a backup, or delete that file to go on without the rows that it held."
    return SqlError(SqlState.DATA_LOST, message, hint=hint)


class UnusableSnapshotError(Exception):
    """The text completes a sentence about the file."""


class OutdatedSnapshotError(UnusableSnapshotError):
    """The file is sound, but this release's plan of its query cannot take over what it holds."""


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    header = {
        "format": FORMAT_VERSION,
        "layout": snapshot.layout,
        "tables": list(snapshot.tables),
        "facts": snapshot.facts,
    }
    with path.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_HEADER, json.dumps(header))
            for index, table in enumerate(snapshot.tables.values()):
                with archive.open(f"{index}.arrow", "w", force_zip64=True) as member:
                    member.write(table_to_bytes(table))
        file.flush()
        os.fsync(file.fileno())


def read_snapshot(path: Path, layout: str, upgrade: Callable[[Snapshot], Tables] | None = None) -> Snapshot:
    """`upgrade` returns the tables of a snapshot of format 1 as they would be with this `layout`."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            tables = {name: table_from_bytes(archive.read(f"{i}.arrow")) for i, name in enumerate(header["tables"])}
    except FileNotFoundError:
        raise UnusableSnapshotError("is missing") from None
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
