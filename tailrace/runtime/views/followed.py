"""A view as the queries see it that share one stream with it: a REPLACE table, whose rows are keyed by their ids."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.engine.ticks.evaluation import Ticks
from tailrace.model.definitions import ActiveTable, MaterializedView, arrow_schema
from tailrace.model.times import instants
from tailrace.plan.plans import CAUSE, KEY, ORDER
from tailrace.plan.views import ROW_ID
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink, numbered
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.ticks import AT_ONCE
from tailrace.state.delta import Delta


class FollowedView(TableSink):
    def __init__(self, view: ViewNode, lead: StreamNode, services: Services, node: str, progress: Progress) -> None:
        super().__init__(_as_table(view.view), services, node, progress)
        self.view, self.lead = view, lead
        self.inputs = [view, lead]
        self.clock = view.clock_for(lead)

    def run(self) -> None:
        self.widen(_as_table(self.view.view))
        if not _is_filling(self.view):
            self.clock = self.view.clock_for(self.lead)
        for (added, removed), marks in self.view.written:
            marks = np.where(marks[:, :1] == self.lead.stream.oid, marks, AT_ONCE)
            numbers = np.arange(len(marks))
            ticks = Ticks(numbers, numbers, numbers, {ORDER: marks[:, 1], CAUSE: marks[:, 2]})
            self._publish(
                Delta(_keyed(added.rows), added.at) + self._removing(numbered(removed.rows), removed.at), ticks
            )
        super().run()

    def _contents(self) -> pa.Table:
        schema = arrow_schema(self.table.columns).append(pa.field(ROW_ID, pa.int64()))
        return _keyed(self._services.storage.select(self.table.stored_name, schema, f'ORDER BY "{ROW_ID}"'))


def _is_filling(view: ViewNode) -> bool:
    return view.is_behind or any(_is_filling(each) for each in view.inputs if isinstance(each, ViewNode))


def _as_table(view: MaterializedView) -> ActiveTable:
    """The view removes its own old rows."""
    return replace(view, retention=None)


def _keyed(rows: pa.Table) -> pa.Table:
    return rows.drop_columns(ROW_ID).append_column(KEY, numbered(instants(rows[ROW_ID])))
