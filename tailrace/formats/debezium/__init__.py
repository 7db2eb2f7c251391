"""Debezium's change events as the rows of a feed, for the option ENVELOPE 'debezium'.

envelope       what an event does to a table, however it was written
sources        which table an event is from
values         Kafka Connect's types and Debezium's, as a column's values
json_events    events as JSON, with or without their schema

Events in Avro are read by `formats.avro.events`.
"""
