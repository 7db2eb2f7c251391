"""The operators of `plan.circuit`, which keep any SELECT up to date as its inputs change.

Each takes deltas and gives one. A delta may hold many ticks, and a row's count is any whole number. All that an
operator keeps is in traces, so that storing, weighing and sharing are the same for all.

dataflow    runs a circuit, and shares equal operators between circuits
piecewise   gives it a change in pieces, if a join would make too many rows
linear      Read, Map and Union, which keep no rows
joins       Index, Join and Threshold
aggregate   Aggregate, with `sums`
first       First
regroup     Regroup, for what can only be computed again for a whole group
horizons    which time buckets are over, with `forgetting`, which drops them
"""
