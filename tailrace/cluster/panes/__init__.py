"""Panes whose partial aggregates are in workers, by their keys. Queries share them as they do any panes.

partitioned  the runtime's stand-in for them, which routes rows
ticks        its side of a tick
contents     what it knows of the partials without asking
partition    a worker's side
stored       snapshots, which any number of partitions can take over
"""
