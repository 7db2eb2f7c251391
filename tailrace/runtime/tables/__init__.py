"""Feeding ordinary tables. It happens on worker threads, and the engine has a part only if views follow the table.

feeds      each table's waiting input, and the transactions that commit it
replicas   transactions over several tables, which come in parts from a database that is followed
applying   one transaction's batches, from duplicates left out to rows written
origins    the change events that are of another table than the earlier ones
judging    defaults, and the rows that a constraint refuses
unchanged  the values that a change leaves out
keys       which rows stand once all have been applied in order
ledger     producers' numbers, sources' positions, and notes on change events
"""
