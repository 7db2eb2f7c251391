"""Windows as arithmetic on row ids and times. They say which rows each tick holds, and evaluate nothing."""
