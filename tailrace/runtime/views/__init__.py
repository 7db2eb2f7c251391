"""Materialized views in the shared plan.

views        all of them together: what they share, and which must be filled or follow the clock
node         one view: the changes that go in and come out. It extends `building`, which extends `state`
building     filling it, and taking it live
state        what it keeps and stores, and how it stands
computation  its circuit, and how far that has been fed
inputs       what one round gives it
turns        its computing, in a fiber that gives way when it is slow
queue        the inputs that it has yet to apply
behind       what its circuit needs for rows from behind the clock, and for revisions
recalling    giving operators back what they have forgotten, from the rows that `given` reads again
parts        what its own continuous queries fill: its windows and inline streams
filling      the rows that its sources had before it was made
filler       taking those in turns, and writing their result
past         which of its old rows stay when it is built anew
successor    the circuit that OR REPLACE or REFRESH fills beside it
table        its rows in the database
retention    which of those are too old to keep
saving       its circuit's state in the database, commit by commit, with `manifest` for the files that it has spilled
followed     a view as standing queries read it, with `ticks` for its changes
subscription a view that stores nothing, and gives its changes to a reader
"""
