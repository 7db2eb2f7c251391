"""The protocol's messages, with no server."""

import struct

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.formats import binary_copy
from tailrace.formats.values.render import concatenated
from tailrace.pgwire import backend, frontend

STARTUP = struct.pack("!ii", 18, 3 << 16) + b"user\0ada\0\0"


def message(kind, body=b""):
    return kind + struct.pack("!i", len(body) + 4) + body


CONVERSATION = [
    (struct.pack("!ii", 8, 80877103), frontend.EncryptionRequest(is_tls=True)),
    (STARTUP, frontend.Startup(0, {"user": "ada"})),
    (message(b"Q", "SELECT 'é'\0".encode()), frontend.Query("SELECT 'é'")),
    (message(b"P", b"s\0SELECT $1\0" + struct.pack("!hi", 1, 23)), frontend.Parse("s", "SELECT $1", [23])),
    (
        message(b"B", b"p\0s\0" + struct.pack("!hhhi2sih", 1, 1, 2, 2, b"\0\7", -1, 0)),
        frontend.Bind("p", "s", [1], [b"\0\7", None], []),
    ),
    (message(b"D", b"Pp\0"), frontend.Describe(True, "p")),
    (message(b"E", b"p\0" + struct.pack("!i", 6)), frontend.Execute("p", 6)),
    (message(b"d", b"1,2\n"), frontend.CopyData(b"1,2\n")),
    (message(b"c"), frontend.Signal.COPY_DONE),
    (message(b"C", b"Ss\0"), frontend.Close(False, "s")),
    (message(b"S"), frontend.Signal.SYNC),
    (message(b"X"), frontend.Signal.TERMINATE),
]


def read(*pieces):
    reader, found = frontend.MessageReader(), []
    for piece in pieces:
        reader.feed(piece)
        found += iter(reader.next, None)
    return found


def test_a_conversation_reads_the_same_wherever_it_is_cut():
    data, expected = b"".join(data for data, _ in CONVERSATION), [parsed for _, parsed in CONVERSATION]
    for cut in range(len(data)):
        assert read(data[:cut], data[cut:]) == expected
    assert read(*(bytes([byte]) for byte in data)) == expected


def test_copy_data_that_arrives_together_is_one_message():
    found = read(STARTUP + message(b"d", b"1\n") + message(b"d", b"2\n") + message(b"c"))
    assert found[1:] == [frontend.CopyData(b"1\n2\n"), frontend.Signal.COPY_DONE]


@given(st.sampled_from(b"QPBDECfcHSF"), st.binary(max_size=30))
def test_a_message_with_a_sound_length_never_costs_the_next_one(kind, body):
    found = read(STARTUP, message(bytes([kind]), body), message(b"S"))
    assert len(found) == 3
    assert found[2] == frontend.Signal.SYNC


@pytest.mark.parametrize(
    ("data", "state"),
    [
        (b"GET / HTTP/1.1\r\n", "08P01"),
        (struct.pack("!ii", 8, 2 << 16), "0A000"),
        (STARTUP + message(b"?"), "08P01"),
        (STARTUP + b"Q" + struct.pack("!i", 1 << 30), "54000"),
    ],
)
def test_bytes_that_cannot_be_followed_end_the_connection(data, state):
    with pytest.raises(frontend.ProtocolError) as raised:
        read(data)
    assert raised.value.error.state == state


@given(st.lists(st.tuples(st.none() | st.text(), st.none() | st.text()), min_size=2))
def test_data_rows_are_as_if_encoded_one_by_one(rows):
    def field(text):
        return struct.pack("!i", -1) if text is None else struct.pack("!i", len(text.encode())) + text.encode()

    columns = [pa.array(values, pa.string())[1:] for values in zip(*rows, strict=True)]
    expected = b"".join(message(b"D", struct.pack("!h", 2) + field(a) + field(b)) for a, b in rows[1:])
    assert concatenated(backend.data_rows(binary_copy.tuples(columns))) == expected
