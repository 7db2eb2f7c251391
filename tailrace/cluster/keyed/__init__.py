"""Queries with windows of their own, in partitions: patterns, OVER along a stream, probed joins, and windows by key.

    streams ─► merger ─► shares ─┬─► partition ─┬─► reports, in the order of ticks ─► LIMIT ─► output
                                 └─► partition ─┘

Each tick needs the rows of one key alone (`plan.routing`), so a partition is the ordinary query over fewer rows. The
runtime numbers the rows in their one order, and a partition's ticks have those numbers as marks.

query      the stand-in that a task has for its query
kinds      what differs between patterns and windows
shares     cutting a beat into one for each partition
partition  a worker's side
reports    what a partition answers, and putting the answers together
"""
