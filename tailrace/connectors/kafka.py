"""kafka://host:port/topic. A source keeps its own offsets, with its rows, and joins no consumer group."""

from tailrace.connectors.kafka_sink import open_sink
from tailrace.connectors.kafka_source import read

__all__ = ["open_sink", "read"]
