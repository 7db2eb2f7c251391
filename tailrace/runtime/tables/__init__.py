"""Feeding ordinary tables. It happens on worker threads, and the engine has a part only if views follow the table.

feeds      each table's waiting input, and the transactions that commit it
applying   one transaction's batches, from duplicates left out to rows written
judging    defaults, and the rows that a constraint refuses
keys       which rows stand once all have been applied in order
ledger     producers' numbers and sources' positions
"""
