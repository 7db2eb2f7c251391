"""A consistent copy of the data folder, made while the server runs."""

import os
import shutil
import tempfile
from pathlib import Path

from tailrace.catalog.folder import DataFolder
from tailrace.duck.errors import translated
from tailrace.duck.quoting import identifier, literal
from tailrace.runtime.storage.database import Storage, snapshot_files
from tailrace.runtime.storage.writer import Writer


class Backup:
    """Making it fixes the moment, and must happen on the engine's thread. `finish` may take long, on any other."""

    def __init__(self, storage: Storage, writer: Writer) -> None:
        self._from, self._database = storage.folder, storage.connect()
        with translated():
            storage.check_room(self._from.database.stat().st_size - storage.reusable_bytes())
            self._from.spill.mkdir(exist_ok=True)
            self._to = DataFolder(Path(tempfile.mkdtemp(prefix="backup", dir=self._from.spill)))
        self._name = identifier(self._to.path.name)
        try:
            writer.between_commits(self._fix_moment)
        except BaseException:
            self._close(keep=False)
            raise

    def finish(self) -> str:
        try:
            self._database.execute(f"COPY FROM DATABASE {identifier(self._from.database.stem)} TO {self._name}; COMMIT")
            self._database.execute(f"CHECKPOINT {self._name}")
        except BaseException:
            self._close(keep=False)
            raise
        self._close(keep=True)
        return str(self._to.path)

    def _fix_moment(self) -> None:
        # It is read first, so that the copy surely has that commit.
        self._to.last_commit.write_text(str(self._from.last_commit_number() or 0))
        self._database.execute(f"ATTACH {literal(str(self._to.database))} AS {self._name}; BEGIN")
        shutil.copy(self._from.marker, self._to.marker)
        self._to.snapshots.mkdir()
        # A snapshot file never changes, and a link keeps it after the writer has replaced it.
        for name in snapshot_files(self._database).values():
            os.link(self._from.snapshots / name, self._to.snapshots / name)

    def _close(self, keep: bool) -> None:
        self._database.roll_back()
        try:
            self._database.execute(f"DETACH DATABASE IF EXISTS {self._name}")
        finally:
            self._database.close()
            if not keep:
                shutil.rmtree(self._to.path, ignore_errors=True)
