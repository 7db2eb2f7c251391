"""From a bound continuous query to a plan that the engine can run.

A `LogicalQuery` runs the rules and builds the logical plan. `continuous` takes the first of the LOWERINGS that fits.
Those are in `shared_state`, `probes` and `own_windows`. `framing` and `tick_sql` then print the SQL for the ticks.
Where each tick would evaluate all that the windows hold, `circuits` plans that SQL as a circuit if it can.
"""
