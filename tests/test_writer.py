"""What the writer has committed when it answers."""

import json
import threading

import numpy as np
import pyarrow as pa
import pytest

from tailrace.catalog.folder import DataFolder
from tailrace.ipc.budget import divide
from tailrace.runtime.storage import writer as writing
from tailrace.runtime.storage.database import PRODUCERS, PROGRESS, Storage
from tailrace.runtime.storage.writer import Mark, Writer


@pytest.fixture
def storage(tmp_path):
    folder = DataFolder(tmp_path)
    folder.snapshots.mkdir()
    storage = Storage(folder, divide(1 << 30))
    yield storage
    storage.close()


def test_superseded_rows_are_ignored_and_then_removed(storage, monkeypatch):
    monkeypatch.setattr(writing, "_MOST_SUPERSEDED", 5)
    writer = Writer(storage, pytest.fail)
    writer.mark(Mark({"quiet": {"n": -1}, "gone": {"n": -1}}, durable=True))
    for n in range(20):
        writer.append(PRODUCERS, pa.table({"node": ["1"], "producer": ["ab"[n % 2]], "delivered": [json.dumps([n])]}))
        writer.mark(Mark({"busy": {"n": n}} | ({"gone": None} if n == 3 else {})))
        writer.flush()
        assert storage.progress()["busy"] == {"n": n}
        assert list(storage.producers("1").values()) == [[n - 1], [n]][not n :]
    assert storage.progress() == {"quiet": {"n": -1}, "busy": {"n": 19}}
    assert max(storage.count(table, "true") for table in (PROGRESS, PRODUCERS)) <= 8


def test_patient_marks_are_answered_at_once_and_committed_whole_and_in_order(storage, monkeypatch):
    monkeypatch.setattr(writing, "_LONGEST_PATIENCE", 3600)
    monkeypatch.setattr(writing, "_GATHER_BYTES", 2 << 20)
    writer, step = Writer(storage, pytest.fail), 100_000
    writer.run_alone("CREATE TABLE t (cqseq BIGINT)")
    for first in range(0, 10 * step, step):
        writer.append("t", pa.table({"cqseq": np.arange(first, first + step)}))
        writer.mark(Mark({"t": {"rows": first + step}}, then=[(taken := threading.Event()).set], patient=True))
        taken.wait()
    assert (storage.count("t", "true"), storage.progress()) == (0, {})
    writer.mark(Mark(then=[(committed := threading.Event()).set]))
    committed.wait()
    assert (storage.count("t", "cqseq = rowid"), storage.progress()) == (10 * step, {"t": {"rows": 10 * step}})
