"""Avro. fastavro is slow to load, so the rest of the server imports this package only when a feed needs it.

schema     a writer's schema, as a tree of types
records    records' bytes to Arrow, with each value as it is stored
values     stored values to SQL's: unions, and nested values as arrays or JSON
logical    decimals, dates, times and the other logical types
rows       records to a feed's rows, by the names of their fields
events     the same for Debezium's change events
container  a container file's header and blocks
codecs     inflating a block
decoder    a container as a feed, or as tables
"""
