"""Avro, as fastavro writes it."""

import io

import fastavro


def record(name="Row", /, **fields):
    """A field's type may be a dictionary with the key "field", which has more of the field's properties."""
    listed = [
        {"name": each, **kind["field"]} if isinstance(kind, dict) and "field" in kind else {"name": each, "type": kind}
        for each, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": listed}


def logical(stored, name, **more):
    return {"type": stored, "logicalType": name, **more}


def blocks_of(schema, *blocks, codec="null"):
    """Return a container's header, and then each of its blocks."""
    file = io.BytesIO()
    writer = fastavro.write.Writer(file, schema, codec, sync_interval=1 << 30)
    ends = [file.tell()]
    for block in blocks:
        for each in block:
            writer.write(each)
        writer.flush()
        ends.append(file.tell())
    return [file.getvalue()[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def container(schema, *blocks, codec="null"):
    return b"".join(blocks_of(schema, *blocks, codec=codec))


def encoded(schema, value):
    file = io.BytesIO()
    fastavro.schemaless_writer(file, schema, value)
    return file.getvalue()


def framed(metadata, *blocks, marker=b"0123456789abcdef"):
    """Return a container whose blocks, each a count and bytes, may hold anything."""
    header = b"Obj\x01" + encoded({"type": "map", "values": "string"}, metadata) + marker
    return header + b"".join(encoded("long", count) + encoded("bytes", data) + marker for count, data in blocks)
