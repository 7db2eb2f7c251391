"""Seeded people, auctions and bids, 1 : 3 : 46, with the suite's hot sellers, bidders and auctions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

STREAMS = ("person", "auction", "bid")
EVENTS_A_SECOND, FIRST_ID = 10_000, 1000
_START = np.datetime64("2024-03-04T06:59:50.000")
_OPEN_AUCTIONS, _ACTIVE_PEOPLE, _LEAD, _HOT_EVERY, _CHANNELS = 100, 1000, 10, 100, 10_000
_STATES = pa.array(["AZ", "CA", "ID", "OR", "WA", "WY"])


def closing_heartbeat(count):
    return f"\\advance {_START + count * 1000 // EVENTS_A_SECOND + 30_000}\n".encode()


def write_events(folder, count, seed=11):
    """Write a CSV file for each stream, and return its number of rows by name."""
    maker, options = _Maker(seed), pa.csv.WriteOptions(include_header=False, quoting_style="none")
    rows = dict.fromkeys(STREAMS, 0)
    for first in range(0, count, 1_000_000):
        numbers = np.arange(first, min(count, first + 1_000_000))
        kinds = np.searchsorted([1, 4], numbers % 50, "right")
        for kind, name in enumerate(STREAMS):
            with (folder / f"{name}.csv").open("ab") as file:
                pa.csv.write_csv(table := pa.table(getattr(maker, name)(numbers[kinds == kind])), file, options)
            rows[name] += len(table)
    return rows


class _Maker:
    """Each method takes the numbers of some events, and returns their columns."""

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        numbers = pa.array(np.arange(_CHANNELS)).cast(pa.string())
        named = pc.binary_join_element_wise("channel-", numbers, "")
        self._channels = pa.concat_arrays([pa.array(["Google", "Facebook", "Baidu", "Apple"]), named])
        folders = [self._words(len(self._channels), 5) for _ in range(3)]
        ids = pc.binary_join_element_wise(
            "&channel_id=", pa.array(np.arange(len(self._channels))).cast(pa.string()), ""
        )
        ids = pc.if_else(self._random.random(len(ids)) < 0.9, ids, "")
        page = pc.binary_join_element_wise("item.htm?query=1", ids, "")
        self._urls = pc.binary_join_element_wise("https://auctions.example", *folders, page, "/")

    def person(self, numbers):
        count = len(numbers)
        texts = {
            name: self._words(count, size) for name, size in (("name", 12), ("email", 16), ("card", 19), ("city", 9))
        }
        state = _STATES.take(self._random.integers(len(_STATES), size=count))
        return {
            "id": FIRST_ID + numbers // 50,
            **texts,
            "state": state,
            "ts": _time(numbers),
            "extra": self._words(count, 130),
        }

    def auction(self, numbers):
        count, random, price = len(numbers), self._random, self._prices(len(numbers))
        longest = 2 * _OPEN_AUCTIONS * 50 // 3 * 1000 // EVENTS_A_SECOND
        return {
            "id": FIRST_ID + numbers // 50 * 3 + numbers % 50 - 1,
            "item": self._words(count, 20),
            "description": self._words(count, 100),
            "initial_bid": price,
            "reserve": price + self._prices(count),
            "ts": _time(numbers),
            "expires": _time(numbers) + 1 + random.integers(longest, size=count),
            "seller": self._recent(numbers // 50, _ACTIVE_PEOPLE, hot_share=0.75),
            "category": 10 + random.integers(5, size=count),
            "extra": self._words(count, 330),
        }

    def bid(self, numbers):
        count, random = len(numbers), self._random
        channels = np.where(
            random.random(count) < 0.5, random.integers(4, size=count), 4 + random.integers(_CHANNELS, size=count)
        )
        return {
            "auction": self._recent(numbers // 50 * 3 + 2, _OPEN_AUCTIONS, hot_share=0.5),
            "bidder": self._recent(numbers // 50, _ACTIVE_PEOPLE, hot_share=0.75) + 1,
            "price": self._prices(count),
            "channel": self._channels.take(channels),
            "url": self._urls.take(channels),
            "ts": _time(numbers),
            "extra": self._words(count, 68),
        }

    def _recent(self, newest, among, hot_share):
        """Return a hot id, or one of the latest, or of a few that are still to come."""
        any_recent = self._random.integers(np.maximum(newest - among, 0), newest + _LEAD + 1)
        is_hot = self._random.random(len(newest)) < hot_share
        return FIRST_ID + np.where(is_hot, newest // _HOT_EVERY * _HOT_EVERY, any_recent)

    def _prices(self, count):
        return np.rint(10 ** (self._random.random(count) * 6) * 100).astype(np.int64)

    def _words(self, count, size):
        letters = self._random.integers(ord("a"), ord("z") + 1, count * size, np.uint8)
        return pa.StringArray.from_buffers(
            count, pa.py_buffer(np.arange(count + 1, dtype=np.int32) * size), pa.py_buffer(letters)
        )


def _time(numbers):
    return _START + numbers * 1000 // EVENTS_A_SECOND
