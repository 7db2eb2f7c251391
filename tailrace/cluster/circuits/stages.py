"""Cutting a circuit into stages. A stage is the steps that the partitions take between two exchanges.

    runtime   Read     Read            Read          Aggregate (merges)
                |        |               |              ^
    stage 1   Index    Index             |              |
                 Join -------- exchange  |              |
    stage 2                    Index   Index            |
                                  Join -- Map -- Aggregate (reduces)

An operator with keys sorts its input, so the order of that does not matter. The order of the view's rows does. So a
Map or a Union is in the workers only on the way to such an operator, and the same goes for a Join.
"""

from collections.abc import Set
from dataclasses import dataclass, field

from tailrace.plan.circuit import Aggregate, Circuit, First, Index, Join, Map, Pick, Read, Regroup, Threshold, Union

Route = tuple[int, ...] | None
"""The columns by whose hash rows go to partitions. With no columns, a row may go to any. With None, it goes to all."""
ANYWHERE: Route = ()
BROADCAST: Route = None


@dataclass
class Stage:
    """The runtime takes the steps `before` it, and then the partitions take its `steps`."""

    before: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    routes: dict[int, Route] = field(default_factory=dict)
    local: set[tuple[int, int]] = field(default_factory=set)
    """Pairs of an input and a step, between which rows stay in their partition."""
    reduced: set[int] = field(default_factory=set)
    """The Aggregates of which it makes only subtotals."""
    repeated: set[int] = field(default_factory=set)
    """The Indexes that a later stage takes again, for another Join. Only the last keeps the change."""
    returned: set[int] = field(default_factory=set)

    @property
    def kept(self) -> set[int]:
        return set(self.steps) - self.reduced - self.repeated

    def needs(self, steps: Circuit) -> set[tuple[int, Route]]:
        """Return the steps whose results it must be sent, each with a route."""
        return {(each, self.routes[n]) for n in self.steps for each in steps[n].inputs if (each, n) not in self.local}


