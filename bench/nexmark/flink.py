"""Four of the queries on Flink SQL, in a Python that has apache-flink. It prints the job's seconds.

Arguments: the folder of events, the query, the parallelism, the folder for results, and the streams' columns as JSON.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

_TYPES = {"bigint": "BIGINT", "text": "STRING", "timestamp": "TIMESTAMP(3)"}
_SETTINGS = {
    "execution.runtime-mode": "streaming",
    "pipeline.object-reuse": "true",
    "state.backend.type": "hashmap",
    "restart-strategy.type": "none",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    "taskmanager.memory.managed.size": "2g",
    "taskmanager.memory.network.min": "512m",
    "taskmanager.memory.network.max": "512m",
}
_WINDOW = "window_start, window_end"


def _tumbled(table):
    return f"TABLE(TUMBLE(TABLE {table}, DESCRIPTOR(ts), INTERVAL '10' SECOND))"


_COUNTS = f"""
    SELECT auction, COUNT(*) AS bids, {_WINDOW}
    FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND)) GROUP BY auction, {_WINDOW}
"""
_SAME_WINDOW = "a.window_start = b.window_start AND a.window_end = b.window_end"
_BIDS = "auction BIGINT, bidder BIGINT, price BIGINT, ts TIMESTAMP(3), extra STRING"
QUERIES = {
    "q0": (_BIDS, "SELECT auction, bidder, price, ts, extra FROM bid"),
    "q5": (
        "auction BIGINT, bids BIGINT",
        f"""SELECT a.auction, a.bids FROM ({_COUNTS}) a
            JOIN (SELECT MAX(bids) AS most, {_WINDOW} FROM ({_COUNTS}) GROUP BY {_WINDOW}) b
            ON {_SAME_WINDOW} AND a.bids = b.most""",
    ),
    "q7": (
        _BIDS,
        f"""SELECT auction, bidder, price, ts, extra FROM (SELECT * FROM {_tumbled("bid")}) a
            JOIN (SELECT MAX(price) AS most, {_WINDOW} FROM {_tumbled("bid")} GROUP BY {_WINDOW}) b
            ON {_SAME_WINDOW} AND a.price = b.most""",
    ),
    "q8": (
        "id BIGINT, name STRING, began TIMESTAMP(3)",
        f"""SELECT a.id, a.name, a.window_start
            FROM (SELECT id, name, {_WINDOW} FROM {_tumbled("person")} GROUP BY id, name, {_WINDOW}) a
            JOIN (SELECT seller, {_WINDOW} FROM {_tumbled("auction")} GROUP BY seller, {_WINDOW}) b
            ON {_SAME_WINDOW} AND a.id = b.seller""",
    ),
}


def main(folder, query, parallelism, output, streams):
    os.environ["JVM_ARGS"] = "-Xms6g -Xmx6g -XX:+UseParallelGC"
    from pyflink.common import Configuration
    from pyflink.table import EnvironmentSettings, TableEnvironment

    settings = Configuration()
    for name, value in (_SETTINGS | {"parallelism.default": parallelism}).items():
        settings.set_string(name, value)
    flink = TableEnvironment.create(EnvironmentSettings.new_instance().with_configuration(settings).build())

    def table(name, columns, path):
        stored = f"'connector' = 'filesystem', 'format' = 'csv', 'path' = '{path}'"
        flink.execute_sql(f"CREATE TABLE {name} ({columns}) WITH ({stored})")

    for name, columns in json.loads(streams).items():
        # A CSV file gets one reader, so it is dealt out first, untimed, as a topic's partitions would be.
        if not (parts := Path(folder, f"{name}.{parallelism}")).exists():
            parts.mkdir()
            subprocess.run(["split", "-n", f"r/{parallelism}", f"{folder}/{name}.csv", f"{parts}/part"], check=True)
        listed = ", ".join(f"`{column}` {_TYPES[kind]}" for column, kind in columns.items())
        table(name, f"{listed}, WATERMARK FOR ts AS ts - INTERVAL '0.001' SECOND", parts)
    table("results", QUERIES[query][0], output)
    job = flink.execute_sql(f"INSERT INTO results {QUERIES[query][1]}").get_job_client()
    print(job.get_job_execution_result().result().get_net_runtime() / 1000)


if __name__ == "__main__":
    main(*sys.argv[1:])
