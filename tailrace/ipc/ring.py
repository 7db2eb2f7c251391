"""A queue of bytes in shared memory, from one writer to one reader.

The memory holds data only. Each side counts the bytes that it has ever moved, and tells the other
through a socket (see `link`):

- The writer copies bytes in, and only then announces its `written` count.
- The reader copies bytes out, and only then announces its `consumed` count.

So the writer alone touches [written, consumed + capacity) and the reader alone [consumed, written),
both modulo the capacity. The socket's system calls order the accesses on any CPU. No view of the
ring outlives the call that made it.
"""


class Ring:
    """One side's view of the memory. The other side's count is the one that it last announced."""

    def __init__(self, memory: memoryview) -> None:
        self._memory = memory
        self.capacity = len(memory)
        self.written = self.consumed = 0

    def write(self, data: memoryview) -> int:
        """Copy in as much as fits, and return how much that was."""
        size = min(len(data), self.capacity - (self.written - self.consumed))
        start = self.written % self.capacity
        before_wrap = min(size, self.capacity - start)
        self._memory[start : start + before_wrap] = data[:before_wrap]
        self._memory[: size - before_wrap] = data[before_wrap:size]
        self.written += size
        return size

    def read_into(self, target: memoryview) -> int:
        """Copy out as much as is there and fits, and return how much that was."""
        size = min(len(target), self.written - self.consumed)
        start = self.consumed % self.capacity
        before_wrap = min(size, self.capacity - start)
        target[:before_wrap] = self._memory[start : start + before_wrap]
        target[before_wrap:size] = self._memory[: size - before_wrap]
        self.consumed += size
        return size
