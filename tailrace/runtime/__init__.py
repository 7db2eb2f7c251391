"""The runtime process, which runs the shared plan and is the only owner of the database file.

Each entry imports only those below it:

scheduler, one_time   the thread that runs standing queries, and those that run other statements
tables                rows from senders and sources into ordinary tables
inspect               the tcq_ tables and EXPLAIN ANALYZE
readers               those who wait for the results of a query that is behind
overload              the queues of streams that do not block
computing             input that waits for a Python function in its stream's columns
deliveries, feeder    rows on their way out to sinks, and in from senders
holds                 the timers of the senders that hold streams' clocks
committer, capturing  writes to tables that views follow: committing them, and finding their changes
memory                the memory limit
driver                running and changing the plan, from one consistent point to the next
driving               its parts: running, catching up, and the statements that take much of the plan back
durability            what is saved, what can go, and recovery
graph                 the plan as a whole, and the order in which it runs
tasks, views          the owners of its queries, and its materialized views
nodes                 its streams and active tables
storage               the database file, and the one thread that writes it
preemption            suspending a query in mid-tick
"""
