import ctypes
import json
from ctypes import c_char_p, c_int, c_int16, c_int64, c_size_t, c_void_p

import confluent_kafka as kafka
import psutil

from tests.far_ends.common import break_connections_to, json_message
from tests.harness import PATIENCE

PRODUCE, FETCH, FIND_COORDINATOR = 0, 1, 10
"""Kafka's numbers for its requests."""


class Broker:
    """librdkafka's own broker, which runs in this process. Only its C interface can delete a topic or refuse a request.

    Without `gives_ids` it names no controller, so a client cannot learn a topic's id, as before Kafka 2.8.
    """

    def __init__(self, stack, gives_ids=True):
        paths = (each.path for each in psutil.Process().memory_maps())
        self._library = ctypes.CDLL(next(path for path in paths if "librdkafka" in path))
        settings = self._new("conf_new")
        self._library.rd_kafka_conf_set(settings, b"log_level", b"0", None, c_size_t(0))
        owner = self._new("new", 0, settings, None, c_size_t(0))
        stack.callback(self._library.rd_kafka_destroy, owner)
        self._cluster = self._new("mock_cluster_new", owner, 1)
        stack.callback(self._control, "cluster_destroy")
        if gives_ids:
            self._control("set_controller_id", 1)
        self.address = c_char_p(self._new("mock_cluster_bootstraps", self._cluster).value).value.decode()
        self.port = int(self.address.rpartition(":")[2])

    def producer(self, **settings):
        settings = {name.replace("_", "."): value for name, value in settings.items()}
        return kafka.Producer({"bootstrap.servers": self.address, "log_level": 0, **settings})

    def consumer(self, stack, topic):
        consumer = kafka.Consumer({"bootstrap.servers": self.address, "group.id": "test", "log_level": 0})
        stack.callback(consumer.close)
        partitions = consumer.list_topics(topic, PATIENCE).topics[topic].partitions
        consumer.assign([kafka.TopicPartition(topic, each, 0) for each in partitions])
        return consumer

    def create(self, topic, partitions=4):
        assert not self._control("topic_create", topic.encode(), partitions, 1)

    def delete(self, topic):
        assert not self._control("topic_delete", topic.encode())

    def drop_before(self, topic, partition, offset):
        assert not self._control("partition_delete_records", topic.encode(), partition, c_int64(offset), None)

    def refuse(self, request, code, times=1):
        self._control("push_request_errors_array", c_int16(request), c_size_t(times), (c_int * times)(*[code] * times))

    def _new(self, name, *arguments):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def _control(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)


class Kafka:
    def __init__(self, stack, files):
        self.broker, self.received = Broker(stack), []
        self.broker.create("in")
        self.broker.create("out")
        self.source, self.sink = (
            f"FROM 'kafka://{self.broker.address}/in' INTO s",
            f"FROM s TO 'kafka://{self.broker.address}/out' WITH (key = n)",
        )
        self.producer = self.broker.producer(enable_idempotence=True)
        self.consumer = self.broker.consumer(stack, "out")

    def give(self, numbers):
        for n in numbers:
            self.producer.produce("in", json_message(n), str(n))
        assert not self.producer.flush(PATIENCE)

    def give_poison(self):
        self.producer.produce("in", b'\xff\xfe{"n": ')
        assert not self.producer.flush(PATIENCE)

    def taken(self):
        for message in self.consumer.consume(10_000, 0.01):
            if not message.error():
                assert json.loads(message.value())["n"] == int(message.key())
                self.received.append(int(message.key()))
        return list(self.received)

    def drop(self):
        break_connections_to(self.broker.port)
