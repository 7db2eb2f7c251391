"""Partitions keep their state through moves, checkpoints and the loss of workers."""

import os
import random
import signal
from pathlib import Path

import psutil
import pytest

from tailrace.cluster import balancing, partitions
from tailrace.cluster.lineage import Call
from tailrace.cluster.local import LocalLauncher
from tailrace.cluster.partitions import Partitions, stored_lineages
from tailrace.cluster.pool import Pool
from tailrace.ipc.budget import divide
from tailrace.ipc.process import Assignment
from tailrace.model.errors import Canceled, SqlError
from tests.cluster.notebook import Notebook
from tests.harness import PATIENCE, wait_until


@pytest.fixture(scope="module")
def lasting_pool(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        data = str(tmp_path_factory.mktemp("pool"))
        assignment = Assignment(data, {}, -1, None, 0, None, None, 0, divide(1 << 30), False, 2)
        pool = Pool(LocalLauncher(assignment), 2, lambda future: future.exception())
        yield pool
        pool.close(PATIENCE)
        assert not pool.workers


@pytest.fixture
def pool(lasting_pool):
    wait_until(lambda: len(lasting_pool.available()) == 2)
    return lasting_pool


def read(notebooks):
    return list(notebooks.ask(notebooks.to_all("read"), changes=False).values())


def test_any_run_of_calls_moves_checkpoints_and_undoings_gives_the_same_state(pool, monkeypatch):
    chance = random.Random(1)
    monkeypatch.setattr(balancing, "assign", lambda loads, _, workers: {each: chance.choice(workers) for each in loads})
    monkeypatch.setattr(partitions, "_LOG_CALLS", 7)
    notebooks, expected = Partitions.empty(pool, "notebooks", Notebook, 4), [[]] * 4
    marked, moves = (notebooks.lineages, expected), 0
    for number in range(400):
        chosen = chance.sample(range(4), chance.randrange(1, 5))
        chance.choice([notebooks.note, notebooks.tell, notebooks.ask])({n: Call("write", ([number],)) for n in chosen})
        expected = [own + [number] * (n in chosen) for n, own in enumerate(expected)]
        if number == 200:
            os.kill(pool.workers[0].pid, signal.SIGKILL)
        match chance.randrange(12):
            case 0:
                marked = notebooks.lineages, expected
            case 1:
                notebooks.go_back(marked[0])
                expected = marked[1]
            case 2:
                moves += notebooks.moves
                notebooks = Partitions(pool, "restored", stored_lineages(Notebook, notebooks.save("a"), "a"))
            case 3 | 4 | 5:
                notebooks.settle()
                notebooks.balance()
            case 6:
                assert read(notebooks) == expected
    assert read(notebooks) == expected
    assert moves > 20


def test_a_checkpoint_brings_only_new_parts_and_a_partition_can_read_anothers_past(pool):
    notebooks = Partitions.empty(pool, "notebooks", Notebook, 1)
    notebooks.ask({0: Call("write", ([1],))})
    first, past = notebooks.save("a"), notebooks.lineages[0]
    notebooks.note({0: Call("copy_from", (past,))})
    assert notebooks.save("a")["a/0:/0"] is first["a/0:/0"]
    assert read(notebooks) == [[1, 1]]


def test_a_paused_worker_is_given_up_and_killed(pool, monkeypatch):
    monkeypatch.setattr(partitions, "SILENCE_SECONDS", 1.5)
    notebooks = Partitions.empty(pool, "notebooks", Notebook, 2)
    notebooks.ask(notebooks.to_all("write", [1]))
    (paused := psutil.Process(pool.workers[0].pid)).suspend()
    notebooks.ask(notebooks.to_all("write", [2]))
    assert read(notebooks) == [[1, 2], [1, 2]]
    wait_until(lambda: not paused.is_running())


def test_a_slow_call_holds_up_no_other_operator_and_can_be_given_up(pool, monkeypatch):
    slow, quick = (Partitions.empty(pool, name, Notebook, 2) for name in ("slow", "quick"))
    slow.note(slow.to_all("write", [1]))

    def give_up(_):
        monkeypatch.undo()
        assert quick.ask(quick.to_all("query", "SELECT 1 AS n")) == {0: [{"n": 1}], 1: [{"n": 1}]}
        raise Canceled

    monkeypatch.setattr(pool, "wait", give_up)
    with pytest.raises(Canceled):
        slow.ask(slow.to_all("query", "SELECT max(hash(range)) FROM range(1000000000000)"))
    assert read(slow) == [[1], [1]]
    with pytest.raises(SqlError, match="division by zero"):
        slow.ask(slow.to_all("query", "SELECT 1.0::double / range FROM range(1)"))
    assert read(slow) == [[1], [1]]


def test_tending_leaves_an_operator_alone_while_it_waits_for_an_answer(pool, monkeypatch):
    notebooks = Partitions.empty(pool, "notebooks", Notebook, 2)
    notebooks._next_balancing = float("inf")
    notebooks.ask(notebooks.to_all("write", [1]))

    def tend_meanwhile(future):
        pool.ask_for_tending()
        pool.tend()
        assert not any(slot.heir for slot in notebooks.slots)
        future.exception()

    with monkeypatch.context() as patch:
        patch.setattr(balancing, "assign", lambda loads, _, workers: dict.fromkeys(loads, workers[0]))
        with monkeypatch.context() as waiting:
            waiting.setattr(pool, "wait", tend_meanwhile)
            notebooks.ask(notebooks.to_all("write", [2]))
        wait_until(lambda: pool.tend() or len(notebooks.workers) == 1)
    assert read(notebooks) == [[1, 2], [1, 2]]


def test_a_call_that_kills_its_workers_fails_in_the_end(pool, monkeypatch):
    monkeypatch.setattr(partitions, "_MOST_LOSSES", 2)
    notebooks = Partitions.empty(pool, "notebooks", Notebook, 1)
    with pytest.raises(SqlError, match="2 workers in a row"):
        notebooks.ask({0: Call("crash")})


@pytest.mark.parametrize("workers", [2, 3, 8])
def test_skewed_loads_are_evened_out_and_then_left_alone(workers):
    loads = {partition: 1 / (partition + 1) for partition in range(32)}
    owners = balancing.assign(loads, dict.fromkeys(loads, 0), range(workers))
    busiest = max(sum(loads[each] for each in loads if owners[each] == worker) for worker in range(workers))
    assert busiest <= max(1.15 * sum(loads.values()) / workers, loads[0])
    assert balancing.assign(loads, owners, range(workers)) == owners
