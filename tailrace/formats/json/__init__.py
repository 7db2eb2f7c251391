"""The parts of reading JSON. `text.decoder` is the way in, as for any format that is read by line.

cutter     puts each object on a line of its own, also from an array or from several lines
rows       those lines as rows
members    an object's keys and values, as they are written
values     such a value on its way to a column
"""
