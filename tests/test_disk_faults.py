"""A disk that fails in mid-commit loses nothing, and doubles nothing. bench/faults.py tries every step."""

from contextlib import closing

import pytest

from tests.crashes.disk import Disk, Fault
from tests.crashes.faults import Trials


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    with closing(Disk(tmp_path_factory.mktemp("disk"))) as made:
        yield made


@pytest.fixture(scope="module")
def trials(disk, tmp_path_factory):
    return Trials(disk, tmp_path_factory.mktemp("trials"))


@pytest.mark.parametrize(
    ("operation", "fault", "step", "only", "state"),
    [
        pytest.param("followed table", Fault.BROKEN, 0, "write *.wal", "58030", id="half an entry stays in the log"),
        pytest.param("followed table", Fault.FULL, 1, "fsync *.wal", "53100", id="only the table is committed"),
        pytest.param("checkpoint at table", Fault.ERROR, 0, "fsync *.duckdb", "58030", id="only the checkpoint fails"),
        pytest.param("start", Fault.FULL, 0, "link *.run", "", id="spilled state cannot be taken over"),
        pytest.param("first start", Fault.FULL, 0, "write *.duckdb", "", id="the database gets half a header"),
    ],
)
def test_the_server_comes_back_as_its_answer_said(disk, trials, operation, fault, step, only, state):
    error = trials.check(operation, fault, step, only)
    assert disk.has_failed
    assert (error or "")[:5] == state
