"""From an EVENT clause to branches: which variables each binds, in what order, and how long their rows matter."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf

from tailrace.model.errors import SqlError, SqlState
from tailrace.plan.events import Branch, Deadline, Follows, Search, Step
from tailrace.sql.parse.event import Event, Not, Order, orders_in

MAX_BRANCHES = 64
MAX_VARIABLES = 16
MakeStep = Callable[[int, list[int], tuple[Follows, ...]], Step]
"""It takes the variable, those that are bound before it, and the orders between them."""


@dataclass(frozen=True)
class _Conjunction:
    orders: tuple[Order, ...] = ()
    negated: tuple[Event, ...] = ()


class EventLogic:
    """`names` are the variables in the order of FROM."""

    def __init__(self, event: Event, names: list[str], position: int) -> None:
        if len(names) > MAX_VARIABLES:
            raise SqlError(SqlState.TOO_COMPLEX, f"EVENT has over {MAX_VARIABLES} variables", position=position)
        self._names, self._position = names, position
        self._conjunctions = _alternatives(event)
        self.bound, *others = map(self._bound_by, self._conjunctions)
        if other := next((each for each in others if each != self.bound), None):
            one, another = (", ".join(names[index] for index in each) for each in (self.bound, other))
            message = f"every branch of an OR must bind the same variables, but one binds {one} and another {another}"
            raise SqlError(SqlState.WINDOWING_ERROR, message, hint="Use UNION ALL of two queries.", position=position)
        self._keeps: dict[int, float] = defaultdict(int)

    def branches(self, make_step: MakeStep) -> tuple[Branch, ...]:
        return tuple(self._branch(each, make_step) for each in self._conjunctions)

    def keep(self, variable: int) -> int | None:
        """After `branches`: how long after its time a row can be of use, if there is a limit."""
        return None if self._keeps[variable] == inf else int(self._keeps[variable])

    def _bound_by(self, conjunction: _Conjunction) -> list[int]:
        bound = _variables(conjunction.orders)
        for event in conjunction.negated:
            if bound.isdisjoint(_variables(orders_in(event))):
                bound.add(next(orders_in(event)).anchor)
        return sorted(map(self._names.index, bound))

    def _branch(self, conjunction: _Conjunction, make_step: MakeStep) -> Branch:
        orders, absent = self._numbered(conjunction.orders), list[tuple[int, _Distances]]()
        absences = self._searches(conjunction.negated, self.bound, (), absent, make_step)
        # An absent row that must come before a bound one has had its chance by the binding's last row.
        deadlines: list[Deadline] = [
            tuple((each, int(most[each, variable])) for each in self.bound if most[each, variable] < inf)
            for variable, most in absent
            if all(most[each, variable] for each in self.bound)
        ]
        apart = _distances(orders, len(self._names))
        until_tick = {
            variable: max(
                [apart[variable, other] for other in self.bound]
                + [min(apart[variable, other] + span for other, span in each) for each in deadlines]
            )
            for variable in self.bound
        }
        early = [(each, min(most[each, other] + until_tick[other] for other in self.bound)) for each, most in absent]
        for variable, keep in [*until_tick.items(), *early]:
            self._keeps[variable] = max(self._keeps[variable], keep)
        drivers = [each for each in self.bound if all(order.earlier != each for order in orders)]
        drives = tuple((each, _steps([each], self.bound, orders, make_step)) for each in drivers)
        if not drives:
            raise SqlError(SqlState.WINDOWING_ERROR, "EVENT asks a row to follow itself", position=self._position)
        return Branch(orders, drives, absences, tuple(dict.fromkeys(deadlines)))

    def _searches(
        self,
        negated: Iterable[Event],
        bound: list[int],
        around: tuple[Follows, ...],
        absent: list[tuple[int, "_Distances"]],
        make_step: MakeStep,
    ) -> tuple[Search, ...]:
        """Add to `absent` each variable that they bind, with what is known of its time by the NOTs `around` it."""
        searches = []
        for conjunction in (each for event in negated for each in _alternatives(event)):
            orders = self._numbered(conjunction.orders)
            own = sorted({each for order in orders for each in (order.earlier, order.later)} - {*bound})
            most = _distances(around + orders, len(self._names))
            for variable in own:
                if all(most[each, variable] == inf for each in self.bound):
                    message = f'nothing says for how long "{self._names[variable]}" must be absent'
                    hint = "Relate it to a variable that is bound, inside the same NOT."
                    raise SqlError(SqlState.WINDOWING_ERROR, message, hint=hint, position=self._position)
                absent.append((variable, most))
            settled = tuple(each for each in orders if each.earlier in bound and each.later in bound)
            inner = self._searches(conjunction.negated, bound + own, around + orders, absent, make_step)
            searches.append(Search(settled, _steps(bound, own, orders, make_step), inner))
        return tuple(searches)

    def _numbered(self, orders: Iterable[Order]) -> tuple[Follows, ...]:
        number = self._names.index
        return tuple(Follows(number(each.earlier), number(each.later), each.within) for each in orders)


_Distances = dict[tuple[int, int], float]


def _distances(orders: Iterable[Follows], count: int) -> _Distances:
    """Return, for each two variables, the most by which the second's time can exceed the first's."""
    most = {(one, other): 0 if one == other else inf for one in range(count) for other in range(count)}
    for order in orders:
        most[order.earlier, order.later] = min(most[order.earlier, order.later], order.within)
        most[order.later, order.earlier] = 0
    for via, one, other in itertools.product(range(count), repeat=3):
        most[one, other] = min(most[one, other], most[one, via] + most[via, other])
    return most


def _steps(bound: list[int], wanted: list[int], orders: tuple[Follows, ...], make_step: MakeStep) -> tuple[Step, ...]:
    """Take next the variable that is tied to the most of those that are bound."""
    bound, steps = list(bound), []
    while rest := [each for each in wanted if each not in bound]:
        ties = {
            each: tuple(o for o in orders if any({o.earlier, o.later} == {each, other} for other in bound))
            for each in rest
        }
        variable = max(rest, key=lambda each: len(ties[each]))
        steps.append(make_step(variable, list(bound), ties[variable]))
        bound.append(variable)
    return tuple(steps)


def _alternatives(event: Event) -> list[_Conjunction]:
    """Multiply out AND and OR. What is under NOT stays whole."""
    if isinstance(event, Order):
        return [_Conjunction(orders=(event,))]
    if isinstance(event, Not):
        return [_Conjunction(negated=(event.event,))]
    found = [_Conjunction()] if event.needs_all else []
    for part in map(_alternatives, event.events):
        if event.needs_all:
            found = [_Conjunction(a.orders + b.orders, a.negated + b.negated) for a in found for b in part]
        else:
            found += part
        if len(found) > MAX_BRANCHES:
            message = f"with OR and BOTH multiplied out, EVENT has over {MAX_BRANCHES} cases"
            raise SqlError(SqlState.TOO_COMPLEX, message)
    return found


def _variables(orders: Iterable[Order]) -> set[str]:
    return {name for order in orders for name in (order.earlier, order.later)}
