"""Plans of materialized views, and of finding what a write changes."""

from dataclasses import dataclass
from enum import Enum

from tailrace.model.definitions import CQDIFF, Column, Relation
from tailrace.model.errors import Notice
from tailrace.model.permits import Permit
from tailrace.model.times import HOUR, UTC
from tailrace.plan.circuit import Circuit
from tailrace.plan.plans import Settings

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


@dataclass(frozen=True)
class ViewPlan:
    text: str
    columns: tuple[Column, ...]
    circuit: Circuit
    sources: tuple[Relation | Builtin, ...]
    """By the numbers that the circuit reads them by."""
    needs: tuple[int, ...]
    """The oids of all that it names."""
    settings: Settings
    notices: tuple[Notice, ...] = ()
    permit: Permit | None = None


@dataclass(frozen=True)
class SubscriptionPlan:
    """A view that stores nothing, and gives its reader its rows if `snapshot`, and then its changes."""

    text: str
    view: ViewPlan
    snapshot: bool = True
    progress: bool = False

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
