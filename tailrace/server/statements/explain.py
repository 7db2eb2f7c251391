"""EXPLAIN and EXPLAIN ANALYZE, which both ask the runtime: what a query would share, and what a running one does."""

from tailrace.catalog.catalog import Catalog
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Analyze, CountSharers
from tailrace.model.definitions import Name
from tailrace.server.clients.portals import Portals
from tailrace.sql.parse import syntax
from tailrace.sql.statements import commands
from tailrace.sql.statements.explain import explain


async def explained(
    command: commands.Explain | syntax.ExplainAnalyze, runtime: Link, portals: Portals, catalog: Catalog
) -> list[str]:
    if isinstance(command, syntax.ExplainAnalyze):
        return await runtime.request(_running(command.target, portals, catalog))
    return explain(command.planned, await runtime.request(CountSharers(command.planned.plan)))


def _running(target: syntax.Select | Name, portals: Portals, catalog: Catalog) -> Analyze:
    if isinstance(target, syntax.Select):
        return Analyze(text=target.text)
    if portal := dict(portals.items()).get(str(target)):
        return Analyze(channel=portal.result.channel.number if portal.result else None)
    return Analyze(oid=catalog.relation(target, kind="cursor, stream or active table").oid)
