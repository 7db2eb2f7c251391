"""Materialized views in the shared plan.

views      all of them together: what they share, and which must be filled or follow the clock
node       one view: its circuit, and the changes that go in and come out
subscription  a view that stores nothing, and gives its changes to a reader
filling    the rows that its sources had before it was made
table      its rows in the database
retention  which of those are too old to keep
saving     its circuit's state in the database, commit by commit
"""
