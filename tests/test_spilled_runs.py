"""A row trace whose runs go to files, against a plain bag of the same rows."""

import gc
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from tailrace.model.errors import disk_full
from tailrace.runtime.storage import spill_files
from tailrace.runtime.storage.spill_files import SpillFiles
from tailrace.state import filed_run, row_trace
from tailrace.state.row_bytes import decode, encode
from tailrace.state.row_trace import Edge, RowTrace
from tailrace.state.strings import Run

SCHEMA = pa.schema([("k", pa.int64()), ("t", pa.string())])
KEYS = 300


class Disk:
    def __init__(self, folder, budget):
        self.folder, self.is_full = folder / "state", False
        self.spill = SpillFiles(self.folder, lambda: budget, self._check_room)

    def _check_room(self, _):
        if self.is_full:
            raise disk_full("")


def spill_of_all(folder, monkeypatch):
    """Return one under which each addition goes to a file, in blocks of a few entries."""
    monkeypatch.setattr(filed_run, "BLOCK_BYTES", 256)
    monkeypatch.setattr(row_trace, "_FEW_BYTES", 0)
    return Disk(folder, 0).spill


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(filed_run, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(row_trace, "_FEW_BYTES", 0)
    monkeypatch.setattr(spill_files, "_RETRY_SECONDS", 0)


def run_of(bag):
    rows = pa.table([[k for k, _ in bag], [t for _, t in bag]], schema=SCHEMA)
    return Run.of(encode(rows.columns, len(rows)).rows, np.array(list(bag.values()), np.int64))


def keys_of(numbers):
    return encode([pa.array(numbers, pa.int64())], len(numbers)).rows


def listed(found):
    rows = decode(found.entries, SCHEMA).to_pydict().values()
    return list(zip(zip(*rows, strict=True), found.counts.tolist(), strict=True))


def change(draw, bag, low=0, high=KEYS):
    """Key 150 has so many rows that they span blocks."""
    own = Counter({row: -bag[row] for row in draw.sample(sorted(bag), min(len(bag), draw.choice([0, 5, 40])))})
    for _ in range(draw.choice([1, 20, 60])):
        own[draw.choice([150, draw.randrange(low, high)]), "x" * draw.randrange(3) + str(draw.randrange(50))] += 1
    return own


@pytest.mark.parametrize("seed", range(2))
def test_it_answers_as_a_bag_does(tmp_path, seed):
    draw, disk, bag, low, high = random.Random(seed), Disk(tmp_path, 2048), Counter(), 0, KEYS
    trace, mark, most_files = RowTrace(spill=disk.spill), None, 0
    for _ in range(80):
        trace.add(run_of(own := change(draw, bag, low, high)))
        bag += own
        action, disk.is_full = draw.random(), draw.random() < 0.05
        if action < 0.1:
            low += 3
            trace.forget(Edge(keys_of([low])))
        elif action < 0.15:
            high -= 3
            trace.forget(Edge(keys_of([high])), is_below=False)
        elif action < 0.2:
            mark = trace.runs, Counter(bag), low, high
        elif action < 0.23 and mark:
            trace.runs, bag, low, high = mark
        bag = Counter({row: count for row, count in bag.items() if low <= row[0] < high})
        wanted, rows = sorted({150, *draw.sample(range(KEYS), 30)}), sorted(bag.items())
        found = trace.find(keys_of(wanted))
        assert listed(found) == [each for each in rows if each[0][0] in wanted]
        assert [wanted[owner] for owner in found.owners] == [k for (k, _), _ in listed(found)]
        firsts = listed(trace.first(keys_of([150]), np.array([1]))[0])
        assert firsts[:1] == [each for each in rows if each[0][0] == 150][:1]
        crossed = trace.between(Edge(keys_of([100, 140, 200])), np.array([1, 0]), np.array([-1, 1]))
        assert listed(Run.of(crossed.entries, crossed.counts)) == [each for each in rows if each[0][0] >= 100]
        most_files = max(most_files, len(trace.filed))
    assert [each for piece in trace.pieces() for each in listed(piece)] == listed(trace.whole()) == rows
    assert 2 < most_files < 12


def test_the_largest_trace_spills_and_its_files_go_with_it(tmp_path):
    disk = Disk(tmp_path, 8192)
    idle, busy = RowTrace(spill=disk.spill), RowTrace(spill=disk.spill)
    idle.add(run_of({(k, ""): 1 for k in range(120)}))
    assert not idle.filed
    busy.add(run_of({(k, ""): 1 for k in range(60)}))
    assert (len(idle.filed), busy.filed, disk.spill.held) == (1, [], busy.nbytes)
    del idle
    gc.collect()
    assert not list(disk.folder.iterdir())


def test_a_queue_clears_the_removals_in_front_of_it(tmp_path):
    trace = RowTrace(spill=Disk(tmp_path, 1024).spill)
    trace.add(run_of({(1, f"{n:04}"): 1 for n in range(2000)}))
    trace.add(run_of({(1, f"{n:04}"): -1 for n in range(500)}))
    for _ in range(20):
        assert listed(trace.first(keys_of([1]), np.array([1]))[0])[0] == ((1, "0500"), 1)
    assert len(trace) == 1500
