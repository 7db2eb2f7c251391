"""The logical plan: a frozen tree of relational operators, between the binder and the engine's operators.

A node stands for a relation as it is at one tick, and derives its properties from those of its inputs. Scalar
expressions stay sqlglot's, and a column is known by its expression, such as `t.symbol`.

node        what every node derives
sources     where rows come from: Scan, Window and Match
operators   Filter, Project, Aggregate, Distinct, TopN, Over, Union, and Recompute for the rest
joins       Join, and Apply for subqueries in expressions
blocks      the nodes of one SELECT

Only the server loads this package. The runtime gets the QueryPlan that a tree is lowered to.
"""
