"""Which rows are kept, how the shed ones are counted, and the files in which they all wait."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.engine.streams.shedding import representatives, survivors
from tailrace.ipc.messages import Heartbeat, Rows
from tailrace.model.errors import SqlState
from tailrace.model.feeds import Delivery, Refusal
from tailrace.runtime.nodes.intake import only_new
from tailrace.runtime.overload.log import MessageLog
from tailrace.runtime.overload.queue import split
from tailrace.synopses.shed_log import MAX_ENTRIES, ShedLog


@pytest.mark.parametrize("keep", [0, 100, 300, 700])
def test_marked_rows_go_first_and_the_rest_at_random(keep):
    marked, chance = np.arange(1000) % 10 < 7, np.random.default_rng(1)
    kept = survivors(marked, keep, chance)
    assert len(set(kept)) == keep and marked[kept].sum() == max(0, keep - 300)
    assert abs((kept < 500).sum() - keep / 2) <= 0.15 * keep


@pytest.mark.parametrize("values", ["lognormal", "pareto", "normal"])
def test_a_twentieth_of_skewed_rows_gives_their_totals(values):
    chance, count, shares = np.random.default_rng(2), 200_000, 1 / np.arange(1, 1001)
    keys, panes = chance.choice(1000, count, p=shares / shares.sum()), np.arange(count) // 120_000
    v = {"lognormal": chance.lognormal(3, 1, count), "pareto": chance.pareto(1.5, count)}.get(values)
    v = chance.normal(1, 1, count) if v is None else v
    kept, weights = representatives(pa.table({"k": keys, "v": v}), panes, ["k"], ["v"], count // 20, chance)
    assert len(kept) <= count // 20 + 1 and (np.diff(kept) > 0).all()
    assert np.bincount(panes[kept], weights).tolist() == np.bincount(panes).tolist()
    assert np.bincount(keys[kept], weights)[:13].tolist() == np.bincount(keys)[:13].tolist()
    assert np.bincount(keys[kept], weights * v[kept])[:13] == pytest.approx(np.bincount(keys, v)[:13], rel=0.05)
    assert weights @ v[kept] == pytest.approx(v.sum(), rel=0.01)


def test_a_quiet_pane_is_not_thinned_like_the_burst_beside_it():
    panes, chance = (np.arange(100_000) >= 98_000).astype(np.int64), np.random.default_rng(4)
    kept, _ = representatives(pa.table({"v": chance.random(100_000)}), panes, [], ["v"], 5000, chance)
    assert panes[kept].sum() > 1000


def test_each_row_counts_once_on_average():
    chance, totals = np.random.default_rng(3), np.zeros(60)
    rows = pa.table({"k": np.arange(60) % 7 // 4, "v": [None, float("nan"), *(1.2 ** np.arange(58))]})
    for _ in range(2000):
        kept, weights = representatives(rows, np.zeros(60, np.int64), ["k"], ["v"], 20, chance)
        totals[kept] += weights / 2000
    assert totals == pytest.approx(1, abs=0.2)


def test_the_shed_log_has_a_bound_and_keeps_its_total():
    log = ShedLog(1)
    for first in range(0, 1_000_000, 50_000):
        log.add(np.arange(first, first + 50_000))
    assert len(saved := log.save()) <= MAX_ENTRIES
    starts, ends = np.array([0, 990_000, 700_000]), np.full(3, 1_000_000)
    assert ShedLog(1, saved).between(starts, ends).tolist() == [1_000_000, 10_000, pytest.approx(300_000, rel=0.02)]


def batch(is_bad):
    good, bad = np.flatnonzero(~np.array(is_bad)), np.flatnonzero(is_bad)
    refusals = [Refusal(int(line), "malformed", SqlState.INVALID_TEXT, "bad", "\udc80é") for line in bad]
    return Rows(1, pa.table({"n": good}), good, len(bad), refusals, delivery=Delivery("p", 0, len(is_bad), bad), feed=7)


@given(st.lists(st.booleans(), min_size=1, max_size=12), st.data())
def test_a_message_that_is_cut_keeps_each_row_with_its_number(is_bad, data):
    whole = batch(is_bad)
    parts = split(whole, data.draw(st.integers(0, len(whole.rows))))
    assert sum(part.delivery.count for part in parts) == len(is_bad)
    for part in parts:
        for place in range(part.delivery.count):
            one, number = (
                only_new(part, part.delivery, np.arange(part.delivery.count) == place),
                part.delivery.first + place,
            )
            assert [*one.rows["n"].to_pylist(), *(each.line for each in one.refusals)] == [number]
            assert one.malformed == is_bad[number]


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + b"\xff" * 9])
def test_a_log_goes_on_after_its_last_whole_message(tmp_path, damage):
    log, sent = MessageLog(tmp_path, 1), batch([False, True, False])
    for message in (sent, sent, Heartbeat(1, 99, feed=7), sent):
        log.append(5, message)
    [path] = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    log = MessageLog(tmp_path, 1)
    assert [head.number for head in log.recover(1)] == [1, 2]
    log.append(6, Heartbeat(1, 100))
    (_, rows), (_, first), (head, second) = log.read(), log.read(), log.read()
    assert (rows.rows, rows.lines.tolist(), rows.refusals, rows.feed) == (sent.rows, [0, 2], sent.refusals, 7)
    assert (first.time, second.time, head.number, head.received, log.unread_bytes) == (99, 100, 3, 6, 0)
