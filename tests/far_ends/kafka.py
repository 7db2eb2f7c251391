import json

import confluent_kafka as kafka

from tests.far_ends.common import break_connections_to, json_message
from tests.harness import PATIENCE


class Kafka:
    """librdkafka's own broker, which runs in the process of the client that asks for it."""

    def __init__(self, stack, files):
        self.producer = kafka.Producer({"test.mock.num.brokers": 1, "enable.idempotence": True, "log_level": 0})
        [broker] = self.producer.list_topics("in", PATIENCE).brokers.values()
        address, self.port, self.received = f"{broker.host}:{broker.port}", broker.port, []
        self.source, self.sink = (
            f"FROM 'kafka://{address}/in' INTO s",
            f"FROM s TO 'kafka://{address}/out' WITH (key = n)",
        )
        self.consumer = kafka.Consumer({"bootstrap.servers": address, "group.id": "test", "log_level": 0})
        stack.callback(self.consumer.close)
        partitions = self.producer.list_topics("out", PATIENCE).topics["out"].partitions
        self.consumer.assign([kafka.TopicPartition("out", each, 0) for each in partitions])

    def give(self, numbers):
        for n in numbers:
            self.producer.produce("in", json_message(n), str(n))
        assert not self.producer.flush(PATIENCE)

    def taken(self):
        for message in self.consumer.consume(10_000, 0.01):
            if not message.error():
                assert json.loads(message.value())["n"] == int(message.key())
                self.received.append(int(message.key()))
        return list(self.received)

    def drop(self):
        break_connections_to(self.port)
