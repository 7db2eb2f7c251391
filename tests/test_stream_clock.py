"""A stream's clock under several senders and wrong clocks, with time as an argument."""

import random
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tailrace.engine.streams import clock as clocks
from tailrace.engine.streams.clock import StreamClock
from tailrace.engine.streams.timekeeper import ClockState, Message
from tailrace.model.definitions import Column, Name, Stream
from tailrace.model.times import DAY, HOUR, MINUTE, SECOND, instants
from tailrace.model.types import TIMESTAMP

STREAM = Stream(1, Name("public", "s"), (Column("ts", TIMESTAMP),), "ts")
WALL = 1000 * DAY
A, B, C = 1, 2, 3


def clock_with(*senders, **options):
    clock = StreamClock(replace(STREAM, **options), ClockState())
    for sender in senders:
        clock.join(sender, f"sender {sender}", WALL)
    return clock


def table(times):
    return pa.table({"ts": pa.array(times, pa.int64()).view(TIMESTAMP.arrow)})


def send(clock, sender, times, after=0, more_coming=False):
    return clock.accept(table(times), WALL + after, messages=[Message(sender, 0, more_coming)])


def wait(clock, after):
    clock.senders.expire(WALL + after)
    clock.follow_senders()
    return clock.state.clock


def released(clock):
    return instants(clock.release().rows["ts"]).tolist()


def test_the_slowest_sender_holds_the_clock_until_it_ends():
    clock = clock_with(A, B, slack=1)
    send(clock, A, [1, 4, 9, 12])
    assert (clock.release(), len(clock.set_aside()), clock.holder) == (None, 4, "sender 2")
    assert not len(send(clock, B, [2, 3, 7]).behind)
    assert released(clock) == [1, 2, 3, 4]
    clock.senders.leave(B)
    assert clock.follow_senders() and released(clock) == [7, 9]


def test_a_sender_times_out_unless_its_time_rises():
    clock = clock_with(A, B)
    send(clock, B, [5])
    send(clock, A, [50], after=SECOND)
    send(clock, B, [6], after=SECOND)
    send(clock, B, [6], after=2 * SECOND)
    assert not clock.senders.keep_waiting(C, WALL)
    assert [wait(clock, after) for after in (2 * SECOND, 3 * SECOND)] == [6, 50]


def test_a_sender_that_is_behind_holds_nothing_until_it_catches_up():
    clock = clock_with(A)
    send(clock, A, [50])
    clock.join(B, "late comer", WALL)
    assert len(send(clock, B, [10]).behind) == 1
    send(clock, A, [60])
    assert clock.state.clock == 60
    send(clock, B, [61])
    send(clock, A, [70])
    assert clock.state.clock == 61


def test_the_servers_delays_do_not_count_as_silence():
    clock = clock_with(A, B)
    send(clock, B, [5])
    send(clock, None, [50])
    clock.senders.leave(A)
    assert clock.senders.keep_waiting(B, WALL)
    assert wait(clock, HOUR) == 5
    clock.senders.answered(B, WALL + HOUR)
    clock.senders.excuse(MINUTE, WALL + HOUR + MINUTE)
    assert wait(clock, HOUR + MINUTE + SECOND) == 5
    send(clock, B, [6], after=2 * HOUR, more_coming=True)
    assert [wait(clock, 2 * HOUR + after) for after in (3 * SECOND, MINUTE)] == [6, 50]


def test_a_steady_flow_of_newcomers_does_not_stop_the_clock():
    clock = clock_with(A)
    for second in range(20):
        clock.join(100 + second, "newcomer", WALL + second * SECOND)
        send(clock, A, [second], after=second * SECOND)
        wait(clock, second * SECOND)
    assert 15 <= clock.state.clock < 19


def test_a_heartbeat_overrides_the_senders_that_it_passes():
    clock = clock_with(A, B, C)
    for sender, time in ((A, 5), (B, 20), (C, 30)):
        send(clock, sender, [time])
    clock.heartbeat(10)
    assert (clock.state.clock, clock.holder) == (20, "sender 2")


def test_with_no_timeout_the_fastest_sender_sets_the_clock():
    clock = clock_with(A, B, sender_timeout=0)
    send(clock, B, [5])
    send(clock, A, [50])
    assert clock.state.clock == 50


