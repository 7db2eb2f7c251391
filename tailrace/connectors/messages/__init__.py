"""Decoding a broker's messages in bulk, each as if it had come alone.

reading   sorts messages into groups that one reader can take
texts     their encodings and line ends
csv       their headers and delimiters
entries   the table of rows, refusals and control lines that they become
"""
