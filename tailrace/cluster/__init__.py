"""Running operators in worker processes, a partition of the keys at a time.

The runtime keeps each partition's *lineage*: its last checkpoint, and the calls that it has had since. A worker has
only a *copy*, which any worker can make again from that. So to move a partition, to go on after a worker's death and
to undo a call are all the same thing, and a worker that was given up has nothing that it could spoil.

partitions  the runtime's handle on one operator's partitions
balancing   which of them should move
pool        keeping the workers alive, whatever starts them
worker      one of them, with its heartbeat
local       workers that are child processes, on rings
remote      workers that are actors on a Ray cluster
host        a worker's side: it makes copies, and calls them
orders      the messages between the two
lineage     checkpoints and calls
keyed/      queries with windows of their own
routing     which partition a row belongs to
circuits    materialized views
"""
