"""Seeded expressions over awkward values, compared with what a real PostgreSQL answers.

    python -m tests.differential --seed 1 --count 100000 --jobs 2 [--topic json ...]

A **round** has its own rows, time zone and expressions, all drawn from the seed and the round's number. Every
expression is asked in a one-time query. A share of those that pass is then asked in standing queries, and another
share alone in a standing query, which gives the small evaluator its chance.

| File | Job |
|---|---|
| `signatures.txt`, `values.py` | the grammar, and the values of each type |
| `grammar.py` | draws expressions |
| `answers.py`, `one_time.py`, `standing.py` | ask PostgreSQL and Tailrace |
| `judge.py` | compares the answers; its docstring lists the tolerances |
| `rounds.py`, `report.py` | run the rounds, shrink what is found, and print it |
| `evaluator_spy.py` | runs in the server, and tells when the small evaluator answered |
"""
