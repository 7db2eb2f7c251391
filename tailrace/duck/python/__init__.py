"""Users' Python functions run in worker processes, so that one that hangs or crashes can be ended alone.

DuckDB calls a stub (`duck/functions.py`) on any of its threads. The stub borrows a worker from the `pool`, and sends it
the arguments as Arrow (`wire`). It waits for the answer only as long as its `caller` wants it.
"""
