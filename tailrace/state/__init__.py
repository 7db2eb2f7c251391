"""The containers in which operators keep rows and keys, and how their contents are saved and weighed.

They know nothing of plans or queries, and do no I/O.
"""
