"""Tasks. Each is the one owner of a running query: only its own methods change the query's operators and position.

`task` has what all do alike. An `own_task` has windows of its own, and a `shared_task` a lane in its stream's shared
state. `history` works out where in the archives a task must start, and `lag` reads on from there.
`touches` are what changes a stream's past. `shared_revising` and `own_revising` say what each kind does about them.
"""
