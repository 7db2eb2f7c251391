"""What a stream would hold after `tailrace send --create`, found with no server."""

from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.cli.inputs import Input
from tailrace.cli.proposal.proposing import flags_for
from tailrace.cli.rewriting import copy_options, rewritten
from tailrace.cli.sheets.opening import find_format
from tailrace.cli.studying import study
from tailrace.cli.target import Target, parsed_flags, written_flags
from tailrace.formats.decoders import decoder_for
from tailrace.formats.layouts import layout_of
from tailrace.formats.text.records import Control
from tailrace.formats.values.render import render
from tailrace.model.definitions import Column


@dataclass
class Sent:
    """`rows` are as psql shows them, with `|` between values. `refused` has the file's lines."""

    target: Target
    notes: list[str]
    rows: list[str] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)

    @property
    def columns(self):
        time_column = self.target.time_column
        return ", ".join(
            f"{name} {kind}{' CQTIME' * (name == time_column)}" for name, kind in self.target.columns.items()
        )


def send(path, target=None, **given):
    source, flags = Input(path), flags_for(given, target)
    with source.file:
        sheet, proposal = study(source, find_format(source, flags), flags, target)
        kept = parsed_flags(written_flags(proposal.flags))
        made = Target({each.name: each.type for each in proposal.columns}, proposal.time_column, False, kept)
        sent = Sent(target or made, proposal.notes)
        segments = list(rewritten(sheet, proposal, sent.notes.append))
    columns = tuple(Column(name, kind, name == sent.target.time_column) for name, kind in sent.target.columns.items())
    decoder = decoder_for(columns, layout_of(copy_options(proposal), "csv", finds_delimiter=True), on_port=True)
    line = 1
    for segment in segments:
        for batch in decoder.feed(segment.data):
            if isinstance(batch, Control):
                sent.refused.append(segment.line_at(batch.line - line))
                continue
            sent.refused += [segment.line_at(each.line - line) for each in batch.refusals]
            given = {name: batch.rows[name].combine_chunks() for name in batch.rows.column_names}
            texts = [render(given.get(c.name, pa.nulls(len(batch.rows), c.type.arrow)), c.type, "UTC") for c in columns]
            sent.rows += map("|".join, zip(*(each.fill_null("").to_pylist() for each in texts), strict=True))
        line += segment.line_count
    sent.refused.sort()
    return sent
