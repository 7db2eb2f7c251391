"""The decoder for a layout. Every way in that is a run of bytes gets its own here."""

from tailrace.formats.text.decoder import Decoder
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout


def decoder_for(columns: tuple[Column, ...], layout: TextLayout, on_port: bool, numbered: bool = False) -> Decoder:
    return Decoder(columns, layout, on_port, numbered)
