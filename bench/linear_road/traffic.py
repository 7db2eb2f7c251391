"""Seeded traffic. All vehicles take a step of 30 seconds at once, each at its own second of it."""

import numpy as np
import pyarrow as pa

COLUMNS = ("type", "time", "vid", "speed", "xway", "lane", "dir", "seg", "pos")
COLUMNS += ("qid", "first_seg", "last_seg", "dow", "tod", "day")
SECONDS, STEP, PEAK_REPORTS = 3 * 3600, 30, 1700
MILE, SEGMENTS = 5280, 100
_REQUEST_SHARES = {2: 0.005, 3: 0.001, 4: 0.004}
_FEET_A_STEP = MILE * STEP // 3600
_ACCIDENT_EVERY, _RETURNING = 1200, 0.1
_FIELDS = ("vid", "xway", "dir", "pos", "lane", "second", "exit", "stuck_until")


def reports_a_second(time):
    """For one expressway. Over three hours it comes to 12 million."""
    return PEAK_REPORTS * ((time + STEP) / SECONDS) ** 0.53


def history(xways, vehicles, only="true"):
    """Return SQL that fills the two tables, with 69 days for the first so many vehicles, if `only` holds of `v`."""
    return f"""
        INSERT INTO toll_history
        SELECT v, d, v % {xways}, (v % 1009 * 31 + d * 17) % 100
        FROM (SELECT n / 69 AS v, n % 69 + 1 AS d FROM generate_series(0, {69 * vehicles - 1}) AS ns (n)) AS days
        WHERE {only};
        INSERT INTO usual_traffic
        SELECT x, w, h, d, s, 20 + (x * 7 + w * 11 + h * 13 + d * 17 + s * 19) % 60, (x + w + h + s * 7) % 40
        FROM generate_series(0, {xways - 1}) AS xs (x), generate_series(1, 7) AS ws (w),
            generate_series(0, 23) AS hs (h), generate_series(0, 1) AS ds (d),
            generate_series(0, {SEGMENTS - 1}) AS ss (s);
    """


class Traffic:
    """A vehicle keeps to the expressway vid % xways. `scale` thins the traffic, and `miles` shortens the road."""

    def __init__(self, xways, seed=1, scale=1.0, miles=SEGMENTS):
        self._xways, self._scale, self._miles, self._random = xways, scale, miles, np.random.default_rng(seed)
        self._cars = {name: np.empty(0, np.int32) for name in _FIELDS}
        self._parked = self._returning = np.empty(0, np.int32)
        self._usual_speeds = self._random.integers(20, 85, (xways, 2, SEGMENTS))
        self._requests = self.vehicles = 0

    def steps(self, first, last):
        """Yield the rows of each 30 seconds, in order of time."""
        for time in range(first, last, STEP):
            speeds = self._move(time)
            wanted = round(reports_a_second(time) * STEP * self._xways * self._scale)
            speeds = np.append(speeds, self._enter(max(0, wanted - len(speeds))))
            yield self._rows(time, speeds)
            self._crash(time)
            is_leaving = self._cars["lane"] == 4
            left = self._cars["vid"][is_leaving]
            self._cars = {name: values[~is_leaving] for name, values in self._cars.items()}
            # Those that left in this step come back in a later one than the next, or the trips would seem one.
            self._returning, self._parked = self._parked, left[self._random.random(len(left)) < _RETURNING]

    def _move(self, time):
        cars, random = self._cars, self._random
        self._usual_speeds = np.clip(self._usual_speeds + random.integers(-2, 3, self._usual_speeds.shape), 15, 90)
        count, is_moving = len(cars["vid"]), cars["stuck_until"] <= time
        usual = self._usual_speeds[cars["xway"], cars["dir"], cars["pos"] // MILE]
        speeds = (usual + random.integers(-10, 11, count)) * is_moving
        forward = 1 - 2 * cars["dir"]
        cars["pos"] = np.clip(cars["pos"] + forward * speeds * _FEET_A_STEP, 0, self._miles * MILE - 1).astype(np.int32)
        lanes = np.where((cars["pos"] - cars["exit"]) * forward >= 0, 4, random.integers(1, 4, count))
        cars["lane"] = np.where(is_moving, lanes, cars["lane"]).astype(np.int32)
        return speeds

    def _enter(self, count):
        random, back = self._random, self._returning[:count]
        vids = np.append(back, np.arange(self.vehicles, self.vehicles + count - len(back)))
        self.vehicles += count - len(back)
        starts, exits = random.integers(self._miles * MILE, size=(2, count))
        values = (vids, vids % self._xways, exits < starts, starts, 0, random.integers(STEP, size=count), exits, 0)
        for name, value in zip(_FIELDS, values, strict=True):
            self._cars[name] = np.append(self._cars[name], np.broadcast_to(value, count).astype(np.int32))
        return random.integers(10, 41, count)

    def _crash(self, time):
        """On each expressway, once in 20 minutes, two vehicles of one segment stop at one place for 10 to 20."""
        cars = self._cars
        for xway in np.flatnonzero((time + 90 * np.arange(self._xways)) % _ACCIDENT_EVERY == 60):
            own = np.flatnonzero((cars["xway"] == xway) & (cars["lane"] % 4 > 0) & (cars["stuck_until"] <= time))
            places = cars["pos"][own] // MILE * 2 + cars["dir"][own]
            if len(own) and len(pair := own[places == self._random.choice(places)][:2]) == 2:
                for name in ("pos", "lane"):
                    cars[name][pair] = cars[name][pair[0]]
                cars["stuck_until"][pair] = time + self._random.integers(600, 1200, 2)

    def _rows(self, time, speeds):
        cars, random, count = self._cars, self._random, len(speeds)
        reports = {name: cars[name] for name in ("vid", "xway", "lane", "dir", "pos")}
        parts = [reports | {"type": 0, "time": time + cars["second"], "speed": speeds, "seg": cars["pos"] // MILE}]
        for kind, share in _REQUEST_SHARES.items():
            asking = np.flatnonzero(random.random(count) < share)
            size, self._requests = len(asking), self._requests + len(asking)
            part = {"type": kind, "qid": np.arange(self._requests - size, self._requests)}
            part |= {name: parts[0][name][asking] for name in ("time", "vid", "xway")[: 2 if kind == 2 else 3]}
            ranges = {
                3: {"day": (1, 70)},
                4: {"first_seg": (0, 100), "last_seg": (0, 100), "dow": (1, 8), "tod": (1, 1441)},
            }
            parts.append(part | {name: random.integers(*ends, size) for name, ends in ranges.get(kind, {}).items()})
        columns = {
            name: np.concatenate(
                [np.broadcast_to(part.get(name, -1), len(part["vid"])) for part in parts], dtype=np.int32
            )
            for name in COLUMNS
        }
        order = np.argsort((columns["time"] - time).astype(np.uint8), kind="stable")
        return pa.table({name: values[order] for name, values in columns.items()})
