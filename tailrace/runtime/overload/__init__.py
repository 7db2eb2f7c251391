"""Streams that do not block: their input waits in a queue on disk, and the engine takes it in turns."""
