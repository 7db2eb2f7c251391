"""From a bound query to a circuit. Each module imports only those below it:

queries      SELECT and the set operations, clause by clause
from_items   FROM, and its outer joins
reducing     aggregating a stream before its joins
subqueries   subqueries in expressions, as joins
grouping     GROUP BY and DISTINCT
calls        aggregates, as accumulators
blocks       the relations and conditions of one SELECT, and correlation
joining      the order and keys of inner joins
ranking      OVER, LIMIT and OFFSET
relations    a small algebra, whose relations compute only the columns that are wanted of them
steps        the circuit as it is built, and its SQL
values       expressions over the algebra's columns
"""
