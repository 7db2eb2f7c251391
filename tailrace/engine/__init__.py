"""The operators. Rows and times go in, and rows come out; none reads a clock, a file or a socket.

Each folder imports only those below it:

patterns     EVENT and MATCH_RECOGNIZE
relational   queries with windows of their own, over any number of streams
shared       queries over one time window or NOW, whose state and calls are shared
aggregates   groups and frames that are kept up to date row by row
circuit      operators on deltas, which keep any SELECT up to date
ticks        evaluating a query's SQL for a run of ticks
windows      when a window ticks, and which rows enter and leave it
streams      a stream's clock, and the order of rows
"""
