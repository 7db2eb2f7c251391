"""The controller against a simulated engine, whose time passes only as this file says."""

import math
from collections import deque

import numpy as np
import pytest

from tailrace.engine.streams.controller import Controller, Waiting, turn_seconds
from tailrace.model.times import SECOND

STEP = 0.01


def simulate(rates, row_cost=1e-4, turn_cost=0.003, window=None, max_lag=1.0, noise=0.2):
    """Offer rates[i] rows a second in second i. With a `window`, all work is done when one ends.

    Return for each turn: when its oldest row came, that row's lag, and the rows taken and kept.
    """
    controller = Controller(max_lag, turn_seconds(min(max_lag, 1)), window and window * SECOND)
    coming = deque([step * STEP, round(rates[int(step * STEP)] * STEP)] for step in range(round(len(rates) / STEP)))
    random, waiting, turns = np.random.default_rng(1), deque(), []
    now = began = unpaid = clock = 0
    while coming or waiting:
        now = now if waiting else max(now, coming[0][0])
        while coming and coming[0][0] <= now:
            waiting.append(coming.popleft())
        times, rows = np.array(waiting).T
        turn, began = controller.plan(Waiting(now - times, rows.astype(int)), now - began), now
        left, before = turn.take, clock
        while waiting and (left or not waiting[0][1]):
            clock, gone = waiting[0][0], min(left, waiting[0][1])
            left, waiting[0][1] = left - gone, waiting[0][1] - gone
            if not waiting[0][1]:
                waiting.popleft()
        unpaid += turn.keep
        paid = unpaid if window is None or clock // window > before // window else 0
        seconds = (turn_cost + paid * row_cost) * random.uniform(1 - noise, 1 + noise)
        now, unpaid = now + seconds, unpaid - paid
        controller.learn(turn, seconds, int(rows.sum()) - turn.take, round(clock * SECOND))
        turns.append((times[0], now - times[0], *turn))
    return np.array(turns).T


@pytest.mark.parametrize("max_lag", [0.2, 1, 5])
@pytest.mark.parametrize("load", [2, 10, 100])
def test_under_overload_the_lag_holds_and_the_engine_stays_busy_with_kept_rows(load, max_lag):
    _, lags, taken, kept = simulate([10_000 * load] * 30, max_lag=max_lag)
    assert taken.sum() == 300_000 * load
    assert lags.max() < 1.6 * max_lag
    assert kept.sum() > 0.8 * 300_000


@pytest.mark.parametrize(
    ("rates", "costs"),
    [
        ([9000] * 20, {}),
        ([100] * 5 + [14_000] + [100] * 5, {}),
        ([100] * 5 + [500_000] * 5, {"row_cost": 1e-6}),
        ([2000] * 20, {"turn_cost": 0.15}),
        ([1400] * 30, {"window": 5}),
    ],
    ids=["near capacity", "a burst that fits", "a cheap query woken", "dear turns", "dear ticks"],
)
def test_nothing_is_shed_without_overload(rates, costs):
    _, _, taken, kept = simulate(rates, **costs)
    assert kept.sum() == taken.sum() == sum(rates)


def test_shedding_is_even_and_ends_with_the_overload():
    came, lags, taken, kept = simulate([3000] * 3 + [100_000] * 10 + [3000] * 7)
    shares = (kept / taken)[(came > 5) & (came < 12)]
    assert shares.min() > 0.06 and shares.max() < 0.15
    assert (kept == taken)[(came < 3) | (came > 13.5)].all()
    assert lags[came > 16].max() < 0.1


@pytest.mark.parametrize("window", [1, 5])
def test_work_that_all_falls_at_ticks_is_limited_once_one_has_shown_it(window):
    came, lags, taken, kept = simulate([30_000] * 80 + [500] * 20, window=window)
    settled = (came > 50) & (came < 80)
    assert lags[settled].max() < 2
    assert kept[settled].sum() > 0.3 * 10_000 * 30 / window
    assert (kept == taken)[came > 80 + 2 * window].all()


@pytest.mark.parametrize("turn_cost", [0.003, 0.5])
def test_a_spool_drains_near_the_engines_pace(turn_cost):
    came, lags, taken, kept = simulate([100_000] * 10, max_lag=math.inf, turn_cost=turn_cost)
    assert kept.sum() == taken.sum() == 1_000_000
    assert (came + lags).max() < 100 * (1.1 if turn_cost < 0.1 else 3)


def test_a_turn_grows_to_the_time_that_it_is_allowed_and_shrinks_again():
    controller, backlog = Controller(math.inf, 0.125), Waiting(np.array([60.0]), np.array([10**9]))
    for allowed, fitting in ((1.0, 10_000), (0.0, 1250)):
        controller.allow(allowed)
        for _ in range(10):
            turn = controller.plan(backlog, 1)
            controller.learn(turn, turn.keep * 1e-4, 10**9)
        assert turn.take == pytest.approx(fitting, rel=0.01)


@pytest.mark.parametrize(("row_cost", "overhead"), [(1e-6, 0), (1e-6, 0.1), (1e-4, 0), (1e-4, 0.1)])
def test_after_a_doubt_turns_stay_short_and_soon_are_full_again(row_cost, overhead):
    controller, backlog = Controller(math.inf, 0.125), Waiting(np.array([60.0]), np.array([10**9]))

    def take_turn(cost):
        turn = controller.plan(backlog, 1)
        controller.learn(turn, seconds := overhead + turn.keep * cost, 10**9)
        return seconds

    before = [take_turn(1e-6) for _ in range(12)]
    controller.doubt()
    turns = [take_turn(row_cost) for _ in range(4)]
    assert max(turns) < 0.35 and turns[-1] >= 0.99 * before[-1]
