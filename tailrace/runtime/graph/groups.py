"""The readers that take their news together: teams, which share calls, and parties, which share a join's state."""

from collections.abc import Callable

from tailrace.duck.connection import Connection
from tailrace.engine.shared.cohort import Cohort
from tailrace.plan.plans import QueryPlan, Strategy
from tailrace.runtime.graph.query_batch import Team
from tailrace.runtime.graph.shared_join import Party, gathered
from tailrace.runtime.nodes.outbox import Outbox
from tailrace.runtime.nodes.sources import Source
from tailrace.runtime.nodes.stream import Flow
from tailrace.runtime.nodes.task import Reader


class Groups:
    def __init__(self, connect: Callable[[QueryPlan], Connection], outbox: Outbox) -> None:
        self._connect = connect
        self._outbox = outbox
        self.teams: dict[Source, dict[str, Team]] = {}
        """By their stream and shape."""
        self.parties: dict[object, list[Party]] = {}
        """By their sources and join key."""
        self.party_of: dict[Reader, Party] = {}

    def add(self, reader: Reader) -> None:
        if (plan := reader.query.plan).strategy is Strategy.SHARED:
            if plan.shape not in (teams := self.teams.setdefault(reader.sources[0], {})):
                teams[plan.shape] = Team(Cohort(plan, self._connect(plan)))
            teams[plan.shape].readers[reader] = None
        elif plan.shares_windows:
            self.party_of[reader] = party = Party(reader)
            self.parties.setdefault((*reader.sources, plan.join_key), []).append(party)

    def remove(self, reader: Reader) -> None:
        if (plan := reader.query.plan).strategy is Strategy.SHARED:
            teams = self.teams[reader.sources[0]]
            del teams[plan.shape].readers[reader]
            if not teams[plan.shape].readers:
                del teams[plan.shape]
            if not teams:
                del self.teams[reader.sources[0]]
        elif party := self.party_of.pop(reader, None):
            party.remove(reader)
            parties = self.parties[key := (*reader.sources, plan.join_key)]
            if not party.readers:
                parties.remove(party)
            if not parties:
                del self.parties[key]

    def feed_teams(self, flow: Flow) -> None:
        for team in self.teams.get(flow, {}).values():
            if flow.latest:
                with self._outbox.gathering():
                    team.take(flow.latest)

    def merge_parties(self) -> None:
        """No source may have news in hand."""
        for parties in self.parties.values():
            if len(parties) > 1 and len(left := list(gathered(parties))) < len(parties):
                parties[:] = left
                self.party_of |= {reader: party for party in left for reader in party.readers}
