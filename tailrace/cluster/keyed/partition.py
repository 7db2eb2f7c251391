"""A worker's side: the ordinary query, which is given its keys' share of each beat."""

from dataclasses import replace
from typing import NoReturn

from tailrace.cluster.keyed.reports import Output, Report
from tailrace.cluster.keyed.shares import Share
from tailrace.cluster.lineage import Site, Tables
from tailrace.engine.patterns.event_query import EventQuery
from tailrace.engine.patterns.recognize_query import RecognizeQuery
from tailrace.engine.relational.kinds import OPERATORS
from tailrace.engine.relational.windowed_query import WindowedQuery
from tailrace.engine.ticks.evaluation import Failed, Ticks
from tailrace.engine.ticks.query import Position, Query
from tailrace.model.times import FOREVER, NO_TIME
from tailrace.plan.events import EventPattern
from tailrace.plan.plans import Emit, OutputSpec, QueryPlan
from tailrace.plan.routing import is_evaluated_by_runtime


class QueryPartition:
    def __init__(self, plan: QueryPlan, site: Site) -> None:
        self._evaluates = not is_evaluated_by_runtime(plan)
        self._plan = plan = replace(plan, tables=(), output=OutputSpec(Emit.RSTREAM))
        position, database = Position([0] * len(plan.streams), start=NO_TIME), site.connect(plan.settings.zone)
        self._query: Query
        if plan.pattern:
            kind = EventQuery if isinstance(plan.pattern, EventPattern) else RecognizeQuery
            self._query = kind(plan, position, database, site.new_overflow)
        else:
            self._query = OPERATORS[type(plan.strategy)](plan, position, database, site.new_overflow, _no_table)
            self._query.begin(NO_TIME + 1)

    @property
    def nbytes(self) -> int:
        return self._query.state_bytes()

    def save(self) -> Tables:
        return self._query.save()

    def restore(self, saved: Tables) -> None:
        self._query.restore(saved)

    def take(self, share: Share, evaluated: int, is_muted: bool) -> Report:
        """The whole query has `evaluated` its ticks up to that time."""
        query, outputs, failures = self._query, list[Output](), list[Failed]()
        query.position.clock = evaluated
        query.mute(is_muted)
        if not self._evaluates:
            query.leave_ticks_to(lambda ticks: outputs.append(Output.unevaluated(ticks)))
        for result in query.take_merged(share.as_beat(self._plan)):
            if isinstance(result, Failed):
                failures.append(result)
            else:
                outputs.append(Output.evaluated(result))
        misses, query.misses = query.misses, []
        report = Report(outputs, failures, misses, min(query.next_due(), default=FOREVER))
        if isinstance(query, WindowedQuery):
            return report._replace(
                latest_end=query.latest_end, earliest=query.earliest(FOREVER) if self._plan.revises else FOREVER
            )
        return report._replace(sweep=query.empty_at) if isinstance(query, EventQuery) else report

    def latest_tick(self) -> list[Ticks]:
        """Return it with its rows, if it has had any."""
        query, found = self._query, list[Ticks]()
        assert isinstance(query, WindowedQuery)
        query.mute(False)
        query.leave_ticks_to(found.append)
        list(query.latest_again())
        return found

    def take_as_emitted(self) -> None:
        self._query.take_as_emitted(iter(()))


def _no_table(table: object) -> NoReturn:
    raise AssertionError(f"a partition cannot read {table}")
