"""For --functions while the folders are made. Only cursors call it, so the folders open without it."""

import time

import tailrace


@tailrace.function("integer", "integer", returns="integer")
def slowly(numbers, rows_a_second):
    """Hold the engine back, so that rows wait or are shed."""
    time.sleep(len(numbers) / rows_a_second[0].as_py())
    return numbers
