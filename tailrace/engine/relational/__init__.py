"""Queries with windows of their own. `merged_query` is the way in.

`merged_windows` moves their inputs together. A tick is then evaluated whole, for its new rows (`prober`), or for the
groups that it changed (`group_changes`).
"""
