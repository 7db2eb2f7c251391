"""What the driver is made of. `Driver` extends `CatchingUp`, which extends `Runner`.

runner       running the plan from one consistent point to the next
catching_up  the turns of the views and queries that are behind
rebuilding   OR REPLACE of a view, and REFRESH
resetting    RESET CLOCK
truncating   TRUNCATE of a stream
"""
