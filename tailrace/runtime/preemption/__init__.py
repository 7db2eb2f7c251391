"""Taking the engine's thread away from a query in mid-tick.

A `fiber` is work that can be suspended wherever it calls DuckDB, which then goes on as one of the `jobs` on another
thread. `usage` says how long a query may keep the others waiting, and what it has cost. The `watchdog` stops
the job or one-time statement that takes the `resident` memory past the budget.
"""
