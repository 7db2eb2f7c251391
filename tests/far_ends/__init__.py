"""What is at the other end of each kind of connector: real servers, on loopback.

Each has `source` and `sink`, the rest of a CREATE statement; `give`, which offers numbers to the source, and
`give_poison`, which offers what is no row; `taken`, the numbers that the sink has delivered; and `drop`, which breaks
every connection.
"""

from tests.far_ends.common import POISON, TS, csv_lines, numbers_in
from tests.far_ends.files import CsvFile, FolderOfFiles, JsonFile, ParquetFiles
from tests.far_ends.kafka import Kafka
from tests.far_ends.mqtt import Mqtt
from tests.far_ends.postgres import Postgres
from tests.far_ends.tcp import Tcp, TcpFeed
from tests.far_ends.web import EventStream, WebSocketFeed
from tests.far_ends.webhook import Webhook

__all__ = [
    "POISON",
    "TS",
    "CsvFile",
    "EventStream",
    "FolderOfFiles",
    "JsonFile",
    "Kafka",
    "Mqtt",
    "ParquetFiles",
    "Postgres",
    "Tcp",
    "TcpFeed",
    "WebSocketFeed",
    "Webhook",
    "csv_lines",
    "numbers_in",
]
