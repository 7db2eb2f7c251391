"""kafka://host:port/topic. A source keeps its own offsets, with its rows, and joins no consumer group.

source, sink   messages to pieces, and batches to messages
position       how far each partition has been committed
topic          its partitions, their ends, and whether it is still the same topic
avro           messages in Confluent's wire format
registry       the schemas that those name
client         librdkafka's clients, and their thread
"""

from tailrace.connectors.kafka.sink import open_sink
from tailrace.connectors.kafka.source import read

__all__ = ["open_sink", "read"]
