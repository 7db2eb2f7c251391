"""PostgreSQL's regular expressions.

`syntax` reads a pattern into the nodes of `tree`. Where RE2 is sure to give the same answer, `re2` spells the tree for
DuckDB. Any other is compiled by `programs`, and `matching` runs it in a kernel. So is a pattern that is not a constant.
"""
