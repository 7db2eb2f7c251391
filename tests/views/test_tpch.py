"""All of TPC-H's queries as views at once, so that they share indexes too."""

import pytest

from bench.tpch.workload import Workload, queries

SCALE = 0.01


@pytest.mark.slow
def test_views_equal_duckdb_while_orders_change(server, tmp_path):
    with server.connect() as sql:
        workload = Workload(sql, SCALE, tmp_path)
        for number, query in queries(SCALE).items():
            assert "recomputed" not in str(sql.execute(f"EXPLAIN {query}").fetchall()), number
            sql.execute(f"CREATE MATERIALIZED VIEW q{number} AS {query}")
        for _ in range(2):
            for _ in range(8):
                with sql.transaction():
                    workload.batch()()
            sizes = [workload.check(f"q{number}", query) for number, query in queries(SCALE).items()]
        assert len(sizes) == 22
        assert all(sizes)
