"""A small evaluator, which runs the commonest queries over arrays, and so saves the fixed cost of a DuckDB call.

Its input is the plan that DuckDB's binder makes of the SQL, in which every type and cast is settled. It gives DuckDB's
answer or none, and never an error of its own:

- Translating raises UnsupportedError for a plan with anything that it does not know.
- Running raises DeclinedError at anything unusual: an overflow, a zero divisor, a NaN, a very large decimal.

Either way, the caller then asks DuckDB. `operators.translate` is the way in.
"""
