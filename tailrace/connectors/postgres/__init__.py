"""postgresql://...: polling a table by a rising key, and COPY into one.

source       one poll after another
  fences     how far it is safe to read, given the transactions that are open
  bookmark   the position, with a summary of the rows that were read
  queries    what a poll asks about the table's rows
  identity   whether the table is still the one that was read
sink         each batch once, and which failures are a row's fault
catalog      what the system catalogs say about a table
session      a connection that never waits for ever
  copy_stream  the rows of a COPY, many at a time
"""

from tailrace.connectors.postgres.sink import open_sink
from tailrace.connectors.postgres.source import read

__all__ = ["open_sink", "read"]
