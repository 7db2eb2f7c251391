"""Queries with windows of their own.

`merged_windows` moves a query's inputs together. A subclass of `MergedQuery`, listed in `kinds`, then evaluates each
tick: whole, by a circuit, for its new rows, or for the groups that it changed.
"""
