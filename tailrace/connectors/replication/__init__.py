"""postgresql://... with a publication: tables that follow another database's, by logical replication.

The sources that have one URL and publication are a *replica*. They share a slot and a stream of changes, and commit
together, so that a transaction of the other database shows whole.

running     one task for each replica, which starts it again when it fails
upkeep      what CREATE and DROP do in the other database
following   one connection's work: copy the tables that need it, then apply the stream
transaction what goes to the runtime, and the positions that are committed with it
changes     the stream's messages, as each table's rows
member      one source, and its position
mapping     how a far table fills ours
records     values as text, as rows
shape       what the catalogs say of a published table, and what a change of that means
slots       the slot and the stream
snapshots   whole tables, as of a place in the stream
"""
