"""A source that takes each new file in a folder.

scanning    which files there are, and which have changed
memory      what has been read of each file, as the position and its pages store it
reading     one file's rows, from where it was left
partitions  the values that subfolders such as date=2026-01-05 give to columns
writers     whether a file is still being written
folder      what to do with each file that has changed
source      gathering that into pieces
"""
