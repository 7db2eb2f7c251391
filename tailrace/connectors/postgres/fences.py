"""How far a table can be read in the order of its key, although transactions commit in another order.

A fence is the highest visible key, with the transactions that were open just after it was seen. Whoever holds a lower
key took it earlier, so has either ended or is among those. Once they have all ended, no row is missing below the fence.
Each poll adds a fence, and a fence ignores later transactions, so writers that always overlap cannot starve the reader.

pg_locks shows the open transactions to any role, also those that have no xid yet. nextval() locks its sequence until
the top transaction ends, and INSERT locks its table. The reader holds nothing while it waits.
"""

from dataclasses import dataclass

from psycopg.sql import SQL

from tailrace.connectors.postgres.catalog import Description
from tailrace.connectors.postgres.session import Session

# Autovacuum has no user. Neither it nor pg_dump ever adds a row.
_WRITERS = SQL("""
    SELECT DISTINCT virtualtransaction, l.pid FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
    WHERE (
        mode = 'RowExclusiveLock' AND relation::bigint = ANY ({written}::bigint[])
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    ) OR (
        {any_transaction} AND virtualxid = virtualtransaction AND datname = current_database()
        AND l.pid <> pg_backend_pid() AND usesysid IS NOT NULL AND application_name <> 'pg_dump'
    )
""")
# A transaction may be open at or above the snapshot's xmax. age() counts from the first xid that is not yet in use.
_XIDS = SQL("""
    SELECT txid_snapshot_xmin(s), CASE WHEN pg_is_in_recovery()
        THEN txid_snapshot_xmax(s) + greatest(0, age((txid_snapshot_xmax(s) & 4294967295)::text::xid)) ELSE 0 END
    FROM txid_current_snapshot() AS s
""")


@dataclass(frozen=True)
class Writers:
    """The open transactions that may add rows. A standby sees none of the primary's locks, so it goes by xids."""

    processes: dict[str, int | None]
    """By virtual transaction id. A prepared transaction has no process."""
    oldest_xid: int
    next_xid: int
    """It is 0 unless the server is a standby."""


async def open_writers(session: Session, table: Description, reads_times: bool) -> Writers:
    any_transaction = table.key_may_be_start_time or reads_times
    rows = await session.rows(_WRITERS.format(written=table.written, any_transaction=any_transaction))
    [(oldest_xid, next_xid)] = await session.rows(_XIDS)
    return Writers(dict(rows), oldest_xid, next_xid)


@dataclass
class _Fence:
    key: str
    since: float
    transactions: set[str]
    """Those that it still waits for."""
    next_xid: int
    includes_prepared: bool = False

    def forget_ended(self, writers: Writers) -> None:
        self.transactions &= writers.processes.keys()
        if not self.transactions and not self.includes_prepared:
            # PREPARE may give a transaction another virtual id, so one that seems to have ended may be among these.
            self.transactions = {name for name, process in writers.processes.items() if process is None}
            self.includes_prepared = True


class Fences:
    _MOST = 100

    def __init__(self) -> None:
        self.safe_key: str | None = None
        """No open transaction holds a key below this one."""
        self._pending: list[_Fence] = []
        self._writers = Writers({}, 0, 0)

    def add(self, key: str, writers: Writers, now: float) -> None:
        """Add a fence, and pass those whose transactions have ended. `writers` were found after `key` was."""
        # The newest fence covers those before it, so a long wait need not keep them all.
        fences = [*self._pending[: self._MOST], _Fence(key, now, set(writers.processes), writers.next_xid)]
        self._pending, self._writers = [], writers
        for fence in fences:
            fence.forget_ended(writers)
            if not fence.transactions and writers.oldest_xid >= fence.next_xid:
                self.safe_key, self._pending = fence.key, []
            else:
                self._pending.append(fence)

    def obstacle(self, since: float) -> str | None:
        """Say what the oldest fence waits for, if it was already waiting at that time."""
        if not self._pending or self._pending[0].since > since:
            return None
        if not (transactions := self._pending[0].transactions):
            return f"transaction {self._writers.oldest_xid & 0xFFFFFFFF} on the primary"
        processes = sorted(filter(None, (self._writers.processes[each] for each in transactions)))
        return f"the open transaction of process {processes[0]}" if processes else "a prepared transaction"
