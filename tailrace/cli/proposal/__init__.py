"""What a sheet says about the stream that could hold it, and how its rows are to be sent. `proposing` is the way in.

The input is read once to choose the event time, and once more to find types that fit all rows that have one. Nothing
is kept of a row, and Python sees only columns.
"""
