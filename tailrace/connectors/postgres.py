"""postgresql://...: polling a table by a rising key, and COPY into one.

postgres_source       one poll after another
  postgres_fences     how far it is safe to read, given the transactions that are open
  postgres_bookmark   the position, with a summary of the rows that were read
  postgres_queries    what a poll asks about the table's rows
  postgres_identity   whether the table is still the one that was read
postgres_sink         each batch once, and which failures are a row's fault
postgres_catalog      what the system catalogs say about a table
postgres_session      a connection that never waits for ever
postgres_keywords     libpq's keywords, from the URL
"""

from tailrace.connectors.postgres_sink import open_sink
from tailrace.connectors.postgres_source import read

__all__ = ["open_sink", "read"]
