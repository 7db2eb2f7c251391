"""Which operator runs each strategy."""

from tailrace.engine.relational.circuit_query import CircuitQuery
from tailrace.engine.relational.group_query import GroupQuery
from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.probe_query import ProbeQuery
from tailrace.engine.relational.tables_query import TablesQuery
from tailrace.engine.relational.whole_query import WholeQuery
from tailrace.plan.plans import Groups, Incremental, IncrementalWithTables, Probing, Whole

OPERATORS: dict[type, type[MergedQuery]] = {
    Whole: WholeQuery,
    Incremental: CircuitQuery,
    IncrementalWithTables: TablesQuery,
    Probing: ProbeQuery,
    Groups: GroupQuery,
}
