"""The 22 queries of TPC-H as materialized views, while orders are inserted, updated and deleted.

The schema and queries follow the TPC's specification, with its validation parameters, and tpchgen-cli makes the data.
This is derived from TPC-H, and its figures cannot be compared with published TPC-H results.
"""
