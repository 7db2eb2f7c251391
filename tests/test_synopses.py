"""Each synopsis over a window of many panes, and once over the archive, against the error that the manual states."""

import uuid

import numpy as np
import pytest

ROWS, PANES = 200_000, 20
CALLS = {
    "distinct": "approx_count_distinct(v)",
    "percentile": "ARRAY[approx_percentile(v, 0.01), approx_percentile(v, 0.5), approx_percentile(v, 0.99)]",
    "top": "approx_top_k(v, 20)",
    "self_join": "approx_self_join_size(v)",
    "histogram": "approx_histogram(v, 10)",
    "wavelet": "wavelet_histogram(v, 0, 102400, 40)",
    "sample": "reservoir_sample(n, 2000)",
}
MOST_BYTES = {
    "distinct": 132_000,
    "percentile": 14_000,
    "top": 42_000,
    "self_join": 66_000,
    "histogram": 14_000,
    "wavelet": 8300,
    "sample": 24_100,
}


@pytest.fixture(scope="module", params=["uniform", "skewed"])
def answers(request, shared_server):
    """The values, each call's answer over the window and over the archive, and the size of its state in one pane."""
    random, schema = np.random.default_rng(4), f"test_{uuid.uuid4().hex}"
    values = random.integers(100_000, size=ROWS) if request.param == "uniform" else random.zipf(1.2, ROWS) % 100_000
    listed = ", ".join(CALLS.values())
    with shared_server.connect() as sql:
        sql.execute(f"CREATE SCHEMA {schema}")
        sql.execute(f"CREATE STREAM {schema}.s (n integer, v integer, ts timestamp CQTIME) TYPE ARCHIVED")
        sql.execute(f"DECLARE c CURSOR FOR SELECT {listed} FROM {schema}.s < VISIBLE '{PANES} s' ADVANCE '1 s' >")
        for name, call in CALLS.items():
            sql.execute(
                f"DECLARE of_{name} CURSOR FOR SELECT {call} FROM {schema}.s < VISIBLE '1 day' ADVANCE '1 day' >"
            )
        for pane, numbers in enumerate(np.split(np.arange(ROWS), PANES)):
            shared_server.send(
                f"{schema}.s\n" + "".join(f"{n},{values[n]},2026-01-05 00:00:{pane:02}\n" for n in numbers)
            )
        sql.execute(f"ADVANCE STREAM {schema}.s BY '1 s'")
        both = [
            sql.execute("FETCH ALL FROM c").fetchall()[-1],
            sql.execute(f"SELECT {listed} FROM {schema}.s").fetchone(),
        ]
        plans = {name: str(sql.execute(f"EXPLAIN ANALYZE of_{name}").fetchall()) for name in CALLS}
        sizes = {
            name: max(int(part.split(")")[0]) for part in plan.split("state_bytes=")[1:])
            for name, plan in plans.items()
        }
        sql.execute(f"DROP SCHEMA {schema} CASCADE")
    return np.sort(values), dict(zip(CALLS, zip(*both, strict=True), strict=True)), sizes


def is_near_rank(values, value, fraction, error):
    low, high = (np.searchsorted(values, value, side) / len(values) for side in ("left", "right"))
    return low - error <= fraction <= high + error


def test_distinct_counts(answers):
    values, (merged, whole) = answers[0], answers[1]["distinct"]
    assert merged == whole == pytest.approx(len(set(values)), rel=0.045)


def test_percentiles(answers):
    for found in answers[1]["percentile"]:
        assert all(is_near_rank(answers[0], *pair, 0.01) for pair in zip(found, (0.01, 0.5, 0.99), strict=True))


def test_frequent_values(answers):
    counts, slack = np.bincount(answers[0]), ROWS / 1025
    for found in answers[1]["top"]:
        assert len(found) == 20
        assert all(counts[each["value"]] - slack <= each["count"] <= counts[each["value"]] for each in found)
        assert set(np.flatnonzero(counts > found[-1]["count"] + slack)) <= {each["value"] for each in found}


def test_self_join_sizes(answers):
    merged, whole = answers[1]["self_join"]
    assert merged == whole == pytest.approx((np.bincount(answers[0]) ** 2).sum(), rel=0.05)


def test_equal_depths(answers):
    values = answers[0]
    for buckets in answers[1]["histogram"]:
        assert (buckets[0]["lo"], buckets[-1]["hi"], sum(each["count"] for each in buckets)) == (*values[[0, -1]], ROWS)
        below = np.searchsorted(values, [each["hi"] for each in buckets], "right")
        assert np.cumsum([each["count"] for each in buckets]) == pytest.approx(below, abs=0.01 * ROWS)
        assert all(
            any(is_near_rank(values, each["hi"], tenth / 10, 0.01) for each in buckets) for tenth in range(1, 10)
        )


def test_wavelets_leave_the_least_squared_error(answers):
    merged, whole = answers[1]["wavelet"]
    cells, basis = np.bincount(answers[0] // 100, minlength=1024), np.ones((1, 1))
    while len(basis) < 1024:
        basis = np.vstack((np.kron(basis, [1, 1]), np.kron(np.eye(len(basis)), [1, -1]))) / np.sqrt(2)
    widths = [round((each["hi"] - each["lo"]) / 100) for each in merged]
    rebuilt = np.repeat([each["count"] / width for each, width in zip(merged, widths, strict=True)], widths)
    assert merged == whole and rebuilt.sum() == pytest.approx(ROWS)
    assert ((rebuilt - cells) ** 2).sum() == pytest.approx(np.sort((basis @ cells)[1:] ** 2)[:-39].sum())


def test_samples_are_uniform(answers):
    for sample in answers[1]["sample"]:
        assert len(set(sample)) == 2000
        assert np.sort(sample) / ROWS == pytest.approx(np.linspace(0, 1, 2000), abs=0.065)


def test_the_state_of_a_pane_has_a_bound(answers):
    """A pane waits in a few pieces before they are merged."""
    assert all(0 < size <= 4 * MOST_BYTES[name] for name, size in answers[2].items()), answers[2]
