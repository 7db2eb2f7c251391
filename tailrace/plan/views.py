"""Plans of materialized views, and of finding what a write changes."""

from dataclasses import dataclass
from enum import Enum

import pyarrow as pa

from tailrace.model.definitions import CQDIFF, Column, MaterializedView, Relation, Stream
from tailrace.model.errors import Notice
from tailrace.model.permits import Permit
from tailrace.model.times import HOUR, UTC
from tailrace.plan.circuit import Circuit
from tailrace.plan.plans import QueryPlan, Settings, Strata

ROW_ID = "#row"
"""Numbers a view's stored rows in the order in which they were added, so that one is quick to find and delete."""
BEFORE = "#before"
"""What a Capture's `before` returned."""
VALUE = "value"


def clock_margin(zone: str) -> int:
    """How far a horizon is behind the clock. Where a zone's clocks are put back, its buckets may go back too."""
    return 0 if zone == UTC else 2 * HOUR


class Builtin(Enum):
    """A source of one row, whose one column is VALUE."""

    ONE_ROW = "one row"
    CLOCK = "the wall clock"


@dataclass(frozen=True, eq=False)
class Part:
    """A continuous query of a view's own. The circuit reads the `stream` that it fills, or else its latest tick."""

    plan: QueryPlan
    stream: Stream | None = None
    blank: pa.Table | None = None
    """The rows that it has before its first tick, such as an aggregate's one row."""
    planned: object = None
    """Its logical plan, for EXPLAIN. It stays in the server."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"planned": None}

    def ticks_on(self, stream: Stream) -> bool:
        return any(each.oid == stream.oid for each in self.plan.named_streams)

    def gives_same(self, other: "Part") -> bool:
        return _essence(self.plan) == _essence(other.plan)


def _essence(plan: QueryPlan) -> object:
    """Return what decides a query's rows. Each planning gives its inline streams other oids."""
    inner = {stream.oid: _essence(own) for stream, own in plan.inner}
    inputs = [vars(each) | {"relation": inner.get(each.relation.oid, each.relation.oid)} for each in plan.inputs]
    return inputs, plan.columns, plan.strategy, plan.evaluation, plan.output, plan.settings.zone


@dataclass(frozen=True)
class ViewPlan:
    text: str
    columns: tuple[Column, ...]
    circuit: Circuit
    sources: tuple[Relation | Part | Builtin, ...]
    """By the numbers that the circuit reads them by."""
    needs: tuple[int, ...]
    """The oids of all that it names."""
    settings: Settings
    notices: tuple[Notice, ...] = ()
    permit: Permit | None = None
    strata: tuple[Strata, ...] = ()
    """What the estimates of its circuit go by, for each stream that summarises."""

    @property
    def parts(self) -> list[Part]:
        return [each for each in self.sources if isinstance(each, Part)]

    @property
    def rising(self) -> dict[int, int]:
        """The views among its sources that a horizon follows, each with the place of that column."""
        read = {n: self.sources[n] for step in self.circuit if step.horizon for n in step.horizon.sources}
        return {n: each.rising_column or 0 for n, each in read.items() if isinstance(each, MaterializedView)}


@dataclass(frozen=True)
class SubscriptionPlan:
    """A view that stores nothing, and gives its reader its rows if `snapshot`, and then its changes."""

    view: ViewPlan
    snapshot: bool = True
    progress: bool = False

    @property
    def text(self) -> str:
        return self.view.text

    @property
    def columns(self) -> tuple[Column, ...]:
        return (CQDIFF, *self.view.columns)

    @property
    def needs(self) -> tuple[int, ...]:
        return self.view.needs

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.view.notices

    @property
    def permit(self) -> Permit | None:
        return self.view.permit


@dataclass(frozen=True)
class Capture:
    """A write to one table, in a form that tells which rows it changes. It is used only while the table is followed.

    `sql` ends in RETURNING, with the table's columns last. It adds those rows if `sign` is 1, or else removes them.

    If rows are updated, `before` runs first. For each it returns the old columns, the rowid and the new columns, and
    for a row that is only inserted, NULLs and the new columns. The old rows are deleted, and `sql` inserts the new.
    """

    table: Relation
    sql: str
    sign: int
    before: str | None = None
