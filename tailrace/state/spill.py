"""How containers move what never changes out of memory. They do no I/O, so they are given a `Spill` that does.

A container says how many bytes it holds. While all together hold too many, the largest is asked to spill: it writes
arrays or tables to a file, and goes on with the same values mapped from that. A file goes with its last reference.
"""

from typing import Any, Protocol, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.kernels.primitives import Bytes

Values = TypeVar("Values", pa.Table, npt.NDArray[Any])


class NoRoomError(Exception):
    """The disk cannot take a file. What was to go there stays as it is."""


class Holder(Protocol):
    def spill(self) -> None:
        """Move what it can to files, and call `hold` with what is left. Any container's `hold` may cause this."""


class File(Protocol):
    """It is written once, from start to end, and is then only read."""

    def append(self, data: Bytes) -> None:
        """Raise NoRoomError if that fails."""

    def mapped(self) -> Bytes:
        """End the writing, and return the contents. They keep the file for as long as they or a view of them live."""


class Spill:
    """This one has no disk, and keeps all in memory."""

    def hold(self, holder: Holder, nbytes: int) -> None:
        """Note how many bytes a container has in memory that it could spill. It is forgotten when it is freed."""

    def touch(self, nbytes: int) -> None:
        """Note that up to so many mapped bytes are about to be read. Pages past the budget are given back."""

    def has_room(self, nbytes: int) -> bool:
        return False

    def new_file(self) -> File:
        raise NoRoomError

    def mapped(self, values: Values) -> Values:
        """Return an equal array or table that is mapped from a file, and read-only. Raise NoRoomError if it cannot."""
        file = self.new_file()
        if isinstance(values, np.ndarray):
            file.append(np.ascontiguousarray(values).reshape(-1).view(np.uint8))
            return file.mapped().view(values.dtype).reshape(values.shape)
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), values.schema) as stream:
            stream.write_table(values.combine_chunks())
        file.append(np.frombuffer(sink.getvalue(), np.uint8))
        return pa.ipc.open_stream(pa.py_buffer(file.mapped())).read_all()


IN_MEMORY = Spill()