class Staging:
    """`small` are the Indexes and Aggregates with few entries, and the Maps that pass few of their rows.

    `shared` are the steps that other views have too.
    """

    def __init__(self, steps: Circuit, small: Set[int], shared: Set[int]) -> None:
        self.steps, self.small, self.shared = steps, small, shared
        self.routes: dict[int, Route] = {}
        """For each step in the workers, how its input gets there."""
        self.reduced: set[int] = set()
        self.ordered = {len(steps) - 1}
        """The steps whose rows must come in the very order that one worker gives."""
        self.reasons: dict[int, str] = {}
        """Why steps are kept from the workers."""
        self._readers = [[n for n, step in enumerate(steps) if number in step.inputs] for number in range(len(steps))]
        self._hashed: dict[int, tuple[int, ...]] = {}
        """For each step in the workers, the columns of its result that tell a row's partition, if any do."""
        self._rule_out()
        self._route()
        self.stages = self._cut()

    def is_local(self, source: int, reader: int) -> bool:
        """Are the rows of one step in the partitions where another needs them?"""
        if source not in self.routes or source in self.reduced or reader not in self.routes:
            return False
        is_join = isinstance(self.steps[reader].operation, Join)
        return is_join or self.routes[reader] in (ANYWHERE, self._hashed[source])

    def _rule_out(self) -> None:
        for number, step in reversed(list(enumerate(self.steps))):
            if reason := self._reason(number):
                self.reasons[number] = reason
                self.ordered.update(step.inputs if isinstance(step.operation, Map | Union) else ())
        # A Join must be where its Indexes are. A small Index is in both places.
        joins, count = [n for n, step in enumerate(self.steps) if isinstance(step.operation, Join)], -1
        while count < (count := len(self.reasons)):
            for join in joins:
                indexes = self.steps[join].inputs
                if not self.reasons.keys().isdisjoint(indexes):
                    self.reasons.setdefault(join, "another join or view needs its index in the runtime")
                if join in self.reasons:
                    self.reasons |= {each: self.reasons[join] for each in indexes if each not in self.small}

    def _reason(self, number: int) -> str:
        step = self.steps[number]
        match step.operation:
            case _ if number in self.shared:
                return "it is shared with another view"
            case Read():
                return "it reads a source"
            case Regroup():
                return "its ties and its sums of floats might come out otherwise"
            case Map(tag=int()):
                return "it is left to chance"
            case Map() | Union() | Join() if number in self.ordered:
                return "it sets the order of the view's rows"
            case Join() if self.small >= set(step.inputs):
                return "both of its inputs are small"
            case Join() if self.small.isdisjoint(step.inputs) and not self._keys(step.inputs[0]):
                return "it has no key"
            case Threshold() | First(keys=0) | Aggregate(keys=0) if not self._can_reduce(number):
                return "it has no key"
        return ""

    def _route(self) -> None:
        wanted = self._wanted()
        for number, step in enumerate(self.steps):
            if number in self.reasons or self._is_unread(number):
                continue
            hashed = next((self._hashed[each] for each in step.inputs if each in self._hashed), None)
            match step.operation:
                case Map() | Union() if hashed is None and number not in wanted:
                    continue
                case Map(columns):
                    self.routes[number] = route = wanted[number] if hashed is None else hashed
                    self._hashed[number] = _places(route, columns)
                case Union():
                    self.routes[number] = self._hashed[number] = wanted.get(number, ())
                case Index() if number in self.small:
                    self.routes[number], self._hashed[number] = BROADCAST, ()
                case Index():
                    self.routes[number] = self._hashed[number] = wanted[number] or hashed or ()
                case Join(columns):
                    left, right = (self._hashed[each] for each in step.inputs)
                    shifted = tuple(column + len(self.steps[step.inputs[0]].types) for column in right)
                    self.routes[number] = ANYWHERE
                    self._hashed[number] = _places(left, columns) or _places(shifted, columns)
                case _ if hashed and set(hashed) <= set(self._keys(number)):
                    self.routes[number] = self._hashed[number] = hashed
                case _ if self._can_reduce(number):
                    self.routes[number] = ANYWHERE
                    self.reduced.add(number)
                case _:
                    self.routes[number] = self._hashed[number] = self._keys(number)

    def _wanted(self) -> dict[int, tuple[int, ...]]:
        """Return the steps that lead to keyed work in the workers, each with the route that would save an exchange."""
        wanted: dict[int, tuple[int, ...]] = {}
        for number, step in reversed(list(enumerate(self.steps))):
            if number in self.reasons:
                continue
            readers = [wanted[each] for each in self._readers[number] if each in wanted]
            columns = next(filter(None, readers), ())
            match step.operation:
                case Map() if readers and number in self.small:
                    # Slices cost less to send than hashed rows, and few come back to be exchanged.
                    wanted[number] = ()
                case Map(picks) if readers:
                    own = tuple(picks[each] for each in columns)
                    wanted[number] = own if max(own, default=0) < len(self.steps[step.inputs[0]].types) else ()
                case Union() if readers:
                    wanted[number] = columns
                case Index() if number not in self.small:
                    # Next to a copy of the other side, a row finds its partners in any partition.
                    is_free = all(not self.small.isdisjoint(self.steps[n].inputs) for n in self._readers[number])
                    wanted[number] = () if is_free else self._keys(number)
                case Aggregate() | First():
                    wanted[number] = () if self._can_reduce(number) else self._keys(number)
        return wanted

    def _cut(self) -> list[Stage]:
        """Each step comes as late as it can. A stage's depth is the number of stages after it."""
        depths: dict[int, set[int]] = {}
        stages = [Stage() for _ in range(2 * len(self.steps))]
        for number, step in reversed(list(enumerate(self.steps))):
            readers = [(each, depth) for each in self._readers[number] for depth in depths[each]]
            latest = max((depth for _, depth in readers), default=0)
            if number not in self.routes or number in self.reduced or self.routes[number] is BROADCAST:
                stages[latest].before.insert(0, number)
            if number not in self.routes:
                depths[number] = {latest}
            elif isinstance(step.operation, Index):
                depths[number] = {depth for each, depth in readers if each in self.routes}
            else:
                depths[number] = {max((depth + (not self.is_local(number, n)) for n, depth in readers), default=1)}
            for depth in depths[number] if number in self.routes else ():
                self._add(stages[depth], number, [(each, at == depth) for each, at in readers])
                if depth > min(depths[number]):
                    stages[depth].repeated.add(number)
            if self.routes.get(number, ANYWHERE) is BROADCAST:
                depths[number].add(latest)
        return [each for each in reversed(stages) if each.before or each.steps]

    def _add(self, stage: Stage, number: int, readers: list[tuple[int, bool]]) -> None:
        """Each reader comes with whether it is in this stage."""
        stage.steps.insert(0, number)
        stage.routes[number] = self.routes[number]
        stage.reduced |= self.reduced & {number}
        local = [(number, each) for each, is_here in readers if is_here and self.is_local(number, each)]
        stage.local.update(local)
        if not isinstance(self.steps[number].operation, Index) and (len(local) < len(readers) or not readers):
            stage.returned.add(number)

    def _is_unread(self, number: int) -> bool:
        """Is it an Index whose Joins are all in the runtime?"""
        return isinstance(self.steps[number].operation, Index) and self.reasons.keys() >= set(self._readers[number])

    def _can_reduce(self, number: int) -> bool:
        """With many groups, there would be nearly as many subtotals as rows. A Pick needs all rows that may leave."""
        step = self.steps[number]
        if not (isinstance(step.operation, Aggregate) and number in self.small):
            return False
        has_pick = any(isinstance(each, Pick) for each in step.operation.accumulators)
        return not has_pick or self.steps[step.inputs[0]].only_appends

    def _keys(self, number: int) -> tuple[int, ...]:
        return tuple(range(getattr(self.steps[number].operation, "keys", 0)))


def _places(columns: tuple[int, ...], picked: tuple[int, ...]) -> tuple[int, ...]:
    """Return where some columns are among those that are picked, if they all are.

    >>> _places((0, 2), (2, 5, 0)), _places((0, 1), (2, 5, 0))
    ((2, 0), ())
    """
    return tuple(map(picked.index, columns)) if set(columns) <= set(picked) else ()
