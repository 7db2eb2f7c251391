"""Tasks. Each is the one owner of a running query: only its own methods change the query's operators and position.

A `task` starts and feeds its query. It is `scheduled` in `turns`, and as a `producer` hands on the output.
An `own_task` has windows of its own. A `shared_task` has a lane in its stream's shared state, and a `query_batch`.
`history` works out where in the archives a task must start. While it is behind, its `lag` has `slices` of those, and
the `rounds` that it has missed.
`touches` are what changes a stream's past. `shared_revising` and `own_revising` say what each kind does about them.
"""
