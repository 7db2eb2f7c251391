"""mqtt://host:port/topic, with MQTT 5 at QoS 1.

source, sink    messages to pieces, and batches to messages
session         a source's position: its session at the broker, and the packet ids that it has seen
connection      the socket, its pings and its timeouts
packets         the bytes
"""

from tailrace.connectors.mqtt.sink import open_sink
from tailrace.connectors.mqtt.source import read

__all__ = ["open_sink", "read"]
