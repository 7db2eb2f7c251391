"""Queries over one plain time window or NOW. `shared_query` is the way in.

The router finds which queries want each row, panes or a buffer keep it once for all of them, and a cohort evaluates the
ticks of all queries of one shape in one call.
"""
