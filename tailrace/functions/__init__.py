"""PostgreSQL's scalar functions that DuckDB cannot compute, over Arrow arrays.

Planned SQL calls each as `tailrace_<name>`, and both DuckDB and the small evaluator run it. `registry` lists them.
"""