def test_after_a_restart_the_clock_waits_one_timeout():
    clock = StreamClock(STREAM, ClockState(clock=5, newest=50))
    clock.await_senders(WALL)
    send(clock, None, [60])
    assert [wait(clock, after) for after in (SECOND, 2 * SECOND)] == [5, 60]


@pytest.mark.parametrize(("archived", "pace", "holds"), [(True, 1, False), (True, 5, True), (False, 1, True)])
def test_on_a_live_archive_only_a_sender_that_gains_holds_the_clock_far_back(archived, pace, holds):
    clock = clock_with(A, B, archived=archived)
    for after in range(0, 10 * SECOND, SECOND):
        send(clock, B, [WALL - 5 * MINUTE + pace * after], after)
        send(clock, A, [WALL + after], after)
    assert (clock.state.clock < WALL - MINUTE) == holds


def test_a_wrong_clock_is_followed_only_after_ten_minutes_alone():
    clock = clock_with(A, B)
    send(clock, A, [WALL])
    clock.senders.leave(B)
    for minute in range(1, 20):
        send(clock, B, [WALL + 2 * HOUR + minute * MINUTE], minute * MINUTE)
        if minute == 9:
            send(clock, A, [WALL + 9 * MINUTE], minute * MINUTE)
            clock.senders.leave(A)
    assert (released(clock), clock.waiting_count) == ([WALL, WALL + 9 * MINUTE], 19)
    send(clock, B, [WALL + 3 * HOUR], 20 * MINUTE)
    assert len(released(clock)) == 20


def test_a_feed_in_another_zones_time_has_no_wrong_clock():
    clock = clock_with()
    send(clock, None, [WALL + 2 * HOUR, WALL + 3 * HOUR])
    send(clock, None, [WALL + 4 * HOUR])
    assert clock.state.clock == WALL + 4 * HOUR


@pytest.mark.parametrize("seed", range(20))
def test_rows_are_judged_alike_together_and_one_by_one(seed):
    chance = random.Random(seed)
    options = {"slack": chance.choice([0, MINUTE]), "lateness": 2 * MINUTE}
    together, alone = clock_with(A, B, C, **options), clock_with(A, B, C, **options)
    reached = dict.fromkeys([A, B, C, None], WALL - 30 * MINUTE)
    for clock in (together, alone):
        for sender in (A, B, C):
            send(clock, sender, [reached[sender]])
    for _ in range(15):
        messages, times, owners = [], [], []
        for sender in chance.choices(list(reached), k=chance.randint(1, 5)):
            messages.append(Message(sender, len(times)))
            for _ in range(chance.randrange(5)):
                reached[sender] += chance.randrange(2 * MINUTE)
                times.append(reached[sender] + chance.choice([0, 0, 0, -MINUTE, -5 * MINUTE, 12 * MINUTE, 2 * HOUR]))
                owners.append(sender)
        verdict = together.accept(table(times), WALL, messages=messages)
        each = [send(alone, sender, [time]) for sender, time in zip(owners, times, strict=True)]
        assert verdict.late.tolist() == [index for index, own in enumerate(each) if len(own.late)]
        assert verdict.behind.tolist() == [index for index, own in enumerate(each) if len(own.behind)]
        assert (released(together), together.state) == (released(alone), alone.state)


def test_the_rows_of_a_sender_that_is_far_ahead_go_to_disk_and_come_back_in_slices(monkeypatch, spilling):
    monkeypatch.setattr(clocks, "_MEMORY_BYTES", 1000)
    spilling(budget=128 << 10)
    clock = clock_with(A, B, C)
    send(clock, C, [0])
    for first in range(1, 10_000, 100):
        send(clock, A, np.arange(first, first + 100, 2))
        send(clock, B, np.arange(first + 1, first + 100, 2))
        clock.release()
        assert clock.waiting_bytes <= 1000
    clock.heartbeat(10_000)
    slices = [released(clock)]
    while clock.has_more:
        slices.append(released(clock))
    assert [time for each in slices for time in each] == list(range(1, 10_001))
    assert max(map(len, slices)) < 1024
