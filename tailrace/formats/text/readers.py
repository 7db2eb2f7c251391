"""Which cutter finds a layout's records, and which reader makes rows of them."""

from tailrace.formats.debezium.json_events import EventReader
from tailrace.formats.json.cutter import JsonCutter
from tailrace.formats.json.rows import JsonReader
from tailrace.formats.text.csv_rows import CsvReader
from tailrace.formats.text.later_headers import RefusingReader
from tailrace.formats.text.logs import LogReader
from tailrace.formats.text.records import RecordCutter
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout

Reader = CsvReader | JsonReader | EventReader | LogReader | RefusingReader
_OTHER_FORMATS = {
    (b'{"', b"[{", b"[\n", b"[\r"): "JSON, which needs the option FORMAT json",
    (b"<",): "XML, which needs the options FORMAT xml and ROW",
    (b"Obj\x01",): "Avro, which needs the option FORMAT avro",
}


def cutter_for(layout: TextLayout, fewest: int, most: int, controls: bytes) -> RecordCutter:
    """A record of CSV has from `fewest` to `most` fields."""
    return JsonCutter(controls) if layout.json else RecordCutter(layout, fewest, most, controls)


def json_reader(fields: tuple[Column, ...], layout: TextLayout) -> JsonReader | EventReader:
    return EventReader(fields, layout) if layout.envelope else JsonReader(fields, layout)


def advice_on_format(line: bytes) -> str:
    """Return what to add to the refusal of a first line of CSV that starts as another format does.

    >>> advice_on_format(b'[{"id": 1},')
    '; it looks like JSON, which needs the option FORMAT json'
    """
    return next((f"; it looks like {what}" for starts, what in _OTHER_FORMATS.items() if line.startswith(starts)), "")
